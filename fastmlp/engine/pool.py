"""Starting and ending the process's helper threads. `kernels.parallel.pool` is what they do."""

import _thread
import atexit
import ctypes
import os
import time
from collections.abc import Callable

from ..kernels import layout
from ..kernels.compiler.interrupts import uninterrupted
from ..kernels.entries import compiled
from ..kernels.parallel.pool import offer, retire, serve, spin

MOST_HELPERS = 255
LINGER_SECONDS = 100e-6  # for which an idle helper spins before it sleeps
START_SECONDS = 0.01
TRIAL_SPINS = 2000

_new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
_acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
    ("PyThread_acquire_lock", ctypes.pythonapi)
)


class _Pool:
    def __init__(self) -> None:
        self.seats = (layout.Seat * MOST_HELPERS)()
        self.record = layout.Pool(ctypes.addressof(self.seats))
        self.address, self.size = ctypes.addressof(self.record), 0
        # A call that begins by then follows the last too closely for helpers to sleep.
        self.in_run_until = 0.0
        self.forget()

    def forget(self) -> None:
        """Start with no helpers, as a forked child must."""
        for seat in self.seats:
            seat.gone[0] = 1
            seat.alarm = 0  # one that a thread was sleeping on may be left in any state
        self.record.size = self.size = self.record.callers[0] = 0
        self.lock, self.living = _thread.allocate_lock(), dict[int, _thread.LockType]()

    def team(self) -> layout.Team:
        return layout.Team(pool=self.address)

    def reserve(self, threads: int) -> None:
        """Have helpers for a team of this size, as far as the system allows."""
        if threads - 1 <= self.size:
            return
        life, self.offer, self.tell_to_leave = compiled(serve), compiled(offer), compiled(retire)
        self.record.patience = self.record.patience or int(LINGER_SECONDS / self._spin_seconds())
        with self.lock, uninterrupted():  # a helper that started unrecorded would get a second at its seat
            for index in range(min(threads - 1, MOST_HELPERS)):
                if index not in self.living and not self._start(index, life):
                    break
            self.size = len(self.living)

    def _spin_seconds(self) -> float:
        """A spin takes from 10 to 140 cycles, by the CPU."""
        kernel, seconds = compiled(spin), []
        for _ in range(3):
            began = time.perf_counter()
            kernel(self.address, TRIAL_SPINS)
            seconds.append(time.perf_counter() - began)
        return max(min(seconds) / TRIAL_SPINS, 1e-9)

    def _start(self, index: int, life: Callable[[int, int], None]) -> bool:
        seat, begun, ended = self.seats[index], _thread.allocate_lock(), _thread.allocate_lock()
        seat.alarm = seat.alarm or _new_lock()
        _acquire(seat.alarm, 0)
        seat.thread, seat.shunned, seat.ready[0] = 0, -1, 0
        seat.state[0] = seat.asleep[0] = seat.owner[0] = 0
        self.offer(self.address, index)
        self.record.size = max(self.record.size, index + 1)
        begun.acquire()
        ended.acquire()

        def live() -> None:
            try:
                seat.thread = _thread.get_native_id()
                begun.release()
                life(self.address, index)
            finally:
                seat.gone[0] = 1  # whoever waits for it gives up
                ended.release()

        try:
            _thread.start_new_thread(live, ())
        except RuntimeError:
            seat.gone[0] = 1
            return False
        self.living[index] = ended
        begun.acquire(timeout=START_SECONDS)  # its first task can then steer it to a core of its own
        return True

    def close(self) -> None:
        """End the helpers that no team has. They start again when they are needed."""
        with self.lock:
            for index, ended in list(self.living.items()):
                if self.tell_to_leave(self.address, index):
                    ended.acquire()
                    del self.living[index]
            self.size = len(self.living)


POOL = _Pool()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(POOL))  # a helper of a daemon thread may outlast this module
atexit.register(POOL.close)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=POOL.close, after_in_child=POOL.forget)
