"""The client's side of a fit: epochs, BatchNorm's statistics and validation as tasks, driven by `Run`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..backend import Totals
from ..data.rows import State
from ..io.files import FilePath
from ..model import Model, _column_names
from ..optional import require
from ..spec import options
from ..spec.distortion import Distortion, check_distortion
from ..training.history import History
from ..training.passes import (
    BLOW_UP,
    CALIBRATION_ROWS,
    SHUFFLE,
    check_batches,
    plan_steps,
    pool_statistics,
    stream,
)
from ..training.run import Callback, Metric, Run
from ..training.schedules import Schedule
from ..training.stopping import EarlyStopping, stopping_options
from . import averaging, blocks, shards, tasks
from .shards import Lanes, Shard

CHAIN = 16  # the most one-round epochs that follow each other without starting from the client's state


@dataclass
class Team:
    """Trains `model` on the lanes. The client holds the state between epochs, which bounds a replay."""

    model: Model
    recipe: tasks.Recipe
    lanes: Lanes
    shards: list[list[Shard]]
    hurry: bool = False  # no callback can change the model, so an epoch may start before the last is recorded
    first_loss: float | None = None
    velocity: State = field(default_factory=dict)
    ahead: tuple[Any, Any] | None = None  # the states before and after the next epoch's first round

    def _send(self, header: dict[str, Any], arrays: State) -> Any:
        """As a task and not by `scatter`: the scheduler can repeat a task if its worker is lost."""
        with require("dask", "dask").config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            return self.lanes.submit(0, partial(tuple, (header, arrays, Totals(0, 0.0, 0.0))))

    def _rounds(self, epoch: int, passes: int) -> list[tuple[tasks.Round, int]]:
        """Each round of the epoch, and which of its shards every lane takes."""
        spec, turns, batch_size = self.model.backend.spec, len(self.shards[0]), self.recipe.batch_size
        rows = min(shard.rows for own in self.shards for shard in own)
        steps = plan_steps(rows, batch_size, spec.batch_norm).count
        count = averaging.count_rounds(spec, len(self.lanes), epoch, turns, steps, batch_size)
        momentum = averaging.block_momentum(spec.optimizer, len(self.lanes), steps // count)
        order = stream(spec.seed, SHUFFLE, passes).permutation(turns).tolist()
        momenta = [momentum if epoch else averaging.warmed_up(momentum, i) for i in range(turns * count)]
        return [
            (tasks.Round(epoch, passes, turn, turns, index, count, momenta[turn * count + index]), shard)
            for turn, shard in enumerate(order if self.recipe.shuffle else range(turns))
            for index in range(count)
        ]

    def _branches(self, state: Any, now: tasks.Round, shard: int, lanes: range) -> list[Any]:
        """The futures of the lanes' updates or, if those are many, of the means of groups of them."""
        submit, size, branches = self.lanes.submit, math.ceil(len(lanes) / averaging.FAN), []
        for lane in lanes[::size]:
            group = range(lane, min(lane + size, lanes.stop))
            if len(group) == 1:
                task = partial(tasks.train, self.recipe, now, lane)
                branches.append(submit(lane, task, state, self.shards[lane][shard].part))
            else:
                relayed = submit(lane, tuple, state)
                branches.append(submit(lane, averaging.merge, *self._branches(relayed, now, shard, group)))
        return branches

    def _submit(self, state: Any, now: tasks.Round, shard: int) -> Any:
        """The future of the state after a round."""
        updates = self._branches(state, now, shard, range(len(self.lanes)))
        names, first = self.model.backend.spec.parameter_names, now.turn == now.index == 0
        return self.lanes.submit(0, partial(averaging.average, names, first=first), state, *updates)

    def train(self, epoch: int) -> Iterator[Totals]:
        """The state passes from worker to worker; the client stays a round ahead and reads the totals."""
        lanes, passes = self.lanes, self.model.passes
        lanes.refresh()
        first, *rest = self._rounds(epoch, passes)
        if self.ahead is None:
            header, arrays = self.model.pack()
            start = self._send(header, arrays | self.velocity)
            self.ahead = start, self._submit(start, *first)
        (start, state), self.ahead = self.ahead, None
        for now, shard in rest:
            earlier = lanes.client.submit(tasks.totals_of, state, pure=False)
            state = self._submit(state, now, shard)
            yield earlier.result()
        if self.hurry and not rest and (epoch + 1) % CHAIN and epoch + 1 < self.recipe.epochs:
            self.ahead = state, self._submit(state, *self._rounds(epoch + 1, passes + 1)[0])
        header, arrays, totals = state.result()
        loss = totals.loss / totals.rows
        if BLOW_UP <= loss < math.inf:
            judge = partial(tasks.blew_up, self.recipe, loss, self.first_loss)
            if lanes.submit(0, judge, start, self.shards[0][0].part).result():
                totals = totals._replace(loss=math.inf)
        if math.isfinite(totals.loss):
            self.model.adopt(header | {"passes": passes + 1}, arrays)
            self.first_loss = loss if self.first_loss is None else self.first_loss
            self.velocity = {name: array for name, array in arrays.items() if "/" in name}
        yield totals

    def _on_each(self, task: Callable[..., Any], held: list[list[Shard]]) -> list[Any]:
        """The results of a task on each shard, with the model as it predicts now."""
        state = self._send(*self.model.pack(optimizer_state=False))
        futures = [
            self.lanes.submit(lane, task, state, shard.part)
            for lane, own in enumerate(held)
            for shard in own
            if shard.rows
        ]
        return list(self.lanes.client.gather(futures))

    def calibrate(self) -> None:
        if self.model.backend.spec.batch_norm:
            samples = [own[:1] for own in self.shards]
            parts = self._on_each(partial(tasks.statistics, self.recipe), samples)
            sizes = [min(own[0].rows, CALIBRATION_ROWS) for own in samples]
            self.model.backend.write(pool_statistics(parts, sizes))

    def validate(self, held: list[list[Shard]], metrics: Mapping[str, Metric]) -> dict[str, float]:
        results = self._on_each(partial(tasks.score, self.recipe, bool(metrics)), held)
        scored, total = [result[:2] for result in results if result[0]], sum(result[0] for result in results)
        figures = {name: sum(weight * own[name] for weight, own in scored) / total for name in scored[0][1]}
        if "accuracy" in figures:  # early stopping must not take rounding noise for an improvement
            figures["accuracy"] = round(figures["accuracy"], 12)
        pair = [np.concatenate(values) for values in zip(*(result[2] for result in results), strict=True)]
        pair = [values[:, 0] if values.shape[1:] == (1,) else values for values in pair]
        return figures | {name: float(metric(*pair)) for name, metric in metrics.items()}


def _prepare(
    client: Any,
    model: Model,
    recipe: tasks.Recipe,
    data: tuple[Any, ...],
    validation: Any,
    metrics: Mapping[str, Metric],
) -> tuple[Team, Callable[[], dict[str, float]] | None]:
    """Check all rows and deal them out. `data` is X, y, sample_weight and class_weight."""
    spec, held = model.backend.spec, None
    rows, validate = blocks.checked(client, spec, model._aligned(data[0]), *data[1:]), None
    if isinstance(validation, float):
        rows, held = blocks.hold_out(client, rows, validation, spec.seed)
    elif validation is not None:
        X, y, weights = validation
        X = model._aligned(X, _column_names(data[0]))
        if any(map(blocks.is_lazy, validation)):
            held = blocks.checked(client, spec, X, y, weights, role="validation ")
        else:
            validate = partial(model.figures, model.checked(X, y, weights, role="validation "), metrics)
    lanes = Lanes(client, averaging.most_lanes(spec.optimizer, rows.rows, recipe.batch_size, recipe.epochs))
    team = Team(
        model, recipe, lanes, shards.deal(lanes, rows, spec, averaging.LEAST_STEPS * recipe.batch_size)
    )
    return team, validate if held is None else partial(team.validate, shards.deal(lanes, held, spec), metrics)


def fit(
    model: Model,
    X: Any,
    y: Any,
    epochs: int = 10,
    batch_size: int = 32,
    *,
    client: Any = None,
    validation: Any = None,
    shuffle: bool = True,
    sample_weight: Any = None,
    class_weight: Any = None,
    schedule: str | Callable[[float], float] = "constant",
    warmup: float = 0.0,
    distort: Distortion | None = None,
    early_stopping: EarlyStopping | bool | None = None,
    metrics: Mapping[str, Metric] | None = None,
    callback: Callback | None = None,
    checkpoint: FilePath | None = None,
    resume: bool = False,
    progress: bool | None = None,
) -> History:
    """`model.fit` on the workers of `client`, by default the current one. `batch_size` is each worker's."""
    if not isinstance(model, Model):
        raise TypeError(f"model must be a fastmlp.MLP, not {type(model).__name__}")
    distributed = require("distributed", "dask")
    client = distributed.get_client() if client is None else client
    if not isinstance(client, distributed.Client):
        raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    epochs, batch_size = options.whole("epochs", epochs), options.whole("batch_size", batch_size)
    shuffle, resume = options.flag("shuffle", shuffle), options.flag("resume", resume)
    early_stopping, validation = stopping_options(early_stopping, validation)
    check_distortion(distort, model.inputs)
    backend, metrics = model.backend, metrics or {}
    recipe = tasks.Recipe(
        type(model),
        model.threads,
        backend.conventions,
        epochs,
        batch_size,
        shuffle,
        Schedule(schedule, warmup),
        distort,
    )
    team, validate = _prepare(client, model, recipe, (X, y, sample_weight, class_weight), validation, metrics)
    rows = sum(shard.rows for own in team.shards for shard in own)
    check_batches(rows, batch_size, backend.spec.batch_norm)
    run = Run(
        model, epochs, rows, team.train, team.calibrate, validate, None, early_stopping, callback, checkpoint
    )
    run.check(metrics)
    team.hurry = callback is None
    with model.changing():
        if resume:
            run.resume()
        model.feature_names = model.feature_names or _column_names(X)
        return run.execute(progress)
