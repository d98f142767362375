"""Whether helpers should join a short prediction. Results do not depend on it."""

import math
from time import perf_counter

from . import threads
from .pool import LINGER_SECONDS, POOL

TIMED_CALLS = 4  # on one thread, before any is shared
ALLOWANCE = 1e-3  # the seconds that sharing may lose before it is given up
PROFIT = 0.02  # and that it must have won, for that loss to count as an accident
FIRST_REST, LONGEST_REST = 0.005, 2.0


class Pacer:
    """Keeps the account of calls of about one size: what sharing has won or lost against one thread.

    Only calls that come in a run are shared, since a lone one would be over before a helper woke. When
    sharing loses, as it does beside a busy process or other callers, it rests, for longer each time.
    """

    def __init__(self, requested: int | None, useful: int) -> None:
        """`useful`: the most threads that such a call can keep busy."""
        self.requested, self.useful, self.threads = requested, useful, 1
        self.alone = math.inf  # a low estimate of the seconds for a unit of work on one thread
        self.untimed, self.resume, self.rest = TIMED_CALLS, 0.0, FIRST_REST / 4
        self.balance = self.peak = 0.0

    def begin(self) -> tuple[int, float]:
        """The threads for a call, and the time; or 0 in its place, if the call is not to be timed."""
        now = perf_counter()
        if not self.resume <= now <= POOL.in_run_until:
            return 1, 0.0
        if self.threads == 1 and not self.untimed:
            self.threads = min(threads.allowed(self.requested, 1.0), self.useful)
            if self.threads == 1:
                self.resume = now + LONGEST_REST
            now = 0.0  # this call may have to make the helpers' buffers
        if self.threads - 1 > POOL.size:
            POOL.reserve(self.threads)
        return self.threads, now

    def end(self, count: int, began: float, work: int) -> None:
        now = perf_counter()
        POOL.in_run_until, seconds = now + LINGER_SECONDS, now - began
        if not began:
            return
        if count == 1:
            self.alone = min(seconds / work, 1.1 * self.alone)
            self.untimed = max(self.untimed - 1, 0)
            return
        self.balance += self.alone * work - seconds
        if self.balance > self.peak:
            self.peak = self.balance
        elif self.peak - self.balance > ALLOWANCE:
            self.rest = FIRST_REST if self.peak > PROFIT else min(4 * self.rest, LONGEST_REST)
            self.threads, self.untimed, self.resume = 1, TIMED_CALLS, now + self.rest
            self.balance = self.peak = 0.0
