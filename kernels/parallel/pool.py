"""The process's helpers. Each waits at its seat, in compiled code, for a team to hand it a task.

An idle helper spins for `pool.patience`, since calls come in runs, and then sleeps on a lock. Any number
of callers can hire at once; each gets the helpers that are free.
"""

from ..compiler.jit import call_at, inline, kernel
from ..compiler.memory import address
from ..compiler.system import (
    acquire,
    atomic_load,
    atomic_store,
    compare_and_swap,
    current_core,
    flush_denormals,
    keep_off,
    pause,
    release,
    restore_float_mode,
    yield_core,
)
from ..layout import IDLE, POSTED, WORKING, Pool, Seat, Team
from .team import SPINS

LEAVE = 0  # the task that ends a helper


@inline
def _sleep(seat: Seat) -> None:
    """Whoever turns `asleep` back to 0 decides: if it is a leader, that leader rings the alarm."""
    atomic_store(seat.ready, 0)
    compare_and_swap(seat.asleep, 0, 1)
    if atomic_load(seat.state) != POSTED or not compare_and_swap(seat.asleep, 1, 0):
        acquire(seat.alarm)
    atomic_store(seat.ready, 1)


def serve(pool: Pool, index: int) -> None:
    """Entry: a helper's life."""
    seat, spins = pool.seats[index], 0
    flush_denormals()
    atomic_store(seat.ready, 1)
    while True:
        if atomic_load(seat.state) == POSTED and compare_and_swap(seat.state, POSTED, WORKING):
            if seat.task == LEAVE:
                return
            call_at(seat.task, seat.argument, seat.rank)
            atomic_store(seat.state, IDLE)
            spins = 0
        elif spins < pool.patience:
            pause()
            spins += atomic_load(seat.owner) == 0  # its wait begins when its team's call ends
        else:
            _sleep(seat)
            spins = 0


def spin(pool: Pool, spins: int) -> None:
    """Entry: wait as an idle helper does, so that Python can time it."""
    for _ in range(spins):
        atomic_load(pool.seats.state)
        pause()


@kernel
def _post(seat: Seat, task: int, argument: int) -> None:
    """Linux may wake a helper on its leader's core, and leave both there while another core is idle."""
    core = current_core()
    if core != seat.shunned and seat.thread:
        seat.shunned = core
        keep_off(seat.thread, core)
    seat.task, seat.argument = task, argument
    compare_and_swap(seat.state, IDLE, POSTED)
    if atomic_load(seat.asleep) and compare_and_swap(seat.asleep, 1, 0):
        release(seat.alarm)


@inline
def _dismiss(seat: Seat) -> None:
    """Take back a task that the helper has not begun, or wait for its end."""
    spins = 0
    if not compare_and_swap(seat.state, POSTED, IDLE):
        while atomic_load(seat.state) != IDLE and not atomic_load(seat.gone):
            spins += 1
            pause() if spins < SPINS else yield_core()
    atomic_store(seat.owner, 0)


@kernel
def work_together(team: Team, threads: int, task: int, argument: int) -> None:
    """Run `task(argument, rank)` here, as rank 0, and on as many free helpers as make up `threads`.

    A helper that has not begun when rank 0 is done never does, so a task that claims its work as it goes
    waits for nobody who is late.
    """
    pool, seats, team.size = team.pool, 0, 1
    team.sleepers = team.aborted[0] = team.arrived[0] = team.claimed[0] = 0
    while team.size < threads and seats < pool.size:
        seat = pool.seats[seats]
        if not atomic_load(seat.gone) and compare_and_swap(seat.owner, 0, address(team)):
            seat.rank = team.size
            team.size += 1
            team.sleepers += 1 - atomic_load(seat.ready)
        seats += 1
    for index in range(seats):
        if atomic_load(pool.seats[index].owner) == address(team):
            _post(pool.seats[index], task, argument)
    mode = flush_denormals()
    call_at(task, argument, 0)
    restore_float_mode(mode)
    for index in range(seats):
        if atomic_load(pool.seats[index].owner) == address(team):
            _dismiss(pool.seats[index])


def offer(pool: Pool, index: int) -> None:
    """Entry: let teams hire a seat. On Arm, they could see a store from Python ahead of earlier ones."""
    atomic_store(pool.seats[index].gone, 0)


def retire(pool: Pool, index: int) -> bool:
    """Entry: tell a helper to leave, unless a team has it. Returns whether it was told."""
    free: bool = compare_and_swap(pool.seats[index].owner, 0, address(pool))
    if free:
        _post(pool.seats[index], LEAVE, 0)
    return free
