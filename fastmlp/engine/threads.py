"""Threads that help and never hurt: how many there may be, and how many are fastest just now."""

import _thread
import functools
import math
import os

from .pool import POOL

THREAD_SECONDS = 150e-6  # the least work that repays waking a helper
SHORT, LONG = 0.001, 0.05  # a trial and a full turn, in seconds; Python sees Ctrl-C between turns
TRIAL_SHARE = 0.04  # of the time may be lost to trying a worse number of threads
TOGGLE_PAUSE, TOGGLE_GAIN = 0.15, 0.97  # seconds between trials at first, and the share of the time that wins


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


def reserved(requested: int | None, seconds: float) -> int:
    """`allowed`, with the helpers started."""
    count = allowed(requested, seconds)
    POOL.reserve(count)
    return count


def make_room(missing: int, requested: int | None) -> None:
    """Other callers had the helpers: start more, while there are cores for them."""
    POOL.reserve(min(POOL.size + 1 + missing, max(allowed(None, 1), requested or 1)))


class Governor:
    """Picks the number of threads that is fastest right now. Results do not depend on the choice.

    A team waits for its slowest member at every layer, so beside a busy process fewer threads can be
    faster. The governor runs the best count that it knows, and gives a neighbouring count a short trial
    when there is cause and the time lost in its last trial has been earned back.
    """

    def __init__(self, most: int, guess: float, from_one: bool = False) -> None:
        """`guess`: roughly, the seconds that a row takes."""
        self.counts = [most >> shift for shift in range(most.bit_length())]
        self.cost: dict[int, float] = {}  # seconds a row, as last seen
        self.lowest: dict[int, float] = {}
        self.wait = dict.fromkeys(self.counts, 5 * SHORT)  # seconds of work before the next trial
        self.current, self.turn, self.guess, self.warm = 1 if from_one else most, SHORT, guess, False

    def choose(self) -> tuple[int, float]:
        """The number of threads for the next turn, and of rows."""
        if len(self.counts) == 1:
            return 1, (LONG if self.warm else LONG / 8) / self.guess
        best = choice = min(self.cost, key=self.cost.__getitem__, default=self.current)
        place = self.counts.index(best)
        for rival in self.counts[max(place - 1, 0) : place + 2] if self.cost else ():
            cause = rival > best or rival not in self.cost or self.cost[best] > 1.25 * self.lowest[best]
            if rival != best and cause and self.wait[rival] <= 0:
                choice = rival
        self.turn = min(3 * self.turn, LONG) if choice == self.current and self.cost else SHORT
        self.current = choice
        return choice, self.turn / self.cost.get(best, self.guess)

    def report(self, threads: int, rows: int, seconds: float, held_up: bool) -> None:
        """A turn's rows and length, and whether its leader had to wait long and often."""
        warm, self.warm, self.guess = self.warm, True, seconds / rows
        if len(self.counts) == 1:
            return
        if not warm:  # the first turn pays for page faults
            self.wait = dict.fromkeys(self.counts, (1 if held_up else 10) * max(SHORT, seconds / 2))
            return
        for count in self.counts:
            self.wait[count] -= seconds
        # A short turn is not charged for waking its helpers, as a long one barely is.
        waking = SHORT / 10 if threads > 1 and seconds > SHORT / 2 else 0
        self.lowest[threads] = min(self.lowest.get(threads, math.inf), seconds / rows)
        self.cost[threads] = (seconds - waking) / rows  # second, since Ctrl-C may come between the two
        lost = seconds - rows * min(self.cost.values())
        self.wait[threads] = max(5 * SHORT, min(lost / TRIAL_SHARE, 2.0))


class Toggle:
    """Keeps the faster of two ways that give the same bits, by trying the other for a turn now and then."""

    def __init__(self) -> None:
        self.on, self.wait, self.pause = True, TOGGLE_PAUSE, TOGGLE_PAUSE
        self.last: tuple[int, float] | None = None  # the threads of the last turn, and its seconds a row

    def is_due(self, threads: int) -> bool:
        return self.wait <= 0 and self.last is not None and self.last[0] == threads

    def report(self, trial: bool, threads: int, rows: int, seconds: float) -> None:
        if not trial or self.last is None:
            self.wait, self.last = self.wait - seconds, (threads, seconds / rows)
            return
        won = seconds / rows < TOGGLE_GAIN * self.last[1]
        self.on, self.last = self.on != won, None
        self.wait = self.pause = TOGGLE_PAUSE if won else min(3 * self.pause, 2.0)  # noise is soon put right
