"""The gradients of a dense layer's weights and bias, which the rule consumes as they are made."""

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, lanes_of, load, store, zero
from ..layout import DENSE, LISTED, MASKED, NARROW, NO_NORM, Axpy, Layer, Matrix, Operand, Rule, Worker
from ..matmul.cutting import Part, block_end, strip_end
from ..matmul.narrow import narrow_left_columns, narrow_right_columns
from ..matmul.products import choose_form, multiply_transposed, scatter
from ..matmul.tile import SPAN
from ..parallel.parts import share, weight_part
from .dense import is_narrow
from .optimizers import apply, apply_one, is_linear, linear_form

CHUNK = 128  # the inputs whose gradient a deep MASKED product sums at a time
SKEW = 9  # spare lines after each panel of a chunk, so that the panels do not share cache sets


@inline
def can_scatter(rule: Rule) -> bool:
    """Whether the weights of an input that is zero stay as they are."""
    return is_linear(rule) and linear_form(rule)[2] == 1.0


@kernel
def sum_gradient(worker: Worker, layer: Layer, first: int, last: int, update_bias: bool) -> None:
    """Sum `grad` into the row below the batch. That is the gradient of the bias."""
    rows, lanes = worker.batch.rows, lanes_of(layer.bias)
    for panel in range(first, last):
        grad = at(layer.grad, 0, panel)
        total = zero(grad)
        for row in range(rows):
            total += load(grad + row * lanes)
        store(grad + rows * lanes, total)
        if update_bias:
            apply_one(worker.rules.bias, layer.bias + panel * lanes, total)


@inline
def _apply_gradient(worker: Worker, layer: Layer, gradient: Matrix, part: Part) -> None:
    start, stop, first, last = part
    rule, lanes = worker.rules.weight, lanes_of(worker.scratch)
    for panel in range(first, last):
        slots = worker.job.penalties + (layer.first_penalty + panel * ((layer.inputs + lanes - 1) // lanes))
        for top in range(start, stop, lanes):
            weights, count = at(layer.weight, top, panel), min(lanes, stop - top)
            squares = apply(rule, weights, layer.weight.row_stride, at(gradient, top, panel), count)
            if rule.penalty:
                slots[top // lanes] += rule.penalty * squares


@inline
def _update_strip(worker: Worker, x: Operand, layer: Layer, terms: tuple[int, int], strip: Part) -> None:
    """Add a block of the batch's rows to a strip's gradient. After the last block, update the strip."""
    top, bottom, first, last = strip
    rule, weight, lanes = worker.rules.weight, layer.weight, lanes_of(worker.scratch)
    one_block, deep = terms[1] - terms[0] == x.depth, x.form == MASKED and x.depth > SPAN
    if is_linear(rule) and one_block and not deep:  # the tile's epilogue is the whole update
        offset, alpha, keep = linear_form(rule)
        target = Matrix(weight.data + offset, weight.row_stride, weight.panel_stride)
        multiply_transposed(x, layer.grad, target, Axpy(alpha, keep), terms, strip)
        return
    chunk, stride = (CHUNK, (CHUNK + SKEW) * lanes) if deep else (lanes, lanes * lanes)
    for start in range(top, bottom, chunk):  # a chunk of the gradient waits in the cache for the rule
        part = start, min(start + chunk, bottom), first, last
        in_scratch = Matrix(worker.scratch + -(start * lanes + first * stride), lanes, stride)
        gradient = in_scratch if one_block else layer.weight_grad
        multiply_transposed(x, layer.grad, gradient, Axpy(1.0, 0.0), terms, part)
        if terms[1] == x.depth:
            _apply_gradient(worker, layer, gradient, part)


@kernel
def update_part(worker: Worker, below: Layer, layer: Layer, rows: int, part: Part) -> None:
    """Update a part of the weights from below.output.T @ grad, over `rows` rows."""
    top, bottom, first, last = part
    lanes, form, start = lanes_of(worker.scratch), DENSE, 0
    if is_narrow(worker, layer):
        form = NARROW
    elif below.has_zeros:
        sample = 0, worker.batch.rows, top // lanes, bottom // lanes
        form = choose_form(below.output, sample, worker.batch.rows, last - first)
    x = Operand(form, rows, below.output, below.nonzeros, worker.narrowed)
    while start < rows:
        stop, panel = block_end(start, rows), first
        if form == NARROW:
            inputs = start, stop, top // lanes, (bottom + lanes - 1) // lanes
            narrow_left_columns(x.narrowed, x.matrix, inputs)
        while panel < last:
            end = strip_end(panel, last, form)
            if form == NARROW:
                narrow_right_columns(x.narrowed, layer.grad, (start, stop, panel, end))
            _update_strip(worker, x, layer, (start, stop), (top, bottom, panel, end))
            panel = end
        start = stop


@kernel
def update_listed(worker: Worker, x: Operand, layer: Layer, first: int, last: int) -> None:
    """Update the panels `first:last` of the weights of the listed inputs alone."""
    (offset, alpha, _), weight = linear_form(worker.rules.weight), layer.weight
    target = Matrix(weight.data + offset, weight.row_stride, weight.panel_stride)
    scatter(x, layer.grad, target, alpha, first, last)


@kernel
def dense_update(worker: Worker, below: Layer, layer: Layer, listed: bool) -> None:
    """This thread's part of the update. `listed`: the forward pass left the inputs in `below.nonzeros`."""
    batch, weight = worker.batch, layer.weight
    if listed and can_scatter(worker.rules.weight):
        first, last = share(layer.panels, batch.rank, batch.sharers)
        if layer.norm == NO_NORM:
            sum_gradient(worker, layer, first, last, True)
        update_listed(worker, Operand(LISTED, batch.rows, below.output, below.nonzeros), layer, first, last)
        return
    by_row, lanes = weight.row_stride > weight.panel_stride, lanes_of(weight.data)
    part = weight_part(layer.inputs, lanes, layer.panels, by_row, batch.rank, batch.sharers)
    top, _, first, last = part
    if top == 0 and layer.norm == NO_NORM:
        sum_gradient(worker, layer, first, last, True)
    update_part(worker, below, layer, batch.rows, part)
