"""Running a fit's jobs in threads, with one progress bar."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from ..training.history import progress_bar

Result = TypeVar("Result")
_BLAS = ThreadpoolController()


class Crew:
    """Ctrl-C, or an error in one job, stops them all."""

    def __init__(self, threads: int, bar: Any) -> None:
        self.threads, self.bar = threads, bar
        self.stopped, self.lock = threading.Event(), threading.Lock()

    def advance(self, work: float, share: float = 1.0) -> None:
        if self.stopped.is_set():
            raise CancelledError
        if self.bar is not None:
            with self.lock:
                self.bar.update(min(work * share, self.bar.total - self.bar.n))

    def expect(self, work: float) -> None:
        """Revise the work that is left."""
        if self.bar is not None:
            self.bar.total = self.bar.n + work

    def run(
        self, jobs: Sequence[Callable[..., Result]], works: Sequence[float] | None = None
    ) -> list[Result]:
        """Each job is given a function to call with each further share of its work. The longest go first."""
        works = works or [0.0] * len(jobs)
        calls = [partial(job, partial(self.advance, work)) for job, work in zip(jobs, works, strict=True)]
        if self.threads == 1:
            return [call() for call in calls]
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                futures = {
                    i: pool.submit(calls[i]) for i in sorted(range(len(jobs)), key=lambda i: -works[i])
                }
                return [futures[i].result() for i in range(len(jobs))]
            except BaseException:
                self.stopped.set()
                raise


@contextlib.contextmanager
def at_work(threads: int | None, progress: bool | None) -> Iterator[Crew]:
    """BLAS has one thread meanwhile, as its sums would depend on how many it had."""
    from ..engine.threads import allowed  # imports Numba

    layout = "training: {percentage:3.0f}%|{bar}| {elapsed}, about {remaining} left"
    bar = progress_bar(progress, total=1.0, bar_format=layout, smoothing=0)
    crew = Crew(allowed(threads, seconds=1), bar)
    with contextlib.nullcontext() if bar is None else bar, _BLAS.limit(limits=1, user_api="blas"):
        yield crew
        crew.advance(float("inf"))
