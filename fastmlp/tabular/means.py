"""How often each level, and each telling pair of levels, occurs in training, and its mean target there.

A cross is a pair of categories, or one category paired with itself. A key names a cross and its two levels.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.rows import Array, row_slices
from .folds import FOLDS, Folds

LEAST_LEVELS = 64  # with no more, a network learns a category's effects, also in pairs, from its flags
MOST_PAIRED = 24  # categories, those of the most levels
PAIR_ROOM = 96  # inputs
SAMPLE_ROWS = 20_000  # on which pairs are judged
SIGNIFICANCE = 20.0  # the chi-squared that a pair must add to its two categories
PRIOR_ROWS = 5.0  # of the overall mean, in each level's mean
MOST_VALUES = 2**20  # that a model stores; the rarest keys go
STRIDE = 2**24  # above any level


@dataclass
class Means:
    crosses: Array  # (crosses, 2) positions among the categories
    keys: Array  # sorted
    values: Array  # (keys + 1, 1 + targets) inputs; the last row is for any other key

    def __post_init__(self) -> None:
        if (self.crosses.shape[1:], self.keys.ndim, self.values.shape[:-1]) != (
            (2,),
            1,
            (len(self.keys) + 1,),
        ):
            raise ValueError("the arrays of its means do not fit together")

    @classmethod
    def none(cls) -> "Means":
        return cls(np.empty((0, 2), np.int64), np.empty(0, np.int64), np.zeros((1, 1), np.float32))

    @property
    def width(self) -> int:
        return len(self.crosses) * int(self.values.shape[1])


def keys_of(levels: Array, crosses: Array) -> Array:
    first, second = levels.take(crosses[:, 0], axis=1), levels.take(crosses[:, 1], axis=1)
    return (np.arange(len(crosses)) * STRIDE + (first + 1)) * STRIDE + (second + 1)  # type: ignore[no-any-return]


def _places(known: Array, keys: Array) -> Array:
    places = known.searchsorted(keys)
    return np.where(known.take(places, mode="clip") == keys, places, len(known))


def _sums(codes: Array, amounts: Array, size: int = 0) -> Array:
    return np.column_stack([np.bincount(codes, amount, size) for amount in amounts.T])


def _alongside(codes: Array, parts: Array, amounts: Array) -> Array:
    """For each row, the sums over the rows of its code that lie in its part."""
    together = pd.factorize(codes.astype(np.int64) * (parts.max() + 1) + parts)[0]
    return _sums(together, amounts)[together]  # type: ignore[no-any-return]


def _inputs(sums: Array) -> Array:
    """From a count and sums of centred targets, along the last axis."""
    counts = sums[..., :1]
    return np.concatenate([np.log1p(counts), sums[..., 1:] / (counts + PRIOR_ROWS)], axis=-1)


def _telling_pairs(levels: Array, amounts: Array, parts: Array) -> list[tuple[int, int]]:
    """The pairs whose means, taken over other rows, explain more than their two categories' do."""

    def means(codes: Array) -> Array:
        return _inputs(_sums(codes, amounts)[codes] - _alongside(codes, parts, amounts))[:, 1:]

    def unexplained(*columns: Array) -> float:
        X, targets = np.column_stack([amounts[:, 0], *columns]), amounts[:, 1:]
        fitted = X @ np.linalg.lstsq(X.T @ X, X.T @ targets)[0]
        return float(np.square(targets - fitted).sum()) + 1e-9

    sizes = levels.max(axis=0, initial=0) + 1
    alone = {i: means(levels[:, i] + 1) for i in np.argsort(-sizes, kind="stable")[:MOST_PAIRED].tolist()}
    gains = {}
    for i, j in itertools.combinations(alone, 2):
        if sizes[i] > LEAST_LEVELS:
            both = means(pd.factorize(levels[:, i].astype(np.int64) * STRIDE + levels[:, j])[0])
            gains[i, j] = len(levels) * np.log(
                unexplained(alone[i], alone[j]) / unexplained(alone[i], alone[j], both)
            )
    telling = [pair for pair, gain in gains.items() if gain > SIGNIFICANCE * (amounts.shape[1] - 1)]
    return sorted(telling, key=gains.__getitem__, reverse=True)[: PAIR_ROOM // amounts.shape[1]]


class Tallies:
    """The `Means` of the training rows, and the same inputs for those rows without a leak.

    While a fold is held out, its rows count for nothing, and no row sees the targets of its own part.
    """

    def __init__(self, levels: Array, targets: Array, folds: Folds, rng: np.random.Generator) -> None:
        standard = (targets - targets.mean(axis=0)) / np.maximum(targets.std(axis=0), 1e-9)
        amounts, sample = np.c_[np.ones(len(levels)), standard], rng.permutation(len(levels))[:SAMPLE_ROWS]
        many = np.flatnonzero(levels.max(axis=0, initial=0) >= LEAST_LEVELS).tolist()
        pairs = _telling_pairs(levels[sample], amounts[sample], folds.parts[sample]) if many else []
        pairs += [(i, i) for i in sorted({*many, *itertools.chain(*pairs)})]
        self.means, self.fold_of = Means.none(), folds.of
        if not pairs:
            return
        crosses = np.array(pairs)
        keys = keys_of(levels, crosses)
        known, counts = np.unique(keys, return_counts=True)
        known = np.sort(known[np.argsort(-counts, kind="stable")[: MOST_VALUES // (2 + amounts.shape[1])]])
        self.places = _places(known, keys).astype(np.int32)
        del keys
        by_fold = np.zeros(((FOLDS + 1) * (len(known) + 1), amounts.shape[1]))
        self.own = np.empty((*self.places.shape, amounts.shape[1]), np.float32)
        for k, places in enumerate(self.places.T):
            counted = amounts * (places < len(known))[:, None]
            by_fold += _sums(folds.of * (len(known) + 1) + places, counted, len(by_fold))
            self.own[:, k] = _alongside(places, folds.parts, counted)
        by_fold = by_fold.reshape(FOLDS + 1, len(known) + 1, -1)
        self.without = (by_fold.sum(axis=0) - by_fold).astype(np.float32)  # the last leaves out no fold
        self.center, self.scale = 0.0, 1.0
        typical = self.inputs(sample, 0).reshape(-1, amounts.shape[1])
        self.center, self.scale = typical.mean(axis=0), np.maximum(typical.std(axis=0), 0.1)
        values = (_inputs(by_fold.sum(axis=0)) - self.center) / self.scale
        self.means = Means(crosses, known, values.astype(np.float32))

    def inputs(self, rows: Array, fold: int) -> Array:
        """For some training rows, while that fold is held out."""
        result = np.empty((len(rows), *self.own.shape[1:]), np.float32)
        for part in row_slices(len(rows), 8 * result[0].size):
            some = rows[part]
            own = self.own[some] * (self.fold_of[some] != fold)[:, None, None]
            result[part] = (_inputs(self.without[fold][self.places[some]] - own) - self.center) / self.scale
        return result.reshape(len(rows), -1)
