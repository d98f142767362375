"""Training one network of the ensemble on one fold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..backend import Totals
from ..data.rows import Array
from ..learner import Learner
from ..model import MLP, as_model, learner_of
from ..spec.embeddings import Periodic
from ..spec.layers import Dense, Uniform
from ..spec.optimizers import Adam
from ..training import passes
from ..training.loop import Loop
from ..training.schedules import Schedule
from . import task as tasks
from .portfolio import SCOUT, Recipe
from .task import Fold, Task

Advance = Callable[[float], None]  # is told each further share of a job that is done
SENSITIVITY_ROWS = 1_000
SCHEDULE = Schedule("linear", warmup=0.05)


@dataclass
class Member:
    network: MLP
    fold: Fold
    outputs: Array  # on the fold's held rows, before the link


def _waves(task: Task, recipe: Recipe, gains: Array) -> list[Periodic]:
    """At frequencies that ignore the measures' gains."""
    waves, measures = recipe.waves, gains[: len(task.encoding.center)]
    chosen = np.argsort(-measures, kind="stable")[: waves.columns].tolist()
    return [
        Periodic(i, waves.units, frequencies=waves.count, scale=waves.scale / float(measures[i]))
        for i in chosen
        if measures[i] > 1e-3
    ]


def _network(task: Task, recipe: Recipe, gains: Array, seed: int) -> MLP:
    goal = task.goal
    hidden = Dense(
        1,
        recipe.activation,
        batch_norm=recipe.batch_norm,
        layer_norm=recipe.layer_norm,
        dropout=recipe.dropout,
    )
    first, *others = (replace(hidden, units=units) for units in recipe.units)
    first = replace(first, init=Uniform(min(0.05, task.width**-0.5)))
    model = MLP(
        task.width,
        [first, *others, Dense(goal.outputs, init="torch")],
        replace(goal.loss, label_smoothing=recipe.smoothing) if goal.classes else goal.loss,
        Adam(recipe.lr, (0.9, 0.95), weight_decay=recipe.decay),
        seed=seed,
        threads=1,
        embeddings=_waves(task, recipe, gains),
    )
    if goal.classes and not recipe.smoothing:  # start from the classes' shares
        counts = np.log(np.bincount(goal.y, goal.weights, goal.classes) + 1)
        learner_of(model).write({f"{len(recipe.units)}.bias": counts - counts.mean()})
    return model


class _Training(Loop):
    """An epoch of the loop is one pass over one block of the rows."""

    def __init__(self, task: Task, fold: Fold, recipe: Recipe, seed: int, advance: Advance) -> None:
        self.task, self.fold, self.recipe, self.advance = task, fold, recipe, advance
        self.gains = task.encoding.gains(task.width, recipe.values, recipe.ramps) * fold.gains**recipe.focus
        if recipe.means_alone:
            self.gains[task.flags_with_means()] = 0
        super().__init__(learner_of(_network(task, recipe, self.gains, seed)))
        self.blocks = np.array_split(fold.rows, math.ceil(len(fold.rows) * task.width / tasks.BLOCK_VALUES))
        self.whole = task.data(fold.rows, fold.index, self.gains) if len(self.blocks) == 1 else None
        self.held, self.lowest = task.data(fold.held, fold.index, self.gains), math.inf
        rounds = recipe.passes(len(fold.rows), task.width) * len(self.blocks)
        batches = math.ceil(len(self.blocks[0]) / recipe.batch_size(len(fold.rows)))
        self.course = passes.Course(rounds, math.ceil(len(self.blocks[0]) / batches), True, SCHEDULE)
        self.rng = passes.stream(seed, passes.SHUFFLE)

    def train(self, epoch: int) -> Totals:
        data = self.whole or self.task.data(
            self.blocks[epoch % len(self.blocks)], self.fold.index, self.gains
        )
        # Unlike `fit`, a step divides by its rows and not by its weight, which would mute a heavy class.
        steps = self.course.steps(len(data), self.recipe.batch_norm, epoch)
        for totals in self.learner.train_pass(data.select(self.rng.permutation(len(data))), steps):  # noqa: B007
            self.advance(0)
        return totals

    def review(self, epoch: int, totals: Totals) -> bool:
        if self.recipe.keep_best and (loss := self.learner.score(self.held).loss) < self.lowest:
            self.lowest = loss
            self.keep()
        self.advance(1 / self.course.epochs)
        return False


def train(task: Task, fold: Fold, recipe: Recipe, seed: int, advance: Advance) -> Member:
    """The network that comes back takes the inputs without gains."""
    training = _Training(task, fold, recipe, seed, advance)
    training.run(range(training.course.epochs))
    outputs = as_model(training.learner, MLP).layer_output(training.held.X).astype(np.float64)
    header, state = training.learner.pack(optimizer_state=False)  # a copy, free of the buffers of training
    state["0.weight"][: task.width] *= training.gains[:, None]
    for k, waves in enumerate(training.learner.spec.embeddings):
        state[f"embedding{k}.frequency"] *= training.gains[waves.column]
    network = as_model(Learner.unpack(header, state), MLP)
    network.threads = 1
    return Member(network, fold, outputs)


def sensitivity(task: Task, member: Member) -> tuple[Array, Array]:
    """For each input, the mean square gradient of the network's output, and the input's variance."""
    X, goal, network = (
        task.inputs(member.fold.rows[:SENSITIVITY_ROWS], member.fold.index),
        task.goal,
        member.network,
    )
    if goal.classes > 2:
        slopes = [
            network.input_gradients(
                X, np.random.default_rng(network.seed).integers(goal.classes, size=len(X))
            )
        ]
    elif goal.classes:
        slopes = [network.input_gradients(X, output=0) - network.input_gradients(X, output=1)]
    else:
        slopes = [
            network.input_gradients(X[i :: goal.outputs], output=i) for i in range(min(goal.outputs, len(X)))
        ]
    return np.square(np.concatenate(slopes), dtype=float).mean(axis=0), X.var(axis=0, dtype=float)


def scout(task: Task, fold: Fold, seed: int, advance: Advance) -> Fold:
    """The fold with a gain for each input: the root mean square gradient of a briefly trained network.

    Adam moves every weight at much the same pace, so a gain sets how fast an input is learnt. Those that
    do not matter are then nearly ignored, as a tree ignores them.
    """
    squares, variances = sensitivity(task, train(task, fold, SCOUT, seed, advance))
    spread = float((squares * variances).sum())
    if not spread > 0:
        return fold
    return replace(fold, gains=np.sqrt(squares * variances.sum() / spread).astype(np.float32))
