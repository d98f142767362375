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


@inline
def _finish(
    worker: Worker,
    start: int,
    stop: int,
    panel: int,
    halved: bool,
    offset: bool,
    epilogue: tuple[Pointer, Pointer, float],
) -> None:
    """The epilogue of a bare product, which may be in two halves and lack each row's level of the offset."""
    batch, z = worker.batch, at(worker.product.c, 0, panel)
    lanes, level, (scales, shifts, floor) = lanes_of(z), batch.level, epilogue
    sums, rest, unit = z, z, load(worker.offset_product + panel * lanes)
    if halved:
        sums, rest = at(batch.partials[0], 0, panel), at(batch.partials[1], 0, panel)
        unit = load(sums + worker.rows * lanes) + load(rest + worker.rows * lanes)
    scale, shift = load(scales + panel * lanes), load(shifts + panel * lanes)
    for row in range(start, stop):
        total = load(sums + row * lanes) + load(rest + row * lanes) if halved else load(z + row * lanes)
        total = fma(unit, level[row], total) if offset else total
        store(z + row * lanes, maximum(fma(total, scale, shift), floor))


@inline
def is_listed(worker: Worker, index: int) -> bool:
    """Whether a layer's input is a list. One row costs what its weights cost to read, so it skips zeros."""
    if index == 1 and (worker.csr or worker.middle):
        return bool(worker.csr)
    return worker.rows == 1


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
    return choose_mode(
        below.output, start, stop, 0, below.units // lanes_of(worker.scratch), below.units, panels
    )


@kernel
def dense_forward(worker: Worker, index: int, start: int, stop: int, first: int, last: int) -> None:
    """Rows `start:stop` and panels `first:last` of a layer's output. Unfolded BatchNorm needs every row."""
    layer, product = worker.batch.layers[index], worker.product
    normalize = layer.batch_norm != 0 and worker.norm != FOLDED
    offset, halved = index == 1 and worker.offset != 0, index == 1 and worker.middle != 0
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
    mode = DENSE if halved else _choose_input(worker, index, start, stop, last - first)
    product.b, product.depth = layer.weight, layer.inputs
    product.c = layer.normalized if normalize else layer.output
    while first < last:
        width = strip_width(last - first, mode)
        if not halved:
            multiply(product, start, stop, first, width, mode)
        for panel in range(first, first + width):
            if offset or halved or (mode != DENSE and not normalize):
                _finish(worker, start, stop, panel, halved, offset, (scale, shift, floor))
            if normalize:
                batchnorm_forward(worker, layer, panel)
            if has_own_pass(worker, layer):
                activation_forward(worker, index, start, stop, panel)
        first += width
