"""A regression's targets: leaving out wild ones, and the scale on which the rest are learnt."""

import warnings

import numpy as np

from ..data.rows import Array
from .frames import listing

WILD_GAP = 8  # a wild target lies so many times further from the median than any tame one
WILD_SHARE = 0.005  # of the rows at most, or three


def tame(y: Array, weights: Array) -> Array:
    """The weights, with zero for the few targets that lie far beyond all the others."""
    rows = np.flatnonzero(weights)
    if len(rows) < 20:
        return weights
    distances = np.abs(y[rows] / 2 - np.median(y[rows] / 2))
    furthest = np.argsort(-distances)[: max(int(WILD_SHARE * len(rows)), 3) + 1]
    ranked = distances[furthest]
    gaps = np.flatnonzero((ranked[:-1] / WILD_GAP > ranked[1:]) & (ranked[1:] > 0))
    if not len(gaps):
        return weights
    wild = np.sort(rows[furthest[: gaps[-1] + 1]])
    warnings.warn(
        f"y is far beyond its other values in row{'s' * (len(wild) > 1)} {listing((wild + 1).tolist(), 5)} "
        f"({listing(y[wild].tolist(), 5)}; the first row is 1), which the model leaves out",
        stacklevel=3,
    )
    weights = weights.copy()
    weights[wild] = 0
    return weights
