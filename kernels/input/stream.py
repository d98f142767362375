"""Plain SGD on one row at a time, for rows with a background.

A step moves the weights by row.T @ change, and the background's share of that would touch them all. So it
is owed, and paid once in a window of steps:

    true weights = weights + background.T @ owed,  where  owed = the sum of the steps' changes
    row @ true weights = staged @ weights + (staged . background) * owed + background @ true weights

Each thread keeps these vectors for its own panels.
"""

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, lanes_of, load, store, zero
from ..compiler.vector import Pointer, fma, sum_of
from ..layout import DENSE, Axpy, Matrix, Operand, Worker
from ..matmul.cutting import strip_end
from ..matmul.products import multiply_transposed
from .background import multiply_background

WINDOW = 128


@kernel
def _dot_with_background(worker: Worker, values: Pointer, stride: int) -> float:
    background, lanes, total = worker.input.background.row, lanes_of(values), zero(values)
    for panel in range(worker.layers[0].panels):
        total = fma(load(values + panel * stride), load(background + panel * lanes), total)
    return float(sum_of(total))


@kernel
def stream_forward(worker: Worker, first: int, last: int) -> None:
    """background.product = what `staged @ weights` lacks."""
    background, stream, staged = worker.input.background, worker.input.stream, worker.layers[0].output
    lanes = lanes_of(staged.data)
    if stream.steps == 0:
        multiply_background(worker, stream.lift, first, last)
        stream.square = _dot_with_background(worker, background.row, lanes)
    stream.overlap = _dot_with_background(worker, staged.data, staged.panel_stride)
    for column in range(first * lanes, last * lanes, lanes):
        lacking = fma(load(stream.owed + column), stream.overlap, load(stream.lift + column))
        store(background.product + column, lacking)


@inline
def _pay(worker: Worker, first: int, last: int) -> None:
    layer, lanes = worker.layers[1], lanes_of(worker.scratch)
    background = Operand(DENSE, 1, Matrix(worker.input.background.row, lanes, lanes))
    owed = Matrix(worker.input.stream.owed, lanes, lanes)
    while first < last:
        strip = 0, layer.inputs, first, strip_end(first, last, DENSE)
        multiply_transposed(background, owed, layer.weight, Axpy(1.0, 1.0), (0, 1), strip)
        for panel in range(first, strip[3]):
            store(at(owed, 0, panel), zero(owed.data))
        first = strip[3]


@kernel
def stream_update(worker: Worker, first: int, last: int) -> None:
    """The background's share of a step, whose staged share has been taken."""
    stream, grad, lanes = worker.input.stream, worker.layers[1].grad, lanes_of(worker.scratch)
    for panel in range(first, last):
        change = load(at(grad, 0, panel)) * -worker.rules.weight.rate
        owed, lift = stream.owed + panel * lanes, stream.lift + panel * lanes
        store(owed, load(owed) + change)
        store(lift, fma(change, stream.overlap + stream.square, load(lift)))
    stream.steps += 1
    if stream.steps == WINDOW or worker.batch.first + 1 == worker.job.source.rows:
        _pay(worker, first, last)
        stream.steps = 0
