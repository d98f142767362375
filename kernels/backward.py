"""A layer's backward pass: the gradient of its input, and its weight gradient fused with the update."""

import math

from .activations import activation_backward
from .batchnorm import batchnorm_backward
from .forward import set_epilogue
from .jit import inline, kernel
from .layout import AXPY, BATCH, CSR, Layer, Worker
from .matmul import multiply, multiply_transposed, strip_width
from .memory import at, lanes_of, load, store, zero
from .optimizers import apply
from .shuffles import transpose
from .sparse import list_row, scatter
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
    while first < last:
        width = strip_width(last - first, False)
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
            multiply(product, start, stop, first, width, False)
        output_backward(worker, below, start, stop, first, first + width)
        first += width


@inline
def scatters(worker: Worker, index: int) -> bool:
    """Whether the update changes only the weights of non-zero inputs, and those are few."""
    rule = worker.weight_rule
    if rule.kind != AXPY or rule.keep != 1.0:
        return False
    if index == 1 and worker.sparse:
        return bool(worker.job.source.kind == CSR)
    return worker.rows == 1


@inline
def _update_bias(worker: Worker, layer: Layer, first: int, last: int, update: bool) -> None:
    """Sum `grad` into the row below the batch: the gradient of the bias, and of the offset row's product."""
    rows, lanes = worker.rows, lanes_of(layer.bias)
    for panel in range(first, last):
        grad = at(layer.grad, 0, panel)
        total = zero(grad)
        for row in range(rows):
            total += load(grad + row * lanes)
        store(grad + rows * lanes, total)
        if update:
            apply(worker.bias_rule, layer.bias + panel * lanes, lanes, grad + rows * lanes, 1)


@kernel
def dense_update(worker: Worker, index: int, top: int, bottom: int, first: int, last: int) -> None:
    """Update the weights from input.T @ grad, for input panels `top:bottom` and panels `first:last`."""
    batch, rule, product = worker.batch, worker.weight_rule, worker.product
    layer, below, lanes = batch.layers[index], batch.layers[index - 1], lanes_of(worker.scratch)
    sparse = index == 1 and worker.sparse != 0
    if not layer.batch_norm or (sparse and worker.norm != BATCH):
        if top == 0 or sparse:
            _update_bias(worker, layer, first, last, top == 0 and not layer.batch_norm)
    if scatters(worker, index):
        if not sparse:
            list_row(below, 0, 0.0, worker.one_row, 0)
        scatter(worker, layer, batch.row_lists if sparse else worker.one_row, first, last)
        return
    product.a, product.lists, product.b, product.depth = (
        below.output,
        batch.column_lists,
        layer.grad,
        worker.rows,
    )
    if rule.kind == AXPY:  # the tile's epilogue is the whole update
        product.c, product.alpha, product.keep = layer.weight, -rule.rate, rule.keep
        product.c.data += rule.stride
    else:  # a block of the gradient waits in L1 for the rule
        product.c.row_stride, product.c.panel_stride, product.alpha, product.keep = (
            lanes,
            lanes * lanes,
            1.0,
            0.0,
        )
    while first < last:
        width = strip_width(last - first, sparse)
        for block in range(top, bottom):
            start, stop = block * lanes, min((block + 1) * lanes, layer.inputs)
            if rule.kind == AXPY:
                multiply_transposed(product, start, stop, first, width, sparse)
                continue
            product.c.data = worker.scratch + -(start + first * lanes) * lanes
            multiply_transposed(product, start, stop, first, width, sparse)
            for panel in range(first, first + width):
                weights, gradient = at(layer.weight, start, panel), at(product.c, start, panel)
                squares = apply(rule, weights, layer.weight.row_stride, gradient, stop - start)
                if worker.penalty_scale:
                    slot = layer.first_block + panel * below.panels + block
                    worker.job.penalties[slot] += worker.penalty_scale * squares
        first += width
