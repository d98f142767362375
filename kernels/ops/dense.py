"""A dense layer, forward and backward. A strip of panels is finished while its product is in the cache."""

from typing import Any

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, is_set, lanes_of, load, store, zero
from ..compiler.shuffles import append_nonzero, transpose
from ..compiler.vector import fma, iota, keep_first, lowest_bit, sum_lanes, true_lanes, where
from ..layout import (
    DENSE,
    FOLDED,
    INT8,
    LISTED,
    NARROW,
    NARROW_ROWS,
    NO_NORM,
    RELU,
    Layer,
    Matrix,
    Operand,
    Worker,
)
from ..matmul.cutting import Part, block_end, strip_end
from ..matmul.int8 import multiply_int8
from ..matmul.narrow import narrow_rows
from ..matmul.products import choose_form, multiply
from ..parallel.parts import output_part, share
from ..parallel.team import meet
from .activations import activation_backward, activation_forward, has_own_pass
from .batchnorm import batchnorm_backward, batchnorm_fold, batchnorm_forward
from .layernorm import layernorm_backward_columns
from .skips import skip_backward

DOT_ROWS = 2  # up to here, transposing the weights costs more than it saves


@inline
def needs_all_rows(layer: Layer) -> bool:
    """Whether a norm takes a pass of its own down each column."""
    return layer.norm > FOLDED or layer.layer_norm != 0


@kernel
def product_part(worker: Worker, layer: Layer) -> Part:
    """This thread's part of the product that gives a layer's z, or its `grad`."""
    batch = worker.batch
    return output_part(batch.rows, layer.panels, needs_all_rows(layer), batch.rank, batch.sharers)


@kernel
def my_part(worker: Worker, layer: Layer) -> Part:
    """The part that it finishes: the same, unless a norm needs whole columns."""
    if not needs_all_rows(layer):
        return product_part(worker, layer)
    first, last = share(layer.panels, worker.batch.rank, worker.batch.sharers)
    return 0, worker.batch.rows, first, last


@inline
def is_listed(worker: Worker, layer: Layer) -> bool:
    """One row costs what the weights that it meets cost to read, so a layer lists its non-zeros."""
    return worker.batch.rows == 1 and is_set(layer.nonzeros.value)


@inline
def is_narrow(worker: Worker, layer: Layer) -> bool:
    return layer.narrow != 0 and worker.batch.rows >= NARROW_ROWS


@inline
def _list_row(layer: Layer) -> None:
    values, stride, lists = at(layer.output, 0, 0), layer.output.panel_stride, layer.nonzeros
    lanes, last, index, value, count = lanes_of(values), layer.panels - 1, lists.index, lists.value, 0
    for panel in range(last):
        count = append_nonzero(load(values + panel * stride), panel * lanes, index, value, count)
    x = keep_first(load(values + last * stride), layer.units - last * lanes, 0.0)
    lists.stop[0] = append_nonzero(x, last * lanes, index, value, count)


@kernel
def prepare_input(worker: Worker, below: Layer, part: Part) -> int:
    """The form in which the output of `below` is best multiplied, for a part of the next layer's."""
    start, stop, first, last = part
    layer = worker.layers[below.number + 1]
    if is_set(layer.int8.center):
        return INT8
    if is_listed(worker, below):
        _list_row(below)
        return LISTED
    if is_narrow(worker, layer):
        return NARROW
    if not below.has_zeros:
        return DENSE
    whole_panels = below.units // lanes_of(worker.scratch)
    return choose_form(below.output, (start, stop, 0, whole_panels), below.units, last - first)


@inline
def prepare_epilogue(layer: Layer, first: int, last: int) -> None:
    if layer.norm == FOLDED:
        batchnorm_fold(layer, first, last)


@kernel
def finish_forward(worker: Worker, layer: Layer, strip: Part) -> None:
    """output = dropout(activation(norm(z))). Under BatchNorm, that waits for the batch's last rows."""
    start, stop, first, last = strip
    if layer.layer_norm:  # it waits for whole rows; see `step`
        return
    if needs_all_rows(layer):
        if stop < worker.batch.rows:
            return
        start = 0
    for panel in range(first, last):
        if needs_all_rows(layer):
            batchnorm_forward(worker, layer, panel)
        if has_own_pass(layer):
            activation_forward(worker, layer, start, stop, panel)


@kernel
def finish_backward(worker: Worker, layer: Layer, strip: Part) -> None:
    """Carry `grad` back from the layer's output to z."""
    start, stop, first, last = strip
    for panel in range(first, last):
        if layer.skip or layer.last_skip:
            skip_backward(worker, layer, start, stop, panel)
        activation_backward(layer, start, stop, panel)
        if stop == worker.batch.rows and layer.layer_norm:
            layernorm_backward_columns(worker, layer, panel)
        elif stop == worker.batch.rows and needs_all_rows(layer):
            batchnorm_backward(worker, layer, panel)


@inline
def _in_strips(worker: Worker, a: Operand, layer: Layer, part: Part, product: Any, finish: Any) -> None:
    """Call the kernels `product` and `finish` on each strip of a part of the layer's z or `grad`.

    A norm whose rows are split among threads is finished only after they meet. All threads find the same.
    """
    start, end, first, last = part
    fused = not needs_all_rows(layer) or end - start == worker.batch.rows
    while start < end:
        stop, panel = block_end(start, end), first
        if a.form == NARROW:
            a.narrowed = worker.narrowed
            narrow_rows(a.narrowed, a.matrix, a.depth, start, stop)
        while panel < last:
            strip = start, stop, panel, strip_end(panel, last, a.form)
            product(worker, a, layer, strip)
            if fused:
                finish(worker, layer, strip)
            panel = strip[3]
        start = stop
    if not fused:
        meet(worker)
        finish(worker, layer, my_part(worker, layer))


@inline
def _multiply_forward(worker: Worker, x: Operand, layer: Layer, strip: Part) -> None:
    multiply(x, layer.weight, layer.z, layer.epilogue, strip)


@kernel
def forward_part(worker: Worker, x: Operand, layer: Layer, part: Part) -> None:
    """z = epilogue(x @ weight), then `finish_forward`."""
    prepare_epilogue(layer, part[2], part[3])
    if x.form == INT8:
        multiply_int8(layer, x.matrix, part)
        finish_forward(worker, layer, part)
    else:
        _in_strips(worker, x, layer, part, _multiply_forward, finish_forward)


@kernel
def dense_forward(worker: Worker, below: Layer, layer: Layer) -> None:
    part = product_part(worker, layer)
    x = Operand(prepare_input(worker, below, part), layer.inputs, below.output, below.nonzeros)
    forward_part(worker, x, layer, part)


@inline
def _dot_with_weights(layer: Layer, below: Layer, row: int, panel: int) -> None:
    """below.grad[row, panel] = grad[row] @ weight.T, a dot product at a time, where ReLU lets it through."""
    grad, grad_stride, panels = at(layer.grad, row, 0), layer.grad.panel_stride, layer.panels
    lanes, step, stride = lanes_of(grad), layer.weight.row_stride, layer.weight.panel_stride
    top, result = at(layer.weight, panel * lanes, 0), zero(grad)
    wanted = (1 << lanes) - 1
    if below.activation == RELU and not below.skip:
        wanted ^= true_lanes(load(at(below.output, row, panel)) == 0.0)
    while wanted:
        lane, wanted = lowest_bit(wanted), wanted & (wanted - 1)
        weights = top + lane * step
        total = load(grad) * load(weights)
        for across in range(1, panels):
            total = fma(load(grad + across * grad_stride), load(weights + across * stride), total)
        result = where(iota(total) == lane, sum_lanes(total), result)
    store(at(below.grad, row, panel), result)


@inline
def _multiply_backward(worker: Worker, grad: Operand, below: Layer, strip: Part) -> None:
    """below.grad[strip] = grad @ weight.T. The scratch holds just this strip of the transposed weights."""
    _, _, first, last = strip
    layer, lanes = worker.layers[below.number + 1], lanes_of(worker.scratch)
    stride = (layer.panels * lanes + 1) * lanes
    transposed = Matrix(worker.scratch + -first * stride, lanes, stride)
    for across in range(layer.panels):
        for panel in range(first, last):
            square = at(layer.weight, panel * lanes, across)
            transpose(square, layer.weight.row_stride, at(transposed, across * lanes, panel), lanes)
    multiply(grad, transposed, below.grad, worker.bare, strip)


@kernel
def dense_backward(worker: Worker, below: Layer, layer: Layer) -> None:
    """below.grad = grad @ weight.T, then `finish_backward`."""
    start, end, first, last = part = product_part(worker, below)
    if worker.batch.rows <= DOT_ROWS:
        for row in range(start, end):
            for panel in range(first, last):
                _dot_with_weights(layer, below, row, panel)
        finish_backward(worker, below, part)
        return
    lanes, form = lanes_of(worker.scratch), DENSE
    if is_narrow(worker, layer):
        form = NARROW
    elif layer.has_zeros and layer.norm == NO_NORM:
        form = choose_form(layer.grad, (start, end, 0, layer.units // lanes), layer.units, last - first)
    grad = Operand(form, layer.units, layer.grad, layer.nonzeros)
    _in_strips(worker, grad, below, part, _multiply_backward, finish_backward)
