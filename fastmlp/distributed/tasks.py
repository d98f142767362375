"""What a worker does with one portion. Each task is a pure function, so Dask can repeat a lost one."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..backend import Totals
from ..data import scaling
from ..data.rows import Array, State
from ..learner import MAX_THREADS, Learner, MakeBackend
from ..optional import require
from ..spec.losses import RowLoss
from ..spec.network import from_json
from ..training import passes
from ..training.calibration import statistics_of
from ..training.loop import has_diverged
from .averaging import Update, look_ahead
from .blocks import Part
from .portions import as_data

REPLICA = 100  # a random stream apart from those of `training`


@dataclass(frozen=True)
class Assignment:
    """What stays the same throughout a fit."""

    make_backend: MakeBackend
    threads: int | None
    course: passes.Course
    loss_function: RowLoss | None = None

    def learner(self, header: dict[str, Any], arrays: State) -> Learner:
        """The packed model, with this task's share of the worker's threads."""
        learner = Learner.unpack(header, arrays, self.make_backend)
        worker = require("distributed", "dask").get_worker().state
        share = max(worker.nthreads // max(worker.executing_count, 1), 1)
        learner.threads = min(share, self.threads or share, MAX_THREADS)
        learner.loss_function = self.loss_function
        return learner


@dataclass(frozen=True)
class Round:
    """Round `index` of the `count` that cover a portion, which is number `turn` of the epoch's `turns`."""

    epoch: int
    passes: int  # over data, in the model's life
    turn: int
    turns: int
    index: int
    count: int
    momentum: float


def train(assignment: Assignment, now: Round, replica: int, start: Update, part: Part) -> Update:
    """One replica's round. It returns no arrays if it has nothing to add to the mean."""
    header, arrays, so_far = start
    if not math.isfinite(so_far.loss):
        return header, {}, Totals(0, 0, 0)
    # With a seed of its own, each replica has its own dropout masks, distortions and order of rows.
    seed = int(passes.stream(header["spec"]["seed"], REPLICA, replica).integers(2**63))
    learner = assignment.learner(
        header | {"spec": header["spec"] | {"seed": seed}}, look_ahead(arrays, now.momentum)
    )
    data = as_data(part, learner.spec)
    order = np.arange(len(data))
    if assignment.course.shuffle:
        passes.stream(seed, passes.SHUFFLE, now.passes * now.turns + now.turn).shuffle(order)
    steps = passes.plan_steps(len(data), assignment.course.batch_size, learner.spec.batch_norm)
    first, last = (steps.count * index // now.count for index in (now.index, now.index + 1))
    data = data.select(
        order[first * steps.batch_size : None if last == steps.count else last * steps.batch_size]
    )
    if not data.total_weight:
        return header, {}, Totals(len(data), 0, 0)
    rounds = now.turns * now.count  # the schedule sees each round as one of many short epochs
    position = now.epoch * rounds + now.turn * now.count + now.index
    course = replace(assignment.course, epochs=assignment.course.epochs * rounds, shuffle=False)
    *_, totals = learner.train_epoch(data, course, position)
    if not learner.is_finite():
        return header, {}, totals._replace(loss=math.nan)
    return *learner.pack(), totals


def totals_of(update: Update) -> Totals:
    return update[2]


def blew_up(assignment: Assignment, loss: float, first_loss: float | None, start: Update, part: Part) -> bool:
    """Whether the loss of an epoch that began at `start` is absurd for these rows."""
    learner = assignment.learner(*start[:2])
    data = as_data(part, learner.spec)
    return bool(data.total_weight) and has_diverged(learner, data, loss, first_loss)


def measure(state: Update, part: Part) -> scaling.Measured:
    spec = from_json(state[0]["spec"])
    return scaling.measure(spec, as_data(part, spec))


def statistics(assignment: Assignment, state: Update, part: Part) -> State:
    """BatchNorm's statistics on a sample of the portion."""
    learner = assignment.learner(*state[:2])
    learner.calibrate(as_data(part, learner.spec), assignment.course.distortion)
    return statistics_of(learner.read())


def score(
    assignment: Assignment, outputs: bool, state: Update, part: Part
) -> tuple[float, dict[str, float], list[Array]]:
    """The portion's total weight, its mean figures and, on request, its targets and outputs."""
    learner = assignment.learner(*state[:2])
    data = as_data(part, learner.spec)
    pair = learner.targets_and_predictions(data) if outputs else []
    return data.total_weight, learner.figures(data, {}) if data.total_weight else {}, pair
