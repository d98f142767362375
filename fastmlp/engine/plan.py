"""A job for the training kernel: its workspace, and the team that runs it."""

import _thread
import ctypes
from collections.abc import Iterator
from functools import partial

import numpy as np

from ..backend import Totals
from ..kernels import layout, team
from ..kernels.entries import compiled
from ..kernels.train import TOTALS_STRIDE
from . import threads
from .buffers import address
from .parameters import Parameters
from .strategy import Strategy
from .workspace import Workspace


class Plan:
    """Reused for as long as its `strategy` fits the work."""

    def __init__(self, parameters: Parameters, strategy: Strategy) -> None:
        self.strategy = strategy
        needs, shards, most_threads, fine = strategy
        self.space = space = Workspace(parameters, needs)
        self.kernel, self.governor = compiled("train", space.dtype), threads.Governor(most_threads, fine)
        self.job = job = layout.Job(
            shards=shards, block_rows=needs.rows, window=needs.window, shard_size=parameters.stride
        )
        if shards and needs.backward:
            job.shard_stride = parameters.distance_to(space.array(shards * parameters.stride))
        self.sums = space.array(max(shards, 1) * TOTALS_STRIDE + parameters.blocks[-1], np.float64)
        self.totals = self.sums[: -parameters.blocks[-1]].reshape(-1, TOTALS_STRIDE)[:, :2]
        self.penalties, self.team = self.sums[-parameters.blocks[-1] :], space.array(team.COUNTERS, np.int64)
        job.totals, job.penalties, job.team = address(self.sums), address(self.penalties), address(self.team)
        loss_parameter = space.array(parameters.panels[-1] * space.lanes)
        loss_parameter[: parameters.spec.outputs] = parameters.spec.loss.parameter
        job.loss.parameter, job.loss.smoothing = address(loss_parameter), parameters.spec.loss.label_smoothing
        self.workers = [
            layout.Worker(job=ctypes.addressof(job), thread=thread) for thread in range(most_threads)
        ]
        for worker in self.workers:
            space.equip(worker, space.batch() if shards or not worker.thread else self.workers[0].batch)
        self.inputs: object = None  # keeps alive the arrays that the job points to

    def _work(self, thread: int, count: int) -> None:
        self.kernel(ctypes.addressof(self.workers[thread]), count)

    def _turn(self, count: int, deadline: int) -> int:
        first, helpers = self.job.next_step, list[_thread.LockType]()
        self.job.deadline = deadline
        self.team.fill(0)
        try:
            if threads.start((partial(self._work, thread, count) for thread in range(1, count)), helpers):
                self._work(0, count)
            else:
                self.governor = threads.Governor(1)
        finally:
            if not self.team[team.GATE]:
                self.team[team.GATE] = team.CANCELLED
            for done in helpers:
                done.acquire()
        return self.job.next_step - first

    def run(self) -> Iterator[Totals]:
        """Run the job in turns, yielding the totals so far after each."""
        job = self.job
        job.next_step = 0
        (self.sums if job.penalty else self.totals).fill(0)
        while job.next_step < job.steps:
            threads.timed_turn(self.governor, self._turn)
            if job.next_step:
                loss, hits = (self.totals.sum(axis=0) if job.shards > 1 else self.totals[0]).tolist()
                rows = job.source.rows if job.next_step == job.steps else job.next_step * job.batch_size
                penalty = float(self.penalties.sum()) if job.penalty else 0.0
                yield Totals(rows, loss + penalty, hits, penalty)
        self.inputs = None
