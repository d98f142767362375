"""A layer's forward pass: product, BatchNorm, activation and dropout, a strip of panels at a time."""

import math

from .activations import activation_forward, floor_of, has_own_pass, makes_zeros
from .batchnorm import batchnorm_fold, batchnorm_forward
from .jit import inline, kernel
from .layout import FOLDED, Worker
from .matmul import DENSE, LISTED, choose_mode, multiply, strip_width
from .memory import at, lanes_of, load, store
from .sparse import list_row, point_at_lists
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
        width = strip_width(last - first, DENSE)
        multiply(product, 0, 1, first, width, DENSE)
        first += width


@inline
def _finish(
    worker: Worker,
    start: int,
    stop: int,
    panel: int,
    offset: bool,
    scales: Pointer,
    shifts: Pointer,
    floor: float,
) -> None:
    """The epilogue of a bare product, after adding back each row's level of the offset."""
    z, level = at(worker.product.c, 0, panel), worker.batch.level
    lanes = lanes_of(z)
    unit = load(worker.offset_product + panel * lanes)
    scale, shift = load(scales + panel * lanes), load(shifts + panel * lanes)
    for row in range(start, stop):
        total = fma(unit, level[row], load(z + row * lanes)) if offset else load(z + row * lanes)
        store(z + row * lanes, maximum(fma(total, scale, shift), floor))


@inline
def is_listed(worker: Worker, index: int) -> bool:
    """Whether a layer's input is a list. Reading the weights is all the cost of one row, so it skips what it can."""
    return worker.rows == 1 or (index == 1 and worker.csr != 0)


@inline
def _choose_input(worker: Worker, index: int, start: int, stop: int, panels: int) -> int:
    """Point the product at the layer's input, and return the mode to multiply in."""
    below = worker.batch.layers[index - 1]
    if is_listed(worker, index):
        if index > 1 or not worker.csr:
            list_row(worker, index - 1)
        point_at_lists(worker, index - 1)
        return LISTED
    worker.product.a = below.output
    if index > 1 and not makes_zeros(worker, below):
        return DENSE
    return choose_mode(below.output, start, stop, below.units, below.units, panels)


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
    mode = _choose_input(worker, index, start, stop, last - first)
    product.b, product.depth = layer.weight, layer.inputs
    product.c = layer.normalized if normalize else layer.output
    while first < last:
        width = strip_width(last - first, mode)
        multiply(product, start, stop, first, width, mode)
        for panel in range(first, first + width):
            if offset or (mode != DENSE and not normalize):
                _finish(worker, start, stop, panel, offset, scale, shift, floor)
            if normalize:
                batchnorm_forward(worker, layer, panel)
            if has_own_pass(worker, layer):
                activation_forward(worker, index, start, stop, panel)
        first += width
