"""The networks of the ensemble: their recipes, and training one of them on one fold."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ..data.rows import Array, Data
from ..model import MLP
from ..spec.layers import Dense, Uniform
from ..spec.losses import Loss
from ..spec.optimizers import Adam
from ..training import passes
from ..training.schedules import Schedule
from .encoding import Encoding, Table

BLOCK_VALUES = 2**24  # a table with more inputs than this is encoded a block at a time, anew in each epoch
IMPORTANCE_ROWS = 1_000
SCHEDULE = Schedule("linear", warmup=0.05)


@dataclass(frozen=True)
class Recipe:
    units: tuple[int, ...]
    activation: str
    dropout: float
    decay: float
    epochs: int
    least_steps: int  # a small table gets more epochs
    most_rows: int  # and a large one fewer: the rows that a network sees in all, but at least one epoch
    lr: float = 1e-2
    smoothing: float = 0.0
    keep_best: bool = True  # the epoch with the least loss on the held rows, rather than the last
    values: float = 1.0  # a gain on the measures' scaled values
    ramps: float = 1.0  # and on their piecewise-linear codes
    networks: int = 5  # at most, where a trial decides


SCOUT = Recipe((128,), "relu", 0.1, 0.5, 6, 120, 100_000)
SHALLOW = Recipe((256,), "relu", 0.1, 0.5, 30, 400, 300_000, values=2)
DEEP = Recipe((96,) * 3, "silu", 0.0, 0.3, 40, 600, 290_000, 2e-2, smoothing=0.1, keep_best=False, values=3)
WIDE = replace(DEEP, units=(192,) * 3, values=2, ramps=0.3, networks=4)
WIDE_ROWS = 10_000  # from which WIDE takes the place of DEEP


@dataclass
class Task:
    """What every member learns."""

    table: Table
    y: Array  # positions among the classes, or a standardised target
    weights: Array | None  # of mean 1
    classes: int  # 0 in regression
    encoding: Encoding
    folds: Array  # each row's

    def __post_init__(self) -> None:
        self.width = self.encoding.width(self.table)
        self._inputs = self.encoding.apply(self.table) if len(self.y) * self.width <= BLOCK_VALUES else None

    def data(self, rows: Array, gains: Array | float = 1.0) -> Data:
        X = self.encoding.apply(self.table[rows]) if self._inputs is None else self._inputs[rows]
        X *= gains
        y = self.y[rows].astype(np.int32) if self.classes else self.y[rows, None].astype(np.float32)
        return Data(X, y, None if self.weights is None else self.weights[rows].astype(np.float32))


@dataclass
class Fold:
    rows: Array  # to train on, in random order
    held: Array
    seed: int
    gains: Array | float = 1.0  # a factor on each input

    def batch_size(self) -> int:
        return int(
            np.clip(2 ** round(math.log2(len(self.rows) / 12)), 16, 128 if len(self.rows) < 8_000 else 256)
        )

    def epochs(self, recipe: Recipe, width: int) -> int:
        rows = len(self.rows)
        wanted = max(recipe.epochs, recipe.least_steps // math.ceil(rows / self.batch_size()))
        return max(min(wanted, 200, round(recipe.most_rows / max(width / 500, 1) / rows)), 1)


def _network(task: Task, recipe: Recipe, seed: int) -> MLP:
    first, *others = (Dense(units, recipe.activation, dropout=recipe.dropout) for units in recipe.units)
    first = replace(first, init=Uniform(min(0.05, task.width**-0.5)))
    model = MLP(
        task.width,
        [first, *others, Dense(task.classes or 1, init="torch")],
        Loss("cross_entropy", label_smoothing=recipe.smoothing) if task.classes else "squared_error",
        Adam(recipe.lr, (0.9, 0.95), weight_decay=recipe.decay),
        seed=seed,
        threads=1,
    )
    if task.classes and not recipe.smoothing:  # start from the classes' shares
        counts = np.log(np.bincount(task.y, task.weights, task.classes) + 1)
        model.backend.write({f"{len(recipe.units)}.bias": counts - counts.mean()})
    return model


def logits(model: MLP, X: Array) -> Array:
    return model.layer_output(X).astype(np.float64)


def train(task: Task, fold: Fold, recipe: Recipe, advance: Callable[[float], None]) -> tuple[MLP, Array]:
    """A network that takes the inputs without gains, and its logits on the held rows.

    `advance` is told each further share of the work that is done.
    """
    model = _network(task, recipe, fold.seed + len(recipe.units))
    backend, rng = model.backend, passes.stream(model.seed, passes.SHUFFLE)
    blocks = np.array_split(fold.rows, math.ceil(len(fold.rows) * task.width / BLOCK_VALUES))
    gains = task.encoding.gains(task.width, recipe.values, recipe.ramps) * fold.gains
    held, rounds = task.data(fold.held, gains), fold.epochs(recipe, task.width) * len(blocks)
    whole = task.data(fold.rows, gains) if len(blocks) == 1 else None
    lowest, best = math.inf, None
    for done in range(rounds):
        data = whole or task.data(blocks[done % len(blocks)], gains)
        # Unlike `fit`, a step divides by its rows and not by its weight, which would mute a heavy class.
        even = math.ceil(len(data) / math.ceil(len(data) / fold.batch_size()))
        steps = passes.plan_steps(len(data), even, batch_norm=False)
        steps.rates = SCHEDULE.factors(done * steps.count, steps.count, rounds * steps.count)
        for _ in passes.run_pass(backend, data.select(rng.permutation(len(data))), steps):
            advance(0)
        del data
        if recipe.keep_best and (loss := backend.score(held).loss) < lowest:
            lowest, best = loss, backend.snapshot()
        advance(1 / rounds)
    if best is not None:
        backend.restore(best)
    outputs = logits(model, held.X)
    header, state = model.pack(optimizer_state=False)  # a copy, free of the buffers of training
    state["0.weight"] *= gains[:, None]
    return MLP.unpack(header, state), outputs


def sensitivity(task: Task, fold: Fold, model: MLP) -> tuple[Array, Array]:
    """For each input, the mean square gradient of the network's output, and the input's variance."""
    model.threads = 1
    X = task.data(fold.rows[:IMPORTANCE_ROWS]).X
    if task.classes > 2:
        labels = np.random.default_rng(fold.seed).integers(task.classes, size=len(X))
        slopes = model.input_gradients(X, labels)
    else:
        slopes = model.input_gradients(X, output=0)
        if task.classes:
            slopes -= model.input_gradients(X, output=1)
    return np.square(slopes, dtype=float).mean(axis=0), X.var(axis=0, dtype=float)


def scout(task: Task, fold: Fold, advance: Callable[[float], None]) -> Fold:
    """The fold with a gain for each input: the root mean square gradient of a briefly trained network.

    Adam moves every weight at much the same pace, so a gain sets how fast an input is learnt. Those that
    do not matter are then nearly ignored, as a tree ignores them.
    """
    squares, variances = sensitivity(task, fold, train(task, fold, SCOUT, advance)[0])
    spread = float((squares * variances).sum())
    if not spread > 0:
        return fold
    return replace(fold, gains=np.sqrt(squares * variances.sum() / spread).astype(np.float32))


def recipes(task: Task) -> list[Recipe]:
    return [DEEP if len(task.y) < WIDE_ROWS else WIDE, SHALLOW]
