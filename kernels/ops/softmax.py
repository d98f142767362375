"""Softmax over the rows of a layer's output.

It takes one pass over the rows for each stage: a single row's stages would only wait for one another.
"""

import math

from ..compiler.jit import kernel
from ..compiler.maths import exp
from ..compiler.memory import lanes_of, load, prefetch, store
from ..compiler.vector import (
    Pointer,
    first_lane,
    keep_first,
    lowest_bit,
    max_lanes,
    maximum,
    sum_of,
    true_lanes,
)
from ..layout import Layer, Matrix

AHEAD = 2  # rows. With thousands of classes, each panel of a row is on a page of its own


@kernel
def find_tops(layer: Layer, start: int, stop: int, tops: Pointer, winners: Pointer) -> None:
    """Each row's largest output, and the first column that holds it."""
    output, stride = layer.output.data, layer.output.panel_stride
    last, lanes = layer.panels - 1, lanes_of(tops)
    left = layer.units - last * lanes
    for row in range(start, stop):
        z = output + row * lanes
        top = tail = keep_first(load(z + last * stride), left, -math.inf)
        for panel in range(last):
            prefetch(z + (panel * stride + AHEAD * lanes))
            top = maximum(top, load(z + panel * stride))
        top = max_lanes(top)
        winner = last * lanes + (lowest_bit(true_lanes(tail == top)) & (lanes - 1))
        for panel in range(last - 1, -1, -1):
            lane = lowest_bit(true_lanes(load(z + panel * stride) == top))
            winner = panel * lanes + lane if lane < lanes else winner
        tops[row], winners[row] = first_lane(top), min(winner, layer.units - 1)  # NaN lets padding win


@kernel
def exponentiate(layer: Layer, start: int, stop: int, tops: Pointer, target: Matrix, totals: Pointer) -> None:
    """target = exp(output - top), and each row's sum of that."""
    output, stride = layer.output.data, layer.output.panel_stride
    last, lanes = layer.panels - 1, lanes_of(tops)
    left, results = layer.units - last * lanes, target.data
    for row in range(start, stop):
        z, result, top = output + row * lanes, results + row * lanes, tops[row]
        for panel in range(last):
            prefetch(z + (panel * stride + AHEAD * lanes))
            prefetch(result + (panel * stride + AHEAD * lanes))
            store(result + panel * stride, exp(load(z + panel * stride) - top))
        store(result + last * stride, exp(keep_first(load(z + last * stride), left, -math.inf) - top))
    for row in range(start, stop):
        result = results + row * lanes
        total = load(result)
        for panel in range(1, last + 1):
            total += load(result + panel * stride)
        totals[row] = sum_of(total)
