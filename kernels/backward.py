"""A layer's backward pass: the gradient of its input."""

import math

from .activations import activation_backward, makes_zeros
from .batchnorm import batchnorm_backward
from .forward import set_epilogue
from .jit import inline, kernel
from .layout import Layer, Worker
from .matmul import DENSE, choose_mode, multiply, strip_width
from .memory import at, lanes_of, load, zero
from .shuffles import transpose
from .vector import first_lane, fma, sum_lanes

FEW_ROWS = 2  # up to here, transposing the weights costs more than it saves


@kernel
def output_backward(worker: Worker, layer: Layer, start: int, stop: int, first: int, last: int) -> None:
    """Carry `grad` back from the layer's output to its product. BatchNorm needs every row."""
    for panel in range(first, last):
        activation_backward(worker, layer, start, stop, panel)
        if layer.batch_norm:
            batchnorm_backward(worker, layer, panel)


@inline
def _dot_with_weights(layer: Layer, below: Layer, row: int, panel: int) -> None:
    """below.grad[row, panel] = grad[row] @ weight.T, as four dot products at a time."""
    grad, grad_stride, result = at(layer.grad, row, 0), layer.grad.panel_stride, at(below.grad, row, panel)
    lanes, step, stride = lanes_of(grad), layer.weight.row_stride, layer.weight.panel_stride
    for lane in range(0, lanes, 4):
        weights = at(layer.weight, panel * lanes + lane, 0)
        a = b = c = d = zero(grad)
        for across in range(layer.panels):
            g, w = load(grad + across * grad_stride), weights + across * stride
            a, b = fma(g, load(w), a), fma(g, load(w + step), b)
            c, d = fma(g, load(w + 2 * step), c), fma(g, load(w + 3 * step), d)
        result[lane], result[lane + 1] = first_lane(sum_lanes(a)), first_lane(sum_lanes(b))
        result[lane + 2], result[lane + 3] = first_lane(sum_lanes(c)), first_lane(sum_lanes(d))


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
        mode = choose_mode(layer.grad, start, stop, layer.units, layer.units, last - first)
    while first < last:
        width = strip_width(last - first, mode)
        if worker.rows <= FEW_ROWS:
            for row in range(start, stop):
                for panel in range(first, first + width):
                    _dot_with_weights(layer, below, row, panel)
        else:
            product.b.data = worker.scratch + -first * stride  # holds just this strip of weight.T
            for across in range(layer.panels):
                for panel in range(first, first + width):
                    block = at(layer.weight, panel * lanes, across)
                    transpose(block, layer.weight.row_stride, at(product.b, across * lanes, panel), lanes)
            multiply(product, start, stop, first, width, mode)
        output_backward(worker, below, start, stop, first, first + width)
        first += width
