"""What a worker does with one shard. Each task is a pure function, so Dask can repeat a lost one."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend import Conventions, Totals
from ..data.rows import Array, State
from ..model import Model
from ..optional import require
from ..spec.distortion import Distortion
from ..training import passes
from ..training.schedules import Schedule
from .averaging import Update, look_ahead
from .blocks import Part
from .shards import as_data

LANE = 100  # a random stream apart from those of `training`


@dataclass(frozen=True)
class Recipe:
    """What stays the same throughout a fit."""

    kind: type[Model]
    threads: int | None
    conventions: Conventions
    epochs: int
    batch_size: int
    shuffle: bool
    schedule: Schedule
    distortion: Distortion | None

    def model(self, header: dict[str, Any], arrays: State) -> Model:
        """The packed model, with this task's share of the worker's threads."""
        model, worker = self.kind.unpack(header, arrays), require("distributed", "dask").get_worker().state
        share = max(worker.nthreads // max(worker.executing_count, 1), 1)
        model.backend.threads, model.backend.conventions = min(share, self.threads or share), self.conventions
        return model


@dataclass(frozen=True)
class Round:
    """Round `index` of the `count` that cover a shard, which is number `turn` of the epoch's `turns`."""

    epoch: int
    passes: int  # over data, in the model's life
    turn: int
    turns: int
    index: int
    count: int
    momentum: float


def train(recipe: Recipe, now: Round, lane: int, start: Update, part: Part) -> Update:
    """One lane's round. It returns no arrays if it has nothing to add to the mean."""
    header, arrays, so_far = start
    if not math.isfinite(so_far.loss):
        return header, {}, Totals(0, 0, 0)
    # With a seed of its own, each lane has its own dropout masks, distortions and order of rows.
    seed = int(passes.stream(header["spec"]["seed"], LANE, lane).integers(2**63))
    model = recipe.model(header | {"spec": header["spec"] | {"seed": seed}}, look_ahead(arrays, now.momentum))
    data = as_data(part, model.backend.spec)
    order = np.arange(len(data))
    if recipe.shuffle:
        passes.stream(seed, passes.SHUFFLE, now.passes * now.turns + now.turn).shuffle(order)
    steps = passes.plan_steps(len(data), recipe.batch_size, model.backend.spec.batch_norm)
    first, last = (steps.count * index // now.count for index in (now.index, now.index + 1))
    data = data.select(
        order[first * steps.batch_size : None if last == steps.count else last * steps.batch_size]
    )
    if not data.total_weight:
        return header, {}, Totals(len(data), 0, 0)
    rounds = now.turns * now.count  # the schedule sees each round as one of many short epochs
    position = now.epoch * rounds + now.turn * now.count + now.index
    *_, totals = model.run_epoch(
        data, recipe.batch_size, False, recipe.schedule, recipe.epochs * rounds, recipe.distortion, position
    )
    if not model.backend.state_is_finite():
        return header, {}, totals._replace(loss=math.nan)
    return *model.pack(), totals


def totals_of(update: Update) -> Totals:
    return update[2]


def blew_up(recipe: Recipe, loss: float, first_loss: float | None, start: Update, part: Part) -> bool:
    """Whether the loss of an epoch that began at `start` is absurd for these rows."""
    backend = recipe.model(*start[:2]).backend
    data = as_data(part, backend.spec)
    return bool(data.total_weight) and passes.has_diverged(
        backend, data, loss, backend.snapshot(), first_loss
    )


def statistics(recipe: Recipe, state: Update, part: Part) -> State:
    """BatchNorm's statistics on a sample of the shard."""
    backend = recipe.model(*state[:2]).backend
    passes.calibrate(backend, as_data(part, backend.spec), recipe.distortion)
    return {name: array for name, array in backend.read().items() if "running" in name}


def score(
    recipe: Recipe, outputs: bool, state: Update, part: Part
) -> tuple[float, dict[str, float], list[Array]]:
    """The shard's total weight, its mean figures and, on request, its targets and outputs."""
    model = recipe.model(*state[:2])
    data = as_data(part, model.backend.spec)
    pair = [part[1], model.outputs(data.X, len(model.layers), model.loss.link)] if outputs else []
    return data.total_weight, model.figures(data, {}) if data.total_weight else {}, pair
