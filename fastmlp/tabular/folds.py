"""Which rows must stay together, and the folds that keep them so."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..data.rows import Array

FOLDS = 5
BY_CHANCE = 5  # where independent columns would give so many equal rows, those are not copies of one


@dataclass
class Ties:
    """Rows of one unit fall into one fold. With `times`, each fold is a stretch of time."""

    units: Array
    times: Array | None = None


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


def copies(columns: list[Array], y: Array) -> Array:
    """A number for each row, which its copies share.

    Equal rows are copies unless their values are so common that they would meet by chance. Even then,
    a table in which every row occurs k times over has its copies in runs of k.
    """
    patterns, expected = np.zeros(len(y), np.int64), np.full(len(y), float(len(y)))
    for codes in map(_codes, columns):
        patterns = _paired(patterns, codes)
        expected *= np.bincount(codes)[codes] / len(y)
    labelled = patterns
    for target in y.reshape(len(y), -1).T:
        labelled = _paired(labelled, _codes(target))
    fold = np.gcd.reduce(np.bincount(labelled))
    fold = fold if labelled.max() >= 10 * FOLDS else 1  # a few counts share a factor by accident
    runs = _paired(labelled, pd.Series(labelled).groupby(labelled).cumcount().to_numpy() // fold)
    return _codes(np.where(expected < BY_CHANCE * fold, patterns, -1 - runs))


def assign(y: Array, ties: Ties, rng: np.random.Generator) -> Array:
    """Each row's fold. The folds share each class or range of the target evenly, or follow the time."""
    sizes = np.bincount(ties.units)
    units = rng.permutation(np.flatnonzero(sizes))
    keys = np.bincount(ties.units, y if ties.times is None else ties.times)[units] / sizes[units]
    units = units[np.argsort(keys, kind="stable")]
    folds = np.zeros(len(sizes), int)
    folds[units] = np.arange(len(units)) % FOLDS
    if ties.times is not None:
        folds[units] = np.arange(len(units)) * FOLDS // len(units)
    return folds[ties.units]
