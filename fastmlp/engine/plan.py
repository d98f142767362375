"""A job for the training kernel: its workspace, and the turns in which it runs."""

import ctypes
import time
from collections.abc import Iterator

import numpy as np

from ..backend import Totals, loss_failure
from ..data.rows import Array
from ..kernels import layout
from ..kernels.entries import compiled, plug_in
from ..kernels.ops.clipping import PIECE_LINES, clip_gradient
from ..kernels.parallel.shards import TOTALS_STRIDE
from ..kernels.train import BROKEN, train
from . import threads
from .buffers import address
from .parameters import Parameters
from .pool import POOL
from .strategy import Strategy, row_seconds
from .workspace import Workspace


class Plan:
    """Reused for as long as its `strategy` fits the work."""

    def __init__(self, parameters: Parameters, strategy: Strategy) -> None:
        self.strategy = strategy
        needs, shards, most_threads, fine, clips = strategy
        self.space = space = Workspace(parameters, needs)
        self.kernel = compiled(train, space.dtype)
        self.governor = threads.Governor(most_threads, 3 * row_seconds(parameters), fine)
        self.job = job = layout.Job(mode=needs.mode, team=POOL.team())
        self.steps, self.loss = job.steps, job.loss
        job.shards = layout.Shards(count=shards, block_rows=needs.rows, stride=parameters.stride)
        if clips or (shards and needs.backward):
            gradients = space.array(max(shards, 1) * parameters.stride)
            job.shards.destination = parameters.distance_to(gradients)
        if clips:
            plug_in(clip_gradient, space.dtype)
            lines = parameters.size // space.lanes
            squares = space.new(lines // PIECE_LINES + 1, np.float64)
            job.clip = layout.Clip(gradient=address(gradients), lines=lines, squares=squares)
        totals = space.array(max(shards, 1) * TOTALS_STRIDE, np.float64)
        self.totals = totals.reshape(-1, TOTALS_STRIDE)[:, :2]
        self.penalties = space.array(parameters.squares[-1], np.float64)
        job.totals, job.penalties = address(self.totals), address(self.penalties)
        loss_parameter = space.array(parameters.panels[-1] * space.lanes)
        loss_parameter[: parameters.spec.outputs] = parameters.spec.loss.parameter
        job.loss.parameter, job.loss.smoothing = address(loss_parameter), parameters.spec.loss.label_smoothing
        batches = [space.shared() for _ in range(most_threads)] if shards else [space.shared()] * most_threads
        workers = [space.worker(job, rank, shared) for rank, shared in enumerate(batches)]
        self.workers = (layout.Worker * most_threads)(*workers)
        self.address = ctypes.addressof(self.workers)
        # Whether masks pay for the zeros of ReLU and dropout differs by CPU more than a formula can tell.
        layers = ((layout.Layer * len(space.panels)).from_address(worker.layers) for worker in workers)
        self.maskable = [one for own in layers for one in own[1:] if one.has_zeros]
        self.masks = threads.Toggle()
        self.targets: Array | None = None
        self.inputs: list[object] = []  # keeps alive the arrays that the job points to

    def turn(self) -> None:
        """One compiled call."""
        steps, team = self.steps, self.job.team
        count, rows = self.governor.choose()
        POOL.reserve(count)
        if trial := bool(self.maskable) and self.masks.is_due(count):
            self._use_masks(not self.masks.on)
            rows /= 3
        first, began = steps.next, time.perf_counter()
        self.kernel(self.address, count, max(int(rows / steps.batch_size), 1))
        seconds, done = time.perf_counter() - began, steps.next - first
        if steps.next == BROKEN:
            steps.next = first
            raise RuntimeError("a helper thread died in the middle of a step, which is half taken")
        if team.size < count:
            threads.make_room(count - team.size, count)
        if done:
            held_up = self.workers[0].member.stalls > done + 1
            self.masks.report(trial, count, done * steps.batch_size, seconds)
            if not trial:
                self.governor.report(count, done * steps.batch_size, seconds, held_up)
        if trial:
            self._use_masks(self.masks.on)

    def _use_masks(self, on: bool) -> None:
        for layer in self.maskable:
            layer.has_zeros = on

    def require_no_fault(self) -> None:
        """Report a row on which the caller's loss function failed."""
        if self.loss.fault and self.targets is not None:
            raise loss_failure(
                self.targets[self.loss.fault - 1], "an index out of range, or an error of its own"
            )

    def run(self) -> Iterator[Totals]:
        """Run the job in turns, yielding the totals so far after each."""
        job, steps, penalised = self.job, self.steps, self.job.optimizer.penalty != 0
        steps.next = 0
        self.totals.fill(0)
        if penalised:
            self.penalties.fill(0)
        while steps.next < steps.count:
            self.turn()
            self.require_no_fault()
            if steps.next:
                loss, hits = (self.totals.sum(axis=0) if job.shards.count > 1 else self.totals[0]).tolist()
                rows = job.source.rows if steps.next == steps.count else steps.next * steps.batch_size
                penalty = float(self.penalties.sum()) if penalised else 0.0
                yield Totals(rows, loss + penalty, hits, penalty)
        self.inputs, self.targets = [], None
