"""A layer's backward pass: the gradient of its input."""

import math

from .activations import activation_backward, makes_zeros
from .batchnorm import batchnorm_backward
from .forward import set_epilogue
from .jit import inline, kernel
from .layout import RELU, Layer, Worker
from .matmul import DENSE, choose_mode, multiply, strip_width
from .memory import at, lanes_of, load, store, zero
from .shuffles import transpose
from .vector import fma, iota, lowest_bit, sum_lanes, true_lanes, where

FEW_ROWS = 2  # up to here, transposing the weights costs more than it saves


@kernel
def output_backward(worker: Worker, layer: Layer, start: int, stop: int, first: int, last: int) -> None:
    """Carry `grad` back from the layer's output to its product. BatchNorm needs every row."""
    for panel in range(first, last):
        activation_backward(worker, layer, start, stop, panel)
        if layer.batch_norm:
            batchnorm_backward(worker, layer, panel)


@inline
def _dot_with_weights(layer: Layer, below: Layer, row: int, panel: int, only_nonzero: bool) -> None:
    """below.grad[row, panel] = grad[row] @ weight.T, one dot product at a time."""
    grad, grad_stride, panels = at(layer.grad, row, 0), layer.grad.panel_stride, layer.panels
    lanes, step, stride = lanes_of(grad), layer.weight.row_stride, layer.weight.panel_stride
    top, result = at(layer.weight, panel * lanes, 0), zero(grad)
    wanted = (1 << lanes) - 1
    if only_nonzero:
        wanted ^= true_lanes(load(at(below.output, row, panel)) == 0.0)
    while wanted:
        lane, wanted = lowest_bit(wanted), wanted & (wanted - 1)
        weights = top + lane * step
        total = load(grad) * load(weights)
        for across in range(1, panels):
            total = fma(load(grad + across * grad_stride), load(weights + across * stride), total)
        result = where(iota(total) == lane, sum_lanes(total), result)
    store(at(below.grad, row, panel), result)


@kernel
def dense_backward(worker: Worker, index: int, start: int, stop: int, first: int, last: int) -> None:
    """below.grad = grad @ weight.T for rows `start:stop` and panels `first:last`, then `output_backward`."""
    layer, below, product = worker.batch.layers[index], worker.batch.layers[index - 1], worker.product
    lanes = lanes_of(worker.scratch)
    stride = (layer.panels * lanes + 1) * lanes
    product.a, product.c, product.depth = layer.grad, below.grad, layer.units
    product.b.row_stride, product.b.panel_stride = lanes, stride
    set_epilogue(worker, worker.ones, worker.zeros, -math.inf)
    mode = DENSE
    if worker.rows > FEW_ROWS and makes_zeros(worker, layer) and not layer.batch_norm:
        mode = choose_mode(layer.grad, start, stop, 0, layer.units // lanes, layer.units, last - first)
    while first < last:
        width = strip_width(last - first, mode)
        if worker.rows <= FEW_ROWS:
            for row in range(start, stop):
                for panel in range(first, first + width):
                    _dot_with_weights(layer, below, row, panel, index > 1 and below.activation == RELU)
        else:
            product.b.data = worker.scratch + -first * stride  # holds just this strip of weight.T
            for across in range(layer.panels):
                for panel in range(first, first + width):
                    block = at(layer.weight, panel * lanes, across)
                    transpose(block, layer.weight.row_stride, at(product.b, across * lanes, panel), lanes)
            multiply(product, start, stop, first, width, mode)
        output_backward(worker, below, start, stop, first, first + width)
        first += width
