"""Sharing work among threads, and waiting for one another."""

from .jit import inline, kernel
from .layout import Worker
from .system import atomic_add, atomic_load, pause, yield_core
from .vector import Pointer

# Counters in `Job.team`, a cache line apart.
ARRIVED, GATE, LAST_STEP, COUNTERS = 0, 16, 32, 48
OPEN, CANCELLED = 1, 2  # states of the gate, which holds the helpers until the leader is in the kernel
SPINS = 1000


@inline
def share(count: int, rank: int, sharers: int) -> tuple[int, int]:
    """The range that one of `sharers` takes of `count` items. Rank 0 takes the larger part."""
    if sharers == 1:
        return 0, count
    return (count * rank + sharers - 1) // sharers, (count * (rank + 1) + sharers - 1) // sharers


@kernel
def wait_for(counter: Pointer, value: int) -> int:
    """Spin, then yield, until the counter reaches `value`. Returns the counter."""
    spins = 0
    while atomic_load(counter) < value:
        spins += 1
        if spins < SPINS:
            pause()
        else:
            yield_core()
    return int(atomic_load(counter))


@kernel
def barrier(worker: Worker, threads: int) -> None:
    """Wait for the other threads, if `threads` says that there are any."""
    if threads > 1:
        worker.arrivals += threads
        atomic_add(worker.job.team + ARRIVED, 1)
        wait_for(worker.job.team + ARRIVED, worker.arrivals)
