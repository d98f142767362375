"""The product of a quantised layer, as a plugin for float32. docs/serving.md explains the scales.

x @ weight = round(balanced / row scale) @ whole numbers * row scale * column scale
balanced = (x - center) * factor
"""

import math

from ..compiler.int8 import DOT_BYTES, store_bytes, sum_halves
from ..compiler.integers import LANES, grow, largest_lane
from ..compiler.jit import inline, plugin
from ..compiler.memory import at, load, zero
from ..compiler.vector import Vector, first_lane, max_lanes, maximum, splat
from ..layout import BYTE, DENSE, INPUT_NORM, LEAST_SIZE, RUN, Int8, Layer, Matrix, Packed
from . import tile
from .cutting import Part, next_tiles, strip_end

_rows = tile.generate(tile.ROWS, tile.AFFINE, DOT_BYTES)


@inline
def _balanced(room: Int8, x: Matrix, row: int, panel: int, last: int) -> Vector:
    """Zeros past the `last` panel, since `factor` is padded with them to a whole run."""
    values = load(at(x, row, min(panel, last)))
    return (values - load(room.center + panel * LANES)) * load(room.factor + panel * LANES)


@inline
def _run(room: Int8, x: Matrix, row: int, run: int, last: int) -> tuple[Vector, Vector, Vector, Vector]:
    return (
        _balanced(room, x, row, 4 * run, last),
        _balanced(room, x, row, 4 * run + 1, last),
        _balanced(room, x, row, 4 * run + 2, last),
        _balanced(room, x, row, 4 * run + 3, last),
    )


@inline
def _row_scale(room: Int8, x: Matrix, row: int, last: int) -> float:
    """The least that keeps each value within BYTE, and each half of a run within INPUT_NORM."""
    size, squares = splat(LEAST_SIZE, zero(x.data)), zero(x.data)
    for run in range(last // 4 + 1):
        a, b, c, d = _run(room, x, row, run, last)
        size = grow(grow(grow(grow(size, a), b), c), d)
        squares = maximum(squares, sum_halves((a * a + b * b) + (c * c + d * d)))
    largest, norm = first_lane(largest_lane(size)), math.sqrt(first_lane(max_lanes(squares)))
    bound = largest * (RUN / 2) ** 0.5  # in case the squares overflowed
    return max(largest * (1 / BYTE), min(bound, norm) * (1 / INPUT_NORM))


@inline
def _round_rows(layer: Layer, rows: Matrix, start: int, stop: int) -> None:
    # Copies on the stack, which LLVM knows that no store changes.
    own, x = layer.int8, Matrix(rows.data, LANES, rows.panel_stride)
    room = Int8(own.center, own.factor, own.scale, own.words, own.row_scales)
    last = (layer.inputs - 1) // LANES
    for row in range(start, stop):
        room.row_scales[row] = _row_scale(room, x, row, last)
    for row in range(start, stop):
        inverse = splat(1.0 / room.row_scales[row], zero(x.data))
        for run in range(last // 4 + 1):
            a, b, c, d = _run(room, x, row, run, last)
            store_bytes(at(room.words, row, run), a * inverse, b * inverse, c * inverse, d * inverse)


@plugin
def multiply_int8(layer: Layer, x: Matrix, part: Part) -> None:
    """z[part] = epilogue(x @ weight)"""
    top, stop, panel, last = part
    if panel == last:
        return
    _round_rows(layer, x, top, stop)
    room, depth = layer.int8, (layer.inputs + 3) // 4
    while panel < last:
        start, end = top, strip_end(panel, last, DENSE)
        a = Packed(depth, room.words, room.row_scales, room.scale + panel * LANES)
        while start < stop:
            height, count = next_tiles(stop - start)
            _rows(
                a, layer.weight, layer.z, layer.epilogue, 0, depth, start, count, panel, height, end - panel
            )
            start += height * count
        panel = end
