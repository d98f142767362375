"""The client's side of a fit: epochs, BatchNorm's statistics and validation as tasks, driven by `Run`."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from ..backend import Totals
from ..data import scaling
from ..data.fingerprints import fingerprint
from ..data.names import Names
from ..data.rows import Data, State
from ..io.files import FilePath
from ..learner import Learner, Metric, measured
from ..model import Model, learner_of
from ..optional import require
from ..spec.distortion import Distortion, check_distortion
from ..training.calibration import CALIBRATION_ROWS, pool_statistics
from ..training.history import History
from ..training.loop import BLOW_UP
from ..training.passes import SHUFFLE, Course, plan_steps, stream
from ..training.run import Callback, Feed, Run
from ..training.schedules import Schedule
from ..training.stopping import EarlyStopping
from . import averaging, blocks, portions, tasks
from .portions import Portion, Replicas

CHAIN = 16  # the most one-round epochs that follow each other without starting from the client's state


@dataclass
class Coordinator:
    """Trains `learner` on the replicas. The client holds the state between epochs, which bounds a replay."""

    learner: Learner
    assignment: tasks.Assignment
    replicas: Replicas
    portions: list[list[Portion]]
    hurry: bool = False  # no callback can change the model, so an epoch may start before the last is recorded
    first_loss: float | None = None
    velocity: State = field(default_factory=dict)
    ahead: tuple[Any, Any] | None = None  # the states before and after the next epoch's first round

    def _send(self, header: dict[str, Any], arrays: State) -> Any:
        """As a task and not by `scatter`: the scheduler can repeat a task if its worker is lost."""
        with require("dask", "dask").config.set({"distributed.admin.large-graph-warning-threshold": 2**62}):
            return self.replicas.submit(0, partial(tuple, (header, arrays, Totals(0, 0.0, 0.0))))

    def _rounds(self, epoch: int, passes: int) -> list[tuple[tasks.Round, int]]:
        """Each round of the epoch, and which of its portions every replica takes."""
        spec, turns, batch_size = self.learner.spec, len(self.portions[0]), self.assignment.course.batch_size
        rows = min(portion.rows for own in self.portions for portion in own)
        steps = plan_steps(rows, batch_size, spec.batch_norm).count
        count = averaging.count_rounds(spec, len(self.replicas), epoch, turns, steps, batch_size)
        momentum = averaging.block_momentum(spec.optimizer, len(self.replicas), steps // count)
        order = stream(spec.seed, SHUFFLE, passes).permutation(turns).tolist()
        momenta = [momentum if epoch else averaging.warmed_up(momentum, i) for i in range(turns * count)]
        return [
            (tasks.Round(epoch, passes, turn, turns, index, count, momenta[turn * count + index]), portion)
            for turn, portion in enumerate(order if self.assignment.course.shuffle else range(turns))
            for index in range(count)
        ]

    def _branches(self, state: Any, now: tasks.Round, portion: int, replicas: range) -> list[Any]:
        """The futures of the replicas' updates or, if those are many, of the means of groups of them."""
        submit, size, branches = self.replicas.submit, math.ceil(len(replicas) / averaging.FAN), []
        for replica in replicas[::size]:
            group = range(replica, min(replica + size, replicas.stop))
            if len(group) == 1:
                task = partial(tasks.train, self.assignment, now, replica)
                branches.append(submit(replica, task, state, self.portions[replica][portion].part))
            else:
                relayed = submit(replica, tuple, state)
                branches.append(
                    submit(replica, averaging.merge, *self._branches(relayed, now, portion, group))
                )
        return branches

    def _submit(self, state: Any, now: tasks.Round, portion: int) -> Any:
        """The future of the state after a round."""
        updates = self._branches(state, now, portion, range(len(self.replicas)))
        names, first = self.learner.spec.parameter_names, now.turn == now.index == 0
        return self.replicas.submit(0, partial(averaging.average, names, first=first), state, *updates)

    def train(self, epoch: int) -> Iterator[Totals]:
        """The state passes from worker to worker; the client stays a round ahead and reads the totals."""
        replicas, passes = self.replicas, self.learner.passes
        replicas.refresh()
        first, *rest = self._rounds(epoch, passes)
        if self.ahead is None:
            header, arrays = self.learner.pack()
            start = self._send(header, arrays | self.velocity)
            self.ahead = start, self._submit(start, *first)
        (start, state), self.ahead = self.ahead, None
        for now, portion in rest:
            earlier = replicas.client.submit(tasks.totals_of, state, pure=False)
            state = self._submit(state, now, portion)
            yield earlier.result()
        if self.hurry and not rest and (epoch + 1) % CHAIN and epoch + 1 < self.assignment.course.epochs:
            self.ahead = state, self._submit(state, *self._rounds(epoch + 1, passes + 1)[0])
        header, arrays, totals = state.result()
        loss = totals.loss / totals.rows
        if BLOW_UP <= loss < math.inf:
            judge = partial(tasks.blew_up, self.assignment, loss, self.first_loss)
            if replicas.submit(0, judge, start, self.portions[0][0].part).result():
                totals = totals._replace(loss=math.inf)
        if math.isfinite(totals.loss):
            self.learner.adopt(header | {"passes": passes + 1}, arrays)
            self.first_loss = loss if self.first_loss is None else self.first_loss
            self.velocity = {name: array for name, array in arrays.items() if "/" in name}
        yield totals

    def _on_each(self, task: Callable[..., Any], held: list[list[Portion]]) -> list[Any]:
        """The results of a task on each portion, with the model as it predicts now."""
        header, arrays = self.learner.pack(optimizer_state=False)
        state = self._send(header | {"steps": self.learner.header()["steps"]}, arrays)
        futures = [
            self.replicas.submit(replica, task, state, portion.part)
            for replica, own in enumerate(held)
            for portion in own
            if portion.rows
        ]
        return list(self.replicas.client.gather(futures))

    def measure(self) -> scaling.Measured:
        return scaling.merge(self._on_each(tasks.measure, self.portions))

    def calibrate(self) -> None:
        samples = [own[:1] for own in self.portions]
        parts = self._on_each(partial(tasks.statistics, self.assignment), samples)
        sizes = [min(own[0].rows, CALIBRATION_ROWS) for own in samples]
        self.learner.write(pool_statistics(parts, sizes))

    def validate(self, held: list[list[Portion]], metrics: Mapping[str, Metric]) -> dict[str, float]:
        results = self._on_each(partial(tasks.score, self.assignment, bool(metrics)), held)
        scored, total = [result[:2] for result in results if result[0]], sum(result[0] for result in results)
        figures = {name: sum(weight * own[name] for weight, own in scored) / total for name in scored[0][1]}
        if "accuracy" in figures:  # early stopping must not take rounding noise for an improvement
            figures["accuracy"] = round(figures["accuracy"], 12)
        pair = [np.concatenate(values) for values in zip(*(result[2] for result in results), strict=True)]
        return figures | measured(metrics, *pair) if metrics else figures


def _feed(client: Any, run: Run, course: Course, rows: blocks.Blocks, names: Names) -> Feed:
    """Check the validation rows, and deal all rows out."""
    learner, validation, spec = run.learner, run.validation, run.learner.spec
    prints = {"training": blocks.fingerprint_of(client, rows, spec.dtype)} if run.checkpoint else {}
    held = validate = None
    if spec.loss.name == "function":
        learner.try_loss(Data(*client.submit(blocks.head, rows.parts[0], pure=False).result()))
    if isinstance(validation, float):
        rows, held = blocks.hold_out(client, rows, validation, spec.seed)
    elif validation is not None and any(map(blocks.is_lazy, validation)):
        X, y, weights = validation
        held = blocks.checked(client, spec, *names.align(X, y, weights, "validation "), role="validation ")
        prints |= {"validation": blocks.fingerprint_of(client, held, spec.dtype)} if prints else {}
    elif validation is not None:
        X, y, weights = validation
        local = learner.checked(X, y, weights, role="validation ", names=names).sealed()
        validate = partial(learner.figures, local, run.metrics)
        prints |= {"validation": fingerprint(local, spec.dtype)} if prints else {}
    course.check(rows.rows, spec.batch_norm)
    replicas = Replicas(
        client, averaging.most_replicas(spec.optimizer, rows.rows, course.batch_size, course.epochs)
    )
    dealt = portions.deal(replicas, rows, spec, averaging.LEAST_STEPS * course.batch_size)
    assignment = tasks.Assignment(learner.make_backend, learner.threads, course, learner.loss_function)
    coordinator = Coordinator(learner, assignment, replicas, dealt, hurry=run.callback is None)
    if held is not None:
        validate = partial(coordinator.validate, portions.deal(replicas, held, spec), run.metrics)
    return Feed(
        rows.rows, coordinator.train, coordinator.measure, coordinator.calibrate, validate, None, prints
    )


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
    learner, distributed = learner_of(model), require("distributed", "dask")
    client = distributed.get_client() if client is None else client
    if not isinstance(client, distributed.Client):
        raise TypeError(f"client must be a dask.distributed.Client, not {type(client).__name__}")
    course = Course(epochs, batch_size, shuffle, Schedule(schedule, warmup), distort)
    check_distortion(distort, model.inputs)
    run = Run(learner, course.epochs, validation, early_stopping, metrics, callback, checkpoint, resume)
    names = run.names(X, y)
    rows = blocks.checked(client, learner.spec, *names.align(X, y, sample_weight), class_weight)
    return run.execute(model, _feed(client, run, course, rows, names), names, progress)
