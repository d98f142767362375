"""How the threads of a call wait for one another."""

from ..compiler.jit import inline, kernel
from ..compiler.memory import address
from ..compiler.system import atomic_add, atomic_load, atomic_store, pause, yield_core
from ..compiler.vector import Pointer
from ..layout import POSTED, Member, Team, Worker

SPINS = 1000  # after which a waiting thread offers its core to others


@inline
def is_aborted(team: Team) -> bool:
    return bool(atomic_load(team.aborted) != 0)


@inline
def _abort_if_incomplete(team: Team) -> None:
    """A team gives up on a helper that has died and, if it is in a hurry, on one that has not begun."""
    for index in range(team.pool.size):
        seat = team.pool.seats[index]
        late = team.hurried != 0 and atomic_load(seat.state) == POSTED
        if (late or atomic_load(seat.gone)) and atomic_load(seat.owner) == address(team):
            atomic_store(team.aborted, 1)


@kernel
def wait_for(member: Member, counter: Pointer, value: int) -> None:
    """Spin, then yield, until the counter reaches `value` or the team is aborted."""
    for _ in range(SPINS):
        if atomic_load(counter) >= value:
            return
        pause()
    member.stalls += 1
    _abort_if_incomplete(member.team)
    while atomic_load(counter) < value and not is_aborted(member.team):
        yield_core()
        _abort_if_incomplete(member.team)


@kernel
def barrier(member: Member) -> None:
    team = member.team
    if team.size > 1 and not is_aborted(team):
        member.arrivals += team.size
        atomic_add(team.arrived, 1)
        wait_for(member, team.arrived, member.arrivals)


@inline
def meet(worker: Worker) -> None:
    """Wait for the threads that share the batch, if there are any."""
    if worker.batch.sharers > 1:
        barrier(worker.member)


@inline
def claim(team: Team, count: int, total: int) -> tuple[int, int]:
    """The next `count` of `total` items that no thread has taken; at the end, fewer or none."""
    start = min(atomic_add(team.claimed, count), total)
    return start, min(start + count, total)
