"""Which rows must stay together, and the folds that keep them so."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data import splits
from ..data.rows import Array

FOLDS, PARTS = 5, 4  # each fold has so many parts
# How often a row would occur if the columns were independent:
BY_CHANCE = 5  # from here on, equal rows are not copies of one
RARELY = 0.5  # below this, a later row that equals it is the same case again


@dataclass
class Folds:
    """A unit is a group, or a row with its copies. It lies in one part of one fold."""

    of: Array  # each row's fold; if `timed`, each is a stretch of time, and the first is the latest
    parts: Array  # each row's part, numbered across the folds
    patterns: Array  # a number that equal rows share
    rare: Array  # whether a row's target is evidence about a later row that equals it
    timed: bool


def ranks(name: str, given: Any, rows: int) -> Array | None:
    """`groups` or `time` as whole numbers. Those of `time` keep its order."""
    if given is None:
        return None
    if np.shape(given) != (rows,):
        raise ValueError(f"{name} must have one value for each of the {rows:,} rows, not {np.shape(given)}")
    column = pd.Series(given).infer_objects()
    if name == "time" and pd.api.types.infer_dtype(column) == "string":
        try:
            column = pd.to_datetime(column, format="ISO8601", utc=True)
        except ValueError:
            raise ValueError("time must be numbers, dates or text such as 2024-01-31: convert it") from None
    if (missing := column.isna()).any():
        raise ValueError(f"{name} is missing in row {np.argmax(missing) + 1}")
    return pd.factorize(column, sort=name == "time")[0]  # type: ignore[no-any-return]


def _codes(values: Array) -> Array:
    return pd.factorize(values, use_na_sentinel=False)[0]  # type: ignore[no-any-return]


def _paired(codes: Array, others: Array) -> Array:
    return _codes(codes * (others.max() + 1) + others)


def _patterns(columns: Iterable[Array], rows: int) -> tuple[Array, Array]:
    """A number that equal rows share, and how often each row would occur by chance."""
    patterns, expected = np.zeros(rows, np.int64), np.full(rows, float(rows))
    for codes in map(_codes, columns):
        patterns = _paired(patterns, codes)
        expected *= np.bincount(codes)[codes] / rows
    return patterns, expected


def _copies(patterns: Array, expected: Array, y: Array) -> tuple[Array, int]:
    """A number that a row shares with its copies, and how many times over the whole table is repeated."""
    labelled = patterns
    for target in y.reshape(len(y), -1).T:
        labelled = _paired(labelled, _codes(target))
    counts = np.bincount(labelled)
    times = int(np.gcd.reduce(counts)) if len(counts) > 10 * FOLDS else 1  # a few share a factor by accident
    runs = _paired(labelled, pd.Series(labelled).groupby(labelled).cumcount().to_numpy() // times)
    return _codes(np.where(expected < BY_CHANCE * times, patterns, -1 - runs)), times


def copies(columns: Iterable[Array], y: Array) -> Array:
    """A number for each row, which its copies share."""
    return _copies(*_patterns(columns, len(y)), y)[0]


def make(
    columns: Iterable[Array], y: Array, groups: Array | None, time: Array | None, rng: np.random.Generator
) -> Folds:
    """Folds that share each class or range of the target evenly, or that follow the time."""
    patterns, expected = _patterns(columns, len(y))
    units, times = _copies(patterns, expected, y) if groups is None else (_codes(groups), 0)
    count, of = int(units.max()) + 1, np.zeros(len(y), np.int64)
    if groups is not None and count < 2:
        raise ValueError("groups has only one value, which leaves no other group to judge the model by")
    if time is None:
        for fold, rows in enumerate(splits.folds(y.reshape(len(y), -1)[:, 0], FOLDS, rng, units)):
            of[rows] = fold
        parts = of * PARTS + rng.integers(PARTS, size=count)[units]
    else:
        latest_first = np.argsort(-np.bincount(units, time) / np.bincount(units), kind="stable")
        parts = (np.argsort(latest_first) * FOLDS * PARTS // count)[units]
    rare = (expected < RARELY) & (times == 1 and time is None)
    return Folds(parts // PARTS, parts, patterns, rare, time is not None)
