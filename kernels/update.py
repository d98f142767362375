"""A layer's weight gradient, fused with its update."""

from .activations import makes_zeros
from .forward import is_listed
from .jit import inline, kernel
from .layout import BATCH, PLAIN, Layer, Worker
from .matmul import DENSE, MASKED, choose_mode, multiply_transposed, scatter, strip_width
from .memory import at, lanes_of, load, store, zero
from .optimizers import apply
from .sparse import point_at_lists
from .tile import SPAN

CHUNK = 128  # the inputs whose gradient a deep MASKED product sums at a time
SKEW = 9  # spare lines after each panel of a chunk, so that the panels do not share cache sets


@inline
def scatters(worker: Worker, index: int) -> bool:
    """Whether the update changes only the weights of non-zero inputs, and those are listed."""
    rule = worker.weight_rule
    return rule.kind == PLAIN and rule.keep == 1.0 and is_listed(worker, index)


@kernel
def update_bias(worker: Worker, layer: Layer, first: int, last: int, update: bool) -> None:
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


@inline
def _apply_gradient(worker: Worker, layer: Layer, start: int, stop: int, panel: int) -> None:
    """Update a panel of the weights of inputs `start:stop` from the product."""
    rule, lanes = worker.weight_rule, lanes_of(worker.scratch)
    slots = worker.job.penalties + (layer.first_block + panel * ((layer.inputs + lanes - 1) // lanes))
    for top in range(start, stop, lanes):
        weights, gradient = at(layer.weight, top, panel), at(worker.product.c, top, panel)
        squares = apply(rule, weights, layer.weight.row_stride, gradient, min(lanes, stop - top))
        if rule.penalty and rule.kind != PLAIN:
            slots[top // lanes] += rule.penalty * squares


@kernel
def dense_update(worker: Worker, index: int, top: int, bottom: int, first: int, last: int) -> None:
    """Update the weights from input.T @ grad, for input panels `top:bottom` and panels `first:last`."""
    rule, product, lanes = worker.weight_rule, worker.product, lanes_of(worker.scratch)
    layer, below = worker.batch.layers[index], worker.batch.layers[index - 1]
    # Under batch statistics `grad` sums to zero down a column, so the offset row adds nothing.
    offset = index == 1 and worker.offset != 0 and not (layer.batch_norm and worker.norm == BATCH)
    bias = top == 0 and not layer.batch_norm
    if bias or offset:
        update_bias(worker, layer, first, last, bias)
    if scatters(worker, index):
        point_at_lists(worker, index - 1)
        if index == 1 and worker.middle:
            product.lists = worker.halves[int(top > 0)]
        product.b, product.c, product.alpha = layer.weight, layer.grad, -rule.rate
        product.b.data += rule.stride
        scatter(product, worker.rows, first, last)
        return
    product.a, product.b, product.depth = below.output, layer.grad, worker.rows + offset
    mode = DENSE
    if index == 1 or makes_zeros(worker, below):
        mode = choose_mode(
            below.output, 0, worker.rows, top, min(bottom, below.units // lanes), worker.rows, last - first
        )
    deep = mode == MASKED and product.depth > SPAN
    fused, end = rule.kind == PLAIN and not deep, min(bottom * lanes, layer.inputs)
    chunk = end if fused else CHUNK if deep else lanes
    if fused:  # the tile's epilogue is the whole update
        product.c, product.alpha, product.keep = layer.weight, -rule.rate, rule.keep
        product.c.data += rule.stride
    else:  # a chunk of the gradient waits in the cache for the rule
        product.c.row_stride, product.c.panel_stride = lanes, (chunk + SKEW * deep) * lanes
        product.alpha, product.keep = 1.0, 0.0
    while first < last:
        width = strip_width(last - first, mode)
        for start in range(top * lanes, end, chunk):
            stop = min(start + chunk, end)
            if not fused:
                product.c.data = worker.scratch + -(start * lanes + first * product.c.panel_stride)
            multiply_transposed(product, start, stop, first, width, mode)
            for panel in range(first, first if fused else first + width):
                _apply_gradient(worker, layer, start, stop, panel)
        first += width
