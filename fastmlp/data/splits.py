"""Holding rows out. Rows are ranked by their target, and taken at even steps along that ranking."""

import numpy as np

from .rows import Array


def ranked(y: Array, rng: np.random.Generator) -> Array:
    """The positions of the rows, sorted by a target of one column, and otherwise in random order."""
    order = rng.permutation(len(y))
    return order[np.argsort(y.reshape(-1)[order], kind="stable")] if y.size == len(y) else order


def held_count(share: float, rows: int) -> int:
    held = max(round(share * rows), 1)
    if held >= rows:
        raise ValueError(f"validation={share} leaves none of the {rows} rows to train on")
    return held


def require_weight(share: float, *sides: float) -> None:
    """Refuse a split if the total weight of one of its sides is zero."""
    if not all(sides):
        raise ValueError(f"validation={share} leaves only rows of weight zero on one side of the split")


def _ranks(y: Array, rng: np.random.Generator, groups: Array | None) -> Array:
    """Each row's place in the ranking. The rows of a group share a place, by the target of the first."""
    if groups is None:
        return np.argsort(ranked(y, rng))
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    return np.argsort(ranked(y[firsts], rng))[members]


def hold_out(
    y: Array, share: float, rng: np.random.Generator, groups: Array | None = None
) -> tuple[Array, Array]:
    """The positions of the rows to train on and to hold out, with each class shared in proportion."""
    ranks = _ranks(y, rng, groups)
    places = int(ranks.max()) + 1
    count = held_count(share, places)
    held = np.isin(ranks, (2 * np.arange(count) + 1) * places // (2 * count))
    return np.flatnonzero(~held), np.flatnonzero(held)


def folds(y: Array, count: int, rng: np.random.Generator, groups: Array | None = None) -> list[Array]:
    """The positions of the rows that each fold holds out."""
    turns = _ranks(y, rng, groups) % count
    return [np.flatnonzero(turns == fold) for fold in range(count)]
