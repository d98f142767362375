"""The embeddings of single columns, forward and backward. docs/layers.md has their formulas.

Their values lie anywhere in a panel, so they are reached one by one: column `c` of a row is at
`encoder.places[c]` from the row's start. A backward pass adds its gradient to `encoder.gradient`, which is
laid out like the embedding's parameters.
"""

import math

from ..compiler.jit import inline, kernel
from ..compiler.maths import sine_and_cosine
from ..compiler.memory import at, is_set, lanes_of, load, store, zero
from ..compiler.vector import Vector, fma, keep_first, splat, sum_of, where
from ..layout import Embedding, Encoder, Layer


@inline
def _level(table: Embedding, x: float) -> int:
    """The table's row for a value, or -1."""
    return int(x) if 0 <= x < table.count and int(x) == x else -1


@kernel
def table_forward(encoder: Encoder, table: Embedding, features: Layer, start: int, stop: int) -> None:
    x, places = encoder.raw.data + encoder.places[table.column], encoder.places + table.first
    weight, units, lanes = table.weight, table.units, lanes_of(table.weight)
    for row in range(start, stop):
        level, output = _level(table, x[row * lanes]), at(features.output, row, 0)
        for unit in range(units):
            output[places[unit]] = weight[level * units + unit] if level >= 0 else 0.0


@kernel
def table_backward(encoder: Encoder, table: Embedding, features: Layer, rows: int) -> None:
    x, places = encoder.raw.data + encoder.places[table.column], encoder.places + table.first
    gradient, units, lanes = encoder.gradient, table.units, lanes_of(table.weight)
    for row in range(rows):
        level, grad = _level(table, x[row * lanes]), at(features.grad, row, 0)
        for unit in range(units if level >= 0 else 0):
            gradient[level * units + unit] += grad[places[unit]]


@inline
def _bin(pieces: Embedding, x: float) -> tuple[int, float]:
    """The bin that holds a value, or the nearest, and the share of it that lies below the value."""
    edges, passed = pieces.edges, zero(pieces.edges)
    for edge in range(1, pieces.count, lanes_of(edges)):
        passed += where(load(edges + edge) > x, 0.0, splat(1.0, passed))
    index = min(int(sum_of(passed)), pieces.count - 1)
    inside = min(max(x, edges[index]), edges[index + 1])
    return index, (inside - edges[index]) / (edges[index + 1] - edges[index])


@kernel
def piecewise_forward(encoder: Encoder, pieces: Embedding, features: Layer, start: int, stop: int) -> None:
    """output = the sum of the weights of the bins below + share * the bin's own"""
    x, places = encoder.raw.data + encoder.places[pieces.column], encoder.places + pieces.first
    weight, units, lanes, below = pieces.weight, pieces.units, lanes_of(pieces.weight), encoder.sums
    for i in range(pieces.count * units):
        below[i] = below[i - units] + weight[i - units] if i >= units else 0.0
    for row in range(start, stop):
        (index, share), output = _bin(pieces, x[row * lanes]), at(features.output, row, 0)
        for unit in range(units):
            output[places[unit]] = below[index * units + unit] + share * weight[index * units + unit]


@kernel
def piecewise_backward(encoder: Encoder, pieces: Embedding, features: Layer, rows: int) -> None:
    """A row's gradient goes to its bin by its share, and whole to each bin below."""
    column, places = encoder.places[pieces.column], encoder.places + pieces.first
    gradient, units, lanes, above = encoder.gradient, pieces.units, lanes_of(pieces.weight), encoder.sums
    for i in range((pieces.count + 1) * units):
        above[i] = 0.0
    for row in range(rows):
        x, grad = encoder.raw.data[column + row * lanes], at(features.grad, row, 0)
        index, share = _bin(pieces, x)
        for unit in range(units):
            gradient[index * units + unit] += share * grad[places[unit]]
            above[index * units + unit] += grad[places[unit]]
        left, right = pieces.edges[index], pieces.edges[index + 1]
        for unit in range(units if is_set(encoder.grad.data) and left <= x < right else 0):
            slope = pieces.weight[index * units + unit] / (right - left)
            encoder.grad.data[column + row * lanes] += grad[places[unit]] * slope
    for i in range(pieces.count * units - 1, -1, -1):
        gradient[i] += above[i + units]
        above[i] += above[i + units]


@inline
def _waves(waves: Embedding, first: int, x: float) -> tuple[Vector, Vector]:
    """The sines and cosines of a vector of waves, with zeros past the last."""
    sine, cosine = sine_and_cosine(fma(load(waves.frequency + first), x, load(waves.phase + first)))
    return keep_first(sine, waves.count - first, 0.0), keep_first(cosine, waves.count - first, 0.0)


@kernel
def periodic_forward(encoder: Encoder, waves: Embedding, features: Layer, start: int, stop: int) -> None:
    """output = weight @ sin(2 pi (frequency * x + phase))"""
    x, places = encoder.scaled.data + encoder.places[waves.column], encoder.places + waves.first
    weight, units, count, lanes = waves.weight, waves.units, waves.count, lanes_of(waves.weight)
    for first in range(0, count, lanes):
        for row in range(start, stop):
            sine, output = _waves(waves, first, x[row * lanes])[0], at(features.output, row, 0)
            for unit in range(units):
                mixed = sum_of(sine * load(weight + (unit * count + first)))
                output[places[unit]] = output[places[unit]] + mixed if first else mixed


@kernel
def periodic_backward(encoder: Encoder, waves: Embedding, features: Layer, rows: int) -> None:
    column, places = encoder.places[waves.column], encoder.places + waves.first
    weight, units, count, lanes = waves.weight, waves.units, waves.count, lanes_of(waves.weight)
    gradient, x, grad_x = encoder.gradient, encoder.scaled.data + column, encoder.grad.data
    for first in range(0, count, lanes):
        grad_frequency, grad_phase = zero(weight), zero(weight)
        for row in range(rows):
            sine, cosine = _waves(waves, first, x[row * lanes])
            grad, grad_sine = at(features.grad, row, 0), zero(weight)
            for unit in range(units):
                place, grad_output = unit * count + first, grad[places[unit]]
                store(gradient + place, fma(sine, grad_output, load(gradient + place)))
                grad_sine = fma(load(weight + place), grad_output, grad_sine)
            grad_turns = grad_sine * cosine * math.tau
            grad_frequency = fma(grad_turns, x[row * lanes], grad_frequency)
            grad_phase += grad_turns
            if is_set(grad_x):
                grad_scaled = sum_of(grad_turns * load(waves.frequency + first))
                grad_x[column + row * lanes] += grad_scaled / encoder.spread[waves.column]
        store(gradient + (waves.weight_lines * lanes + first), grad_frequency)
        store(gradient + ((waves.weight_lines + waves.wave_lines) * lanes + first), grad_phase)
