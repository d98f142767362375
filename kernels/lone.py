"""Entry: a lone step, with the checks before it and the way back after it, so that Python has little to do.

A sparse step changes only some rows of the first weights, and only those are copied and looked at.
"""

import math
from typing import Annotated, Any

from .compiler.jit import address_of, inline, kernel, plugin
from .compiler.memory import address, is_set, lanes_of, load, prefetch, store, zero
from .compiler.system import atomic_add
from .compiler.vector import Pointer, fma, sum_of
from .layout import CSR, Atomic, Ints, Reals, Record, Worker, record
from .parallel.parts import share
from .parallel.pool import work_together
from .parallel.shards import TOTALS_STRIDE
from .parallel.team import barrier
from .scan import is_finite
from .train import BROKEN, train

TAKEN, REFUSED, UNDONE = range(3)
AHEAD = 8  # entries

plugin(train)  # called where it lies, so that it is not compiled a second time


@record
class Lone(Record):
    workers: Annotated[Any, Worker]
    count: int  # of them
    # The batch, which is in the job's buffers but for its labels and CSR columns.
    labels: Ints
    columns: Ints
    inputs: int
    checked: bool  # by Python
    low: float  # the range of a real target
    high: float
    # The state: in each slot, the values `start:stop`, and the rows of `width` that the batch meets.
    state: Reals
    slots: int
    stride: int
    start: int
    stop: int
    width: int
    saved: Reals  # of the first slot
    saved_rows: Reals  # of all slots
    saved_applied: Ints  # null unless the backlog stays open
    owed: int  # the steps in that backlog
    faults: Atomic
    outcome: int
    loss: float
    hits: float


@inline
def _copy_indices(given: Pointer, count: int, limit: int, target: Pointer) -> bool:
    """Returns whether all are below the limit."""
    wrong = 0
    for i in range(count):
        target[i] = given[i]
        wrong += (given[i] < 0) | (given[i] >= limit)
    return wrong == 0


@inline
def _within(values: Pointer, count: int, low: float, high: float) -> bool:
    right = 0
    for i in range(count):
        right += (values[i] >= low) & (values[i] <= high) & math.isfinite(values[i])
    return right == count


@inline
def _accept(lone: Lone) -> bool:
    """Whether the batch is sound. Python words the error if it is not."""
    worker = lone.workers
    source, loss, rows = worker.job.source, worker.job.loss, worker.job.source.rows
    if is_set(lone.labels):
        sound = _copy_indices(lone.labels, rows, worker.layers[worker.depth].units, loss.labels)
    else:
        sound = lone.checked or loss.ask or _within(loss.targets, rows * loss.columns, lone.low, lone.high)
    if source.kind != CSR:
        return bool(sound) and (lone.checked != 0 or is_finite(source, 0, 0, rows * lone.inputs))
    csr, entries = source.csr, source.csr.stop[rows - 1]
    for row in range(rows):
        if csr.start[row] > csr.stop[row] or csr.start[0] != 0:
            return False
    columns_fit = _copy_indices(lone.columns, entries, lone.inputs, csr.index)
    return bool(sound) and columns_fit and _within(csr.value, entries, -math.inf, math.inf)


@inline
def _copy(state: Pointer, saved: Pointer, count: int, back: bool) -> None:
    source, target = (saved, state) if back else (state, saved)
    for i in range(0, count, lanes_of(state)):
        store(target + i, load(source + i))


@inline
def _parts(lone: Lone, rank: int, sharers: int) -> tuple[int, int, int, int]:
    """A thread's values of `start:stop`, and its entries of the batch."""
    source, lanes = lone.workers.job.source, lanes_of(lone.state)
    first, last = share((lone.stop - lone.start) // lanes, rank, sharers)
    top, bottom = share(source.csr.stop[source.rows - 1] if lone.width else 0, rank, sharers)
    return first * lanes, last * lanes, top, bottom


@kernel
def _transfer(lone: Lone, rank: int, sharers: int, back: bool) -> None:
    """Save what the step may change, or put it back."""
    (first, last, top, bottom), width = _parts(lone, rank, sharers), lone.width
    _copy(lone.state + (lone.start + first), lone.saved + first, last - first, back)
    applied = lone.workers.input.backlog.applied
    for entry in range(top, bottom):
        column, upcoming = lone.columns[entry], lone.columns[min(entry + AHEAD, bottom - 1)]
        for slot in range(lone.slots):
            rows = lone.state + slot * lone.stride
            for value in range(0, width, lanes_of(rows)):
                prefetch(rows + (upcoming * width + value))
            _copy(rows + column * width, lone.saved_rows + (entry * lone.slots + slot) * width, width, back)
        if is_set(lone.saved_applied) and back:
            applied[column] = lone.saved_applied[entry]
        elif is_set(lone.saved_applied):
            lone.saved_applied[entry] = applied[column]


@inline
def _probe(values: Pointer, count: int) -> float:
    """Zero, unless one of the values is not finite."""
    lanes, even, odd = lanes_of(values), zero(values), zero(values)
    for i in range(0, count, 2 * lanes):
        even = fma(load(values + i), 0.0, even)
        odd = fma(load(values + min(i + lanes, count - lanes)), 0.0, odd)
    return float(sum_of(even + odd))


@inline
def _wait_for_all(lone: Lone, rank: int) -> None:
    member = lone.workers[rank].member
    member.arrivals = 0
    barrier(member)


@kernel
def _transfer_part(lone: Lone, rank: int) -> None:
    _transfer(lone, rank, lone.workers.job.team.size, lone.outcome == UNDONE)
    _wait_for_all(lone, rank)


@kernel
def _scan_part(lone: Lone, rank: int) -> None:
    (first, last, top, bottom), total = _parts(lone, rank, lone.workers.job.team.size), 0.0
    for slot in range(0, lone.slots, 2):  # a first moment that is not finite shows in its parameter
        state = lone.state + slot * lone.stride
        total += _probe(state + (lone.start + first), last - first)
        for entry in range(top, bottom):
            total += _probe(state + lone.columns[entry] * lone.width, lone.width)
    if total != 0.0:
        atomic_add(lone.faults, 1)
    _wait_for_all(lone, rank)


def lone_step(lone: Lone, threads: int, budget: int) -> None:
    """Like `train`, for a job of one step. It leaves the `outcome`, and the step's loss and hits."""
    job = lone.workers.job
    job.steps.next, lone.outcome = 1, REFUSED
    if not _accept(lone):
        return
    transfer = address_of(_transfer_part, lone, 0)
    work_together(job.team, threads, transfer, address(lone))
    for rank in range(lone.count):
        lone.workers[rank].input.backlog.steps = lone.owed
    job.steps.next, lone.loss, lone.hits = 0, 0.0, 0.0
    train(lone.workers, threads, budget)
    for shard in range(max(job.shards.count, 1)):
        totals = job.totals + shard * TOTALS_STRIDE
        lone.loss += totals[0]
        lone.hits += totals[1]
        totals[0] = totals[1] = 0.0
    if job.steps.next == BROKEN:
        return
    work_together(job.team, threads, address_of(_scan_part, lone, 0), address(lone))
    if lone.faults[0] or job.loss.fault or not math.isfinite(lone.loss):
        lone.outcome = UNDONE
        work_together(job.team, 1, transfer, address(lone))
    else:
        lone.outcome = TAKEN
        lone.owed += is_set(lone.saved_applied)
        job.steps.before += 1
