"""Threads that help and never hurt: how many there may be, starting them, and timing them.

Helpers live for one compiled call, so there is no pool to inherit over `fork` or to leave behind.
"""

import _thread
import collections
import contextlib
import ctypes
import functools
import math
import os
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

Result = TypeVar("Result")

THREAD_SECONDS = 150e-6  # the least work that repays starting a thread
SHORT, LONG = 0.001, 0.05  # a trial and a full turn, in seconds; Python sees Ctrl-C between turns
TRIAL_SHARE = 0.04  # of the time may be lost to trying a worse number of threads


@functools.lru_cache(maxsize=1)
def _cores(affinity: int) -> int:
    import joblib

    return int(joblib.cpu_count())  # honours affinity and cgroup quotas


def allowed(requested: int | None, seconds: float) -> int:
    """The most threads for work that would take one thread about `seconds`."""
    useful = int(seconds / THREAD_SECONDS)
    # gevent and eventlet swap threads for greenlets, which would wait at a barrier for ever.
    if useful < 2 or _thread.start_new_thread.__module__.startswith(("gevent", "eventlet")):
        return 1
    if requested is None:
        requested = _cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)
        setting = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        if setting.isdecimal() and int(setting):
            requested = min(requested, int(setting))
    return min(requested, useful)


if sys.platform == "linux":
    _libc = ctypes.PyDLL(None)  # keeps the GIL, which the new thread would otherwise take

    def _move_away(thread: int) -> None:
        """Linux queues a new thread behind its parent, and takes milliseconds to move it to a free core."""
        cores = sum(1 << core for core in os.sched_getaffinity(0) - {_libc.sched_getcpu()})
        size = (cores.bit_length() + 63) // 64 * 8
        _libc.pthread_setaffinity_np(
            ctypes.c_ulong(thread), ctypes.c_size_t(size), cores.to_bytes(size, "little")
        )
else:

    def _move_away(thread: int) -> None:
        pass


def _help(task: Callable[[], object], placed: _thread.LockType, done: _thread.LockType) -> None:
    try:
        task()
    finally:
        placed.acquire()  # the thread must not end while its parent is still moving it
        done.release()


def start(tasks: Iterable[Callable[[], object]], started: list[_thread.LockType]) -> bool:
    """Start a thread a task, adding to `started` a lock that frees when it ends. False if refused."""
    for task in tasks:
        placed, done = _thread.allocate_lock(), _thread.allocate_lock()
        done.acquire()
        with placed:
            try:
                thread = _thread.start_new_thread(_help, (task, placed, done))  # Thread.start would wait
            except RuntimeError:
                return False
            started.append(done)
            _move_away(thread)
    return True


def map_in_turns(tasks: Sequence[Callable[[], Result]], count: int) -> list[Result]:
    """The results of the tasks, which `count` threads take one at a time."""
    waiting, results, helpers = collections.deque(enumerate(tasks)), {}, list[_thread.LockType]()

    def work() -> None:
        with contextlib.suppress(IndexError):
            while True:
                position, task = waiting.popleft()
                results[position] = task()

    try:
        start([work] * (count - 1), helpers)
        work()
    finally:
        waiting.clear()
        for done in helpers:
            done.acquire()
    return [results[position] for position in range(len(tasks))]


class Governor:
    """Picks the number of threads that is fastest right now. Results do not depend on the choice.

    A team waits for its slowest member at every layer, so beside a busy process fewer threads can be
    faster. The governor runs the best count that it knows, and gives a neighbouring count a short trial
    when there is cause and the time lost in its last trial has been earned back.
    """

    def __init__(self, most: int, from_one: bool = False) -> None:
        self.counts = [most >> shift for shift in range(most.bit_length())]
        self.cost: dict[int, float] = {}  # seconds a step, as last seen
        self.lowest: dict[int, float] = {}
        self.wait = dict.fromkeys(self.counts, 5 * SHORT)  # seconds of work before the next trial
        self.current, self.turn, self.warm = 1 if from_one else most, SHORT, False

    def choose(self) -> tuple[int, float]:
        """The number of threads for the next turn, and its length."""
        if len(self.counts) == 1:
            return 1, LONG
        best = choice = min(self.cost, key=self.cost.__getitem__, default=self.current)
        place = self.counts.index(best)
        for rival in self.counts[max(place - 1, 0) : place + 2] if self.cost else ():
            cause = rival > best or rival not in self.cost or self.cost[best] > 1.25 * self.lowest[best]
            if rival != best and cause and self.wait[rival] <= 0:
                choice = rival
        self.turn = min(3 * self.turn, LONG) if choice == self.current and self.cost else SHORT
        self.current = choice
        return choice, self.turn

    def report(self, threads: int, steps: int, seconds: float, busy: float) -> None:
        """A turn's steps, its length, and the processor time that its threads were given."""
        if not self.warm:  # the first turn pays for page faults
            self.warm = True
            starved = busy < 0.75 * threads * seconds
            self.wait = dict.fromkeys(self.counts, (1 if starved else 10) * max(SHORT, seconds / 2))
            return
        for count in self.counts:
            self.wait[count] -= seconds
        # A short turn that had more to do is not charged for starting its threads, as a long one barely is.
        starting = SHORT / 4 if threads > 1 and seconds >= self.turn else 0
        self.cost[threads] = (seconds - starting) / steps
        self.lowest[threads] = min(self.lowest.get(threads, math.inf), seconds / steps)
        lost = seconds - steps * min(self.cost.values())
        self.wait[threads] = max(5 * SHORT, min(lost / TRIAL_SHARE, 2.0))


def timed_turn(governor: Governor, run: Callable[[int, int], int]) -> None:
    """One turn of `run(threads, deadline)`, which returns the number of steps that it took."""
    threads, seconds = governor.choose()
    began, used = time.perf_counter(), time.process_time()
    steps = run(threads, time.time_ns() + int(seconds * 1e9))
    if steps:
        governor.report(threads, steps, time.perf_counter() - began, time.process_time() - used)
