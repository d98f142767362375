"""The first layer's update for CSR input, under a rule that also moves the weights of absent inputs.

Momentum, Adam and decay change every weight at every step, and a pass over a large layer costs far more
than a sparse batch. So an input's weights miss the steps that it is absent from, and take them all at
once, in the cache, when it next appears or the window of `backlog.window` steps ends. The result is the same.

The weights lie row after row, and each thread owns a range of inputs.
"""

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, lanes_of, prefetch
from ..compiler.vector import Pointer
from ..layout import ADAM, LISTED, Layer, Matrix, Operand, Rule, Worker
from ..matmul.products import multiply_part
from ..ops.optimizers import apply, coast
from ..parallel.parts import share


@inline
def _my_inputs(worker: Worker) -> tuple[int, int]:
    inputs, lanes = worker.layers[0], lanes_of(worker.scratch)
    top, bottom = share(inputs.panels, worker.batch.rank, worker.batch.sharers)
    return top * lanes, min(bottom * lanes, inputs.units)


@inline
def _sort_by_input(worker: Worker) -> None:
    """A counting sort of the batch's entries. Between batches, every `columns.stop` is 0."""
    rows, backlog = worker.layers[0].nonzeros, worker.input.backlog
    start, stop, present, inputs = backlog.columns.start, backlog.columns.stop, backlog.present, rows.index
    top, bottom = _my_inputs(worker)
    count = 0
    for row in range(worker.batch.rows):
        for entry in range(rows.start[row], rows.stop[row]):
            column = inputs[entry]
            if top <= column < bottom:
                present[count] = column
                count += stop[column] == 0
                stop[column] += 1
    backlog.count, total = count, 0
    for i in range(count):
        column = present[i]
        start[column] = total
        total += stop[column]
        stop[column] = start[column]
    for row in range(worker.batch.rows):
        for entry in range(rows.start[row], rows.stop[row]):
            column = inputs[entry]
            if top <= column < bottom:
                backlog.columns.index[stop[column]] = row
                backlog.columns.value[stop[column]] = rows.value[entry]
                stop[column] += 1


@inline
def _fetch(layer: Layer, column: int, stride: int) -> None:
    for panel in range(layer.panels):
        weights = at(layer.weight, column, panel)
        prefetch(weights)
        prefetch(weights + stride)
        prefetch(weights + 2 * stride)


@inline
def _step(worker: Worker, layer: Layer, rule: Rule, column: int, gradient: Pointer) -> None:
    squares = apply(rule, at(layer.weight, column, 0), lanes_of(gradient), gradient, layer.panels)
    if rule.penalty:
        worker.job.penalties[column // lanes_of(gradient)] += rule.penalty * squares


@kernel
def _replay(worker: Worker, column: int, upcoming: int) -> None:
    layer, backlog = worker.layers[1], worker.input.backlog
    _fetch(layer, upcoming, worker.rules.weight.stride)
    start, stop = backlog.applied[column], backlog.steps
    if worker.rules.weight.kind == ADAM and not worker.job.optimizer.penalty and stop - start > 1:
        coast(backlog.rules, start, stop, at(layer.weight, column, 0), layer.panels, worker.scratch)
        return
    for step in range(start, stop):
        _step(worker, layer, backlog.rules[step], column, worker.bare.shift)


@kernel
def catch_up(worker: Worker) -> None:
    """Before the forward pass: bring the weights of the batch's inputs up to date."""
    _sort_by_input(worker)
    backlog = worker.input.backlog
    for i in range(backlog.count):
        _replay(worker, backlog.present[i], backlog.present[min(i + 1, backlog.count - 1)])


@inline
def flush(worker: Worker) -> None:
    """Bring all the weights of this thread's inputs up to date, which ends the window."""
    backlog = worker.input.backlog
    top, bottom = _my_inputs(worker)
    for column in range(top, bottom):
        _replay(worker, column, column + 1)
        backlog.applied[column] = 0
    backlog.steps = 0


@kernel
def update_present(worker: Worker) -> None:
    """This step's update for the inputs that are in the batch and, if it ends a window, for the rest."""
    layer, backlog = worker.layers[1], worker.input.backlog
    columns = Operand(LISTED, worker.batch.rows, worker.layers[0].output, backlog.columns)
    gradient = Matrix(worker.scratch, 0, lanes_of(worker.scratch))  # of one input at a time
    backlog.rules[backlog.steps] = worker.rules.weight
    backlog.steps += 1
    for i in range(backlog.count - 1, -1, -1):  # the latest are the likeliest to be in the cache still
        column = backlog.present[i]
        _fetch(layer, backlog.present[max(i - 2, 0)], worker.rules.weight.stride)
        multiply_part(columns, layer.grad, gradient, worker.bare, (column, column + 1, 0, layer.panels))
        _step(worker, layer, worker.rules.weight, column, worker.scratch)
        backlog.applied[column], backlog.columns.stop[column] = backlog.steps, 0
    ends_call = worker.batch.first + worker.batch.rows == worker.job.source.rows
    if (backlog.steps == backlog.window or ends_call) and not backlog.stays_open:
        flush(worker)
