"""The first layer's update for CSR input, under a rule that also moves the weights of absent inputs.

Momentum, Adam and decay change every weight at every step, and a pass over a large layer costs far more
than a sparse batch. So an input's weights miss the steps that it is absent from, and take them all at
once, in the cache, when it next appears or the window of `job.window` steps ends. The result is the same.

The weights lie row after row, and each thread owns a range of inputs.
"""

from .jit import inline, kernel
from .layout import ADAM, Layer, Rule, Worker
from .matmul import LISTED, multiply, strip_width
from .memory import at, lanes_of, prefetch
from .optimizers import apply, coast
from .team import share
from .vector import Pointer


@inline
def _my_inputs(worker: Worker) -> tuple[int, int]:
    inputs, lanes = worker.batch.layers[0], lanes_of(worker.scratch)
    top, bottom = share(inputs.panels, worker.rank, worker.sharers)
    return top * lanes, min(bottom * lanes, inputs.units)


@inline
def _sort_by_input(worker: Worker) -> None:
    """A counting sort of the batch's entries. Between batches, every `columns.stop` is 0."""
    rows, backlog = worker.batch.row_lists, worker.backlog
    start, stop, present, inputs = backlog.columns.start, backlog.columns.stop, backlog.present, rows.index
    top, bottom = _my_inputs(worker)
    count = 0
    for row in range(worker.rows):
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
    for row in range(worker.rows):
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
    layer, backlog = worker.batch.layers[1], worker.backlog
    _fetch(layer, upcoming, worker.weight_rule.stride)
    start, stop = backlog.applied[column], backlog.steps
    if worker.weight_rule.kind == ADAM and not worker.job.penalty and stop - start > 1:
        coast(backlog.rules, start, stop, at(layer.weight, column, 0), layer.panels, worker.scratch)
        return
    for step in range(start, stop):
        _step(worker, layer, backlog.rules[step], column, worker.zeros)


@kernel
def catch_up(worker: Worker) -> None:
    """Before the forward pass: bring the weights of the batch's inputs up to date."""
    _sort_by_input(worker)
    backlog = worker.backlog
    for i in range(backlog.count):
        _replay(worker, backlog.present[i], backlog.present[min(i + 1, backlog.count - 1)])


@kernel
def update_present(worker: Worker) -> None:
    """This step's update for the inputs that are in the batch and, if it ends a window, for the rest."""
    layer, backlog, product = worker.batch.layers[1], worker.backlog, worker.product
    product.lists, product.b = backlog.columns, layer.grad
    product.c.data, product.c.row_stride, product.c.panel_stride = worker.scratch, 0, lanes_of(worker.scratch)
    backlog.rules[backlog.steps] = worker.weight_rule
    backlog.steps += 1
    for i in range(backlog.count - 1, -1, -1):  # the latest are the likeliest to be in the cache still
        column, first = backlog.present[i], 0
        _fetch(layer, backlog.present[max(i - 2, 0)], worker.weight_rule.stride)
        while first < layer.panels:
            width = strip_width(layer.panels - first, LISTED)
            multiply(product, column, column + 1, first, width, LISTED)
            first += width
        _step(worker, layer, worker.weight_rule, column, worker.scratch)
        backlog.applied[column], backlog.columns.stop[column] = backlog.steps, 0
    if backlog.steps == worker.job.window or worker.first + worker.rows == worker.job.source.rows:
        top, bottom = _my_inputs(worker)
        for column in range(top, bottom):
            _replay(worker, column, column + 1)
            backlog.applied[column] = 0
        backlog.steps = 0
