"""The first layer as two halves of its inputs, for a layer with many more inputs than units.

A thread that owns a half stages, reads and updates only those inputs and their weights, and threads
exchange just the two partial products. One thread takes both halves, so the sum is always the same.
A background is staged as one more row, below the batch.
"""

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, is_set, lanes_of, load, store
from ..layout import BATCH, CSR, DENSE, LISTED, NO_NORM, Matrix, Operand, Worker
from ..matmul.cutting import Part
from ..matmul.products import choose_form, multiply_part
from ..ops.update import sum_gradient, update_listed, update_part
from ..parallel.parts import share
from .csr import pick_columns
from .staging import stage_rows


@kernel
def half_part(inputs: int, middle: int, panels: int, half: int, rank: int, sharers: int) -> Part:
    """The weights that a thread takes in the half before or after the input `middle`; maybe none."""
    first, last = share(2 * panels, rank, sharers)
    top, bottom = (middle, inputs) if half else (0, middle)
    return top, bottom, max(first - half * panels, 0), min(last - half * panels, panels)


@inline
def _my_part(worker: Worker, half: int) -> Part:
    layer, batch = worker.layers[1], worker.batch
    return half_part(layer.inputs, worker.input.halves.middle, layer.panels, half, batch.rank, batch.sharers)


@inline
def _stage(worker: Worker, top: int, bottom: int) -> None:
    staged, batch, background = worker.layers[0].output, worker.batch, worker.input.background.row
    lanes = lanes_of(background)
    stage_rows(worker.job.source, batch.first, batch.rows, top // lanes, bottom, staged)
    if is_set(background):
        for column in range(top, bottom, lanes):
            store(at(staged, batch.rows, column // lanes), load(background + column))


@kernel
def multiply_half(worker: Worker, half: int) -> None:
    """This thread's part of `halves.partials[half]`."""
    top, bottom, first, last = _my_part(worker, half)
    if first >= last:
        return
    inputs, weight = worker.layers[0], worker.layers[1].weight
    halves, rows = worker.input.halves, worker.batch.rows
    lanes, staged, depth, form = lanes_of(weight.data), inputs.output, bottom - top, LISTED
    if worker.job.source.kind == CSR:
        pick_columns(inputs.nonzeros, rows, top, bottom, halves.lists[half])
        top = 0  # the lists keep the columns' own numbers
    else:
        _stage(worker, top, bottom)
        sample = 0, rows, top // lanes, bottom // lanes
        form = choose_form(staged, sample, depth, last - first) if inputs.has_zeros else DENSE
    columns = Matrix(at(staged, 0, top // lanes), lanes, staged.panel_stride)
    x = Operand(form, depth, columns, halves.lists[half])
    b = Matrix(at(weight, top, 0), weight.row_stride, weight.panel_stride)
    rows += is_set(worker.input.background.row)
    multiply_part(x, b, halves.partials[half], worker.bare, (0, rows, first, last))


@kernel
def update_half(worker: Worker, half: int) -> None:
    _, _, first, last = part = _my_part(worker, half)
    if first >= last:
        return
    inputs, layer, rows = worker.layers[0], worker.layers[1], worker.batch.rows
    # The background's row meets the sum of `grad`, which is zero under the batch's own statistics.
    background = is_set(worker.input.background.row) and layer.norm != BATCH
    bias = half == 0 and layer.norm == NO_NORM
    if bias or background:
        sum_gradient(worker, layer, first, last, bias)
    if worker.job.source.kind == CSR:
        x = Operand(LISTED, rows, inputs.output, worker.input.halves.lists[half])
        update_listed(worker, x, layer, first, last)
    else:
        update_part(worker, inputs, layer, rows + background, part)
