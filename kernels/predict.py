"""Entry: inference. A block of rows goes through every layer, so memory does not grow with the input."""

from typing import Annotated, Any

from .compiler.jit import address_of, inline, kernel
from .compiler.maths import exp, sigmoid
from .compiler.memory import address, at, data_of, is_set, lanes_of, load, store_first
from .compiler.system import atomic_add
from .compiler.vector import Pointer, fma
from .layout import ARGMAX, LOGISTIC, NO_LINK, SOFTMAX, Counter, Job, Layer, Reals, Record, Worker, record
from .ops.softmax import exponentiate, find_tops
from .parallel.pool import work_together
from .parallel.team import claim, is_aborted
from .step import forward


@record
class Request(Record):
    """Inference: blocks of a job's rows, through `depth` layers and a link function."""

    job: Job
    workers: Annotated[Any, Worker]
    by_columns: bool  # the threads share one block
    block_rows: int
    depth: int
    link: int
    output: Reals
    width: int  # of the output
    faults: Counter  # blocks that were not finite


@kernel
def _write(worker: Worker, layer: Layer, link: int, output: Pointer, stride: int) -> None:
    """The link function of the layer's output, to rows `stride` apart."""
    tally, rows, lanes = worker.tally, worker.batch.rows, lanes_of(output)
    if link == ARGMAX:
        find_tops(layer, 0, rows, tally.loss, output)
        return
    if link == SOFTMAX:
        find_tops(layer, 0, rows, tally.loss, tally.hit)
        exponentiate(layer, 0, rows, tally.loss, layer.output, tally.total)
    totals, loss = tally.total, worker.job.loss
    unscale = is_set(loss.spread) and layer.number == worker.depth
    for panel in range(layer.panels):
        values, left = at(layer.output, 0, panel), layer.units - panel * lanes
        for row in range(rows):
            z = load(values + row * lanes)
            if link == SOFTMAX:
                z *= 1.0 / totals[row]
            elif link != NO_LINK:
                z = sigmoid(z) if link == LOGISTIC else exp(z)
            elif unscale:
                z = fma(z, load(loss.spread + panel * lanes), load(loss.mean + panel * lanes))
            store_first(output + (row * stride + panel * lanes), z, left)


@kernel
def _carry(request: Request, worker: Worker, first: int, stop: int) -> None:
    """This thread's part in taking the rows `first:stop` from the source to the output."""
    worker.batch.first, worker.batch.rows = first, stop - first
    if not forward(worker, request.depth):
        atomic_add(request.faults, 1)
    if worker.batch.rank == 0:
        output = request.output + first * request.width
        _write(worker, worker.layers[request.depth], request.link, output, request.width)


@inline
def _take_rows(request: Request, worker: Worker) -> None:
    """Threads claim blocks as they come free, so a slow or late one costs next to nothing."""
    while True:
        first, stop = claim(request.job.team, request.block_rows, request.job.source.rows)
        if first == stop:
            return
        _carry(request, worker, first, stop)


@inline
def _take_columns(request: Request, worker: Worker, rank: int) -> None:
    """Each thread has the same panels at every call, so their weights stay in its cache.

    Helpers that had to be woken sit this call out, and are ready for the next.
    """
    team, batch = request.job.team, worker.batch
    batch.rank, batch.sharers, worker.member.arrivals = rank, 1 if team.sleepers else team.size, 0
    if rank < batch.sharers:
        _carry(request, worker, 0, request.job.source.rows)


@kernel
def _take_part(request: Request, rank: int) -> None:
    if request.by_columns:
        _take_columns(request, request.workers[rank], rank)
    else:
        _take_rows(request, request.workers[rank])


def predict(request: Request, rows: Any, output: Any, depth: int, link: int, threads: int) -> bool:
    """Fill `output` from the first `depth` layers. Returns whether the input was finite.

    `rows` is the input as an array of the model's type. If it is empty, the job's source describes it.
    """
    source = request.job.source
    if len(rows):
        source.data, source.row_bytes, source.rows = data_of(rows, source.data), rows.strides[0], len(rows)
    request.depth, request.link, request.faults[0] = depth, link, 0
    request.output, request.width = data_of(output, request.output), output.shape[1]
    team, task = request.job.team, address_of(_take_part, request, 0)
    if threads > 1:
        callers = atomic_add(team.pool.callers, 1) + 1  # each has a core, and leaves the others theirs
        work_together(team, min(threads, (team.pool.size + 1) // callers), task, address(request))
        atomic_add(team.pool.callers, -1)
    if threads == 1 or is_aborted(team):  # a helper did not turn up
        request.faults[0] = 0
        work_together(team, 1, task, address(request))
    return bool(request.faults[0] == 0)
