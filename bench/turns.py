"""Engines in processes of their own, taking turns."""

import gc
import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing import get_context
from typing import Any, Self
from unittest.mock import patch

from bench.engines import ENGINES
from bench.workloads import Workload

THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
OUT_OF_REACH = 1.5  # a peer this many times slower than the fastest peer gets no further turn


@dataclass(frozen=True)
class Timing:
    case: str  # the workload's repr, so that a saved time never stands for a changed workload
    engine: str
    threads: int
    seconds: float  # an epoch, or a call
    outcome: float


class Worker:
    """A process held to a thread count, and stopped between calls so that its idle threads cannot spin."""

    def __init__(self, threads: int) -> None:
        self.pool = ProcessPoolExecutor(1, get_context("spawn"))
        with patch.dict(os.environ, dict.fromkeys(THREAD_VARIABLES, str(threads))):
            self.pid = self.pool.submit(_settle, threads).result()

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        os.kill(self.pid, signal.SIGCONT)
        result = self.pool.submit(function, *args).result()
        os.kill(self.pid, signal.SIGSTOP)
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *details: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(self.pid, signal.SIGKILL if error else signal.SIGCONT)
        self.pool.shutdown()


def _settle(threads: int) -> int:
    os.setpgid(0, 0)  # if the parent is killed, the system hangs up on a stopped, orphaned group
    if hasattr(os, "sched_setaffinity"):  # JAX takes its thread count from nothing else
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-threads:])
    return os.getpid()


def take_turn(engine: str, case: Workload, threads: int) -> Timing:
    adapter = import_module(f"bench.engines.{ENGINES[engine].adapter}")
    turn = getattr(adapter, case.job)(case, threads)
    gc.freeze()  # no turn pays for a collection over what the imports left
    start = time.perf_counter()
    outcome = turn()
    seconds = time.perf_counter() - start
    gc.unfreeze()
    return Timing(repr(case), engine, threads, seconds / case.repeats, float(outcome))


def warm_up(engine: str, case: Workload, threads: int) -> Timing:
    """One epoch; a tenth of one, twice, where nothing is compiled for the shapes."""
    if case.job not in ("train", "estimator_fit"):
        return take_turn(engine, case, threads)
    case = replace(case, repeats=1)
    if not ENGINES[engine].compiles:
        case = replace(case, rows=case.batch * max(1, case.rows // case.batch // 10))
        take_turn(engine, case, threads)
    return take_turn(engine, case, threads)


def race(
    entries: Iterable[tuple[Workload, list[str]]],
    thread_counts: list[int],
    rounds: int,
    baselines: tuple[str, ...] = (),
) -> Iterator[list[Timing]]:
    """For each workload, the best turn of each of its engines at each thread count.

    A baseline is known to be slow: it runs only at the thread count that won its warm-up.
    """
    with ExitStack() as stack:
        workers: dict[tuple[str, int], Worker] = {}

        def run(action: Callable[..., Timing], engine: str, case: Workload, threads: int) -> Timing:
            if (engine, threads) not in workers:
                workers[engine, threads] = stack.enter_context(Worker(threads))
            return workers[engine, threads](action, engine, case, threads)

        for case, engines in entries:
            field = []
            for engine in engines:
                warm = [run(warm_up, engine, case, threads) for threads in thread_counts]
                field += [fastest(warm)] if engine in baselines else warm
            best: dict[tuple[str, int], Timing] = {}
            for _ in range(rounds):
                for entrant in field:
                    key = entrant.engine, entrant.threads
                    timing = run(take_turn, entrant.engine, case, entrant.threads)
                    best[key] = fastest([timing, best.get(key, timing)])
                lead = min((t.seconds for t in best.values() if ENGINES[t.engine].role == "peer"), default=0)
                field = [
                    t
                    for t in best.values()
                    if ENGINES[t.engine].role == "ours" or t.seconds < OUT_OF_REACH * lead
                ]
            yield list(best.values())


def fastest(timings: Iterable[Timing]) -> Timing:
    return min(timings, key=lambda timing: timing.seconds)


def core_peak() -> float:
    from bench.peak import fma_peak

    return fma_peak()
