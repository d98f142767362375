"""What every member of an ensemble learns: the encoded rows, their targets and their folds."""

from dataclasses import dataclass

import numpy as np

from ..data.rows import Array, Data
from ..reference.functions import loss_and_slope
from ..spec.losses import Loss
from .binning import learn_encoding
from .columns import Parts
from .encoding import Owners, Table
from .folds import FOLDS, Folds
from .means import Tallies
from .targets import MANY_CLASSES, summary

BLOCK_VALUES = 2**25  # a table with more inputs than this is encoded a block at a time, anew in each epoch
MOST_HELD = 10_000  # rows of a fold that are predicted


@dataclass
class Goal:
    y: Array  # positions among the classes, or (rows, targets)
    weights: Array  # positive, of mean 1
    loss: Loss
    classes: int  # 0 in regression

    @property
    def outputs(self) -> int:
        return self.classes or self.y.shape[1]

    def wanted(self, rows: Array) -> Array:
        """The perfect predictions for these rows."""
        return 1.0 * (self.y[rows, None] == np.arange(self.classes)) if self.classes else self.y[rows]

    def losses(self, predicted: Array, rows: Array) -> Array:
        """The weighted loss of each row's probabilities or values."""
        if self.classes:
            return -self.weights[rows] * np.log(predicted[np.arange(len(rows)), self.y[rows]] + 1e-12)
        z = np.log(predicted + 1e-12) if self.loss.link == "exp" else predicted
        return self.weights[rows] * loss_and_slope(self.loss, z, self.y[rows], np.inf)[0]


@dataclass
class Fold:
    index: int  # FOLDS where no fold is held out
    rows: Array  # to train on, in random order
    held: Array
    gains: Array | float = 1.0  # a factor on each input


class Task:
    def __init__(self, parts: list[Parts], goal: Goal, folds: Folds, rng: np.random.Generator) -> None:
        self.table, self.goal, self.folds = Table.join(parts, len(goal.y)), goal, folds
        targets = summary(goal.y, goal.classes)
        self.tallies = Tallies(self.table.levels, targets, folds, rng)
        self.encoding = learn_encoding(self.table.measures, targets, self.tallies.means, rng)
        self.width, self.columns = self.encoding.width(self.table), len(parts)
        self.owners = self.encoding.owners(Owners.of(parts))
        self._inputs = self.encoding.apply(self.table) if len(goal.y) * self.width <= BLOCK_VALUES else None

    def inputs(self, rows: Array, fold: int) -> Array:
        """The rows as the networks see them while that fold is held out."""
        X = self.encoding.apply(self.table[rows]) if self._inputs is None else self._inputs[rows]
        if count := self.encoding.means.width:
            X[:, -count:] = self.tallies.inputs(rows, fold)
        return X

    def data(self, rows: Array, fold: int, gains: Array) -> Data:
        X, goal = self.inputs(rows, fold), self.goal
        X *= gains
        weights = goal.weights[rows].astype(np.float32) if np.ptp(goal.weights) else None
        return Data(X, goal.y[rows].astype(np.int32 if goal.classes else np.float32), weights)

    def flags_with_means(self) -> Array:
        """Which inputs are flags of a category whose means tell all its effects."""
        averaged = self.owners[self.width - self.encoding.means.width :]
        flags = self.encoding.gains(self.width, 0, 0, 0) > 0
        return flags & np.isin(self.owners[:, 0], averaged) & (self.goal.outputs <= MANY_CLASSES)

    def by_column(self, amounts: Array) -> Array:
        """The sum for each column of an amount for each input."""
        return np.bincount(self.owners.ravel(), np.repeat(amounts / 2, 2), self.columns)

    def split(self, rng: np.random.Generator) -> list[Fold]:
        """The folds that have rows to hold out. A table too small to spare any is judged on all its rows."""
        y, rows = self.goal.y, rng.permutation(len(self.table))
        of = self.folds.of[rows]
        if self.goal.classes:  # every network must see a class that lies in one fold
            lone = np.bincount(np.unique(y * FOLDS + self.folds.of) // FOLDS) == 1
            of[lone[y[rows]]] = -1
        present = np.unique(of[of >= 0]).tolist()
        if len(present) < 2 or (of >= 0).sum() < 2 * FOLDS:
            return [Fold(FOLDS, rows, rows[:MOST_HELD])]
        most = min(MOST_HELD, BLOCK_VALUES // max(self.width, 16 * self.goal.outputs))
        return [Fold(i, rows[of != i], rows[of == i][:most]) for i in present]
