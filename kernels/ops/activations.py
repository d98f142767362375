"""Activations, dropout and skips, in place on rows `start:stop` of one panel."""

import math

from ..compiler.jit import inline, kernel
from ..compiler.maths import normal_cdf_and_density, sigmoid, stream_key, tanh, uniform
from ..compiler.memory import at, lanes_of, load, store, zero
from ..compiler.vector import Vector, fma, splat, where
from ..layout import GELU, INPUT_GRADIENT, LEAKY_RELU, RELU, SIGMOID, SILU, TANH, Layer, Worker
from .skips import skip_forward


@inline
def _activate(kind: int, negative_slope: float, x: Vector) -> tuple[Vector, Vector]:
    """The activation's value and slope."""
    if kind == GELU:
        below, density = normal_cdf_and_density(x)
        return x * below, fma(x, density, below)
    if kind == TANH:
        y = tanh(x)
        return y, 1.0 - y * y
    if kind in (SIGMOID, SILU):
        s = sigmoid(x)
        slope = s * (1.0 - s)
        return (s, slope) if kind == SIGMOID else (x * s, s + x * slope)
    below_zero = negative_slope if kind == LEAKY_RELU else 0.0 if kind == RELU else 1.0
    slope = where(x > 0.0, splat(1.0, x), below_zero)
    return x * slope, slope


@inline
def floor_of(activation: int) -> float:
    """ReLU is a floor on the value, which the product or BatchNorm applies on its way out."""
    return 0.0 if activation == RELU else -math.inf


@inline
def has_own_pass(layer: Layer) -> bool:
    return layer.activation > RELU or layer.dropout > 0 or layer.skip > 0


@kernel
def activation_forward(worker: Worker, layer: Layer, start: int, stop: int, panel: int) -> None:
    """output = dropout(activation(output)) + skip, keeping the slope for the backward pass."""
    output, slopes = at(layer.output, 0, panel), at(layer.slope, 0, panel)
    lanes, kind, units, dropout = lanes_of(output), layer.activation, layer.units, layer.dropout
    batch, backward, leak = worker.batch, worker.job.mode >= INPUT_GRADIENT, layer.negative_slope
    key = stream_key(worker.job.seed, batch.step * worker.depth + layer.number) if dropout > 0 else 0
    counter, boost = batch.row_in_step * units + panel * lanes, 1.0 / (1.0 - dropout)
    for row in range(start, stop):
        y, slope = _activate(kind, leak, load(output + row * lanes))
        if dropout > 0:
            kept = where(uniform(key, counter + row * units, y) < dropout, zero(output), boost)
            y, slope = y * kept, slope * kept
        store(output + row * lanes, y)
        if backward:
            store(slopes + row * lanes, slope)
    if layer.skip:
        skip_forward(worker, layer, start, stop, panel)


@inline
def activation_backward(layer: Layer, start: int, stop: int, panel: int) -> None:
    """grad *= d output / d pre-activation"""
    grad, output, slopes = at(layer.grad, 0, panel), at(layer.output, 0, panel), at(layer.slope, 0, panel)
    lanes = lanes_of(grad)
    if has_own_pass(layer):
        for row in range(start, stop):
            store(grad + row * lanes, load(grad + row * lanes) * load(slopes + row * lanes))
    elif layer.activation == RELU:
        for row in range(start, stop):
            # Choosing between grad and 0 would compile to a masked store, which is slow on AMD.
            slope = where(load(output + row * lanes) > 0.0, splat(1.0, zero(grad)), 0.0)
            store(grad + row * lanes, load(grad + row * lanes) * slope)
