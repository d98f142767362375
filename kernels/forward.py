"""A layer's forward pass: product, BatchNorm, activation and dropout, a strip of panels at a time."""

import math

from .activations import activation_forward, floor_of, has_own_pass
from .batchnorm import batchnorm_fold, batchnorm_forward
from .jit import inline, kernel
from .layout import FOLDED, Layer, Worker
from .matmul import multiply, strip_width
from .memory import at, lanes_of, load, store
from .sparse import list_row
from .vector import Pointer, fma, maximum


@inline
def set_epilogue(worker: Worker, scale: Pointer, shift: Pointer, floor: float) -> None:
    worker.product.scale, worker.product.shift, worker.product.floor = scale, shift, floor


@kernel
def multiply_offset(worker: Worker, offset: Pointer, first: int, last: int) -> None:
    """offset_product = offset @ first weights, for panels `first:last`."""
    layer, product, lanes = worker.batch.layers[1], worker.product, lanes_of(offset)
    product.a.data, product.a.panel_stride = offset, lanes
    product.c.data, product.c.panel_stride = worker.offset_product, lanes
    product.b, product.depth = layer.weight, layer.inputs
    set_epilogue(worker, worker.ones, worker.zeros, -math.inf)
    while first < last:
        width = strip_width(last - first, False)
        multiply(product, 0, 1, first, width, False)
        first += width


@inline
def _restore_offset(
    worker: Worker, start: int, stop: int, panel: int, scales: Pointer, shifts: Pointer, floor: float
) -> None:
    """Add each row's level of the offset to the bare product, then apply the epilogue."""
    z, level = at(worker.product.c, 0, panel), worker.batch.level
    lanes = lanes_of(z)
    offset = load(worker.offset_product + panel * lanes)
    scale, shift = load(scales + panel * lanes), load(shifts + panel * lanes)
    for row in range(start, stop):
        store(
            z + row * lanes, maximum(fma(fma(offset, level[row], load(z + row * lanes)), scale, shift), floor)
        )


@inline
def _choose_input(worker: Worker, below: Layer, index: int) -> bool:
    """Point the product at the layer's input. Returns whether that is a list of non-zeros."""
    if index == 1 and worker.sparse:
        worker.product.lists = worker.batch.row_lists
        return True
    if worker.rows == 1:  # reading the weights is all the cost of one row, so skip what it can
        list_row(below, 0, 0.0, worker.one_row, 0)
        worker.product.lists = worker.one_row
        return True
    worker.product.a = below.output
    return False


@kernel
def dense_forward(worker: Worker, index: int, start: int, stop: int, first: int, last: int) -> None:
    """Rows `start:stop` and panels `first:last` of a layer's output. Unfolded BatchNorm needs every row."""
    layer, product = worker.batch.layers[index], worker.product
    normalize = layer.batch_norm != 0 and worker.norm != FOLDED
    offset = index == 1 and worker.offset != 0
    scale, shift, floor = worker.ones, layer.bias, floor_of(layer)
    if normalize:
        shift, floor = worker.zeros, -math.inf
    elif layer.batch_norm:
        batchnorm_fold(worker, layer, first, last)
        scale, shift = worker.scale, worker.shift
    if offset:
        set_epilogue(worker, worker.ones, worker.zeros, -math.inf)
    else:
        set_epilogue(worker, scale, shift, floor)
    sparse = _choose_input(worker, worker.batch.layers[index - 1], index)
    product.b, product.depth = layer.weight, layer.inputs
    product.c = layer.normalized if normalize else layer.output
    while first < last:
        width = strip_width(last - first, sparse)
        multiply(product, start, stop, first, width, sparse)
        for panel in range(first, first + width):
            if offset:
                _restore_offset(worker, start, stop, panel, scale, shift, floor)
            if normalize:
                batchnorm_forward(worker, layer, panel)
            if has_own_pass(worker, layer):
                activation_forward(worker, index, start, stop, panel)
        first += width
