"""Targets: leaving out wild ones, and the scale on which the rest are learnt."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.rows import Array
from ..spec.losses import Loss
from .frames import listing

MANY_CLASSES = 8  # only so many have a say in how columns are read and encoded
WILD_GAP = 8  # a wild target lies so many times further from the median than any tame one
WILD_SHARE = 0.005  # of the rows at most, or three
LEAST_TAME, TAIL = 20, 10  # targets by which others are judged: in all, and next to a gap
NINES = [10**digits - 1 for digits in range(4, 16)] + [1 - 10**digits for digits in range(3, 16)]


@dataclass
class Scaling:
    """A target is `shift + scale * output` or, where `logged`, the exponential of that times `lift`."""

    shift: Array
    scale: Array
    logged: Array
    lift: Array  # from the geometric mean to the mean
    bounds: tuple[float, float] | None = None  # format 1 clips to the range of training

    @classmethod
    def of(cls, y: Array, weights: Array, loss: Loss, logged: Array) -> "Scaling":
        y = np.log(y, out=y.copy(), where=logged)
        unit = np.abs(y).max(axis=0).clip(1e-300)  # keeps the squares of huge and tiny targets in range
        y /= unit
        mean = np.where(np.ptp(y, axis=0) > 0, np.average(y, axis=0, weights=weights), y[0])
        if loss.link == "exp":
            return cls(0 * mean, unit * mean, logged, np.ones(len(mean)))
        spread = np.average((y - mean) ** 2, axis=0, weights=weights) ** 0.5
        return cls(unit * mean, unit * spread, logged, np.ones(len(mean)))

    def apply(self, y: Array) -> Array:
        scale = np.where(self.scale > 0, self.scale, 1)
        return np.log(y, out=y.copy(), where=self.logged) / scale - self.shift / scale

    def undo(self, outputs: Array, lifted: bool = True) -> Array:
        y: Array = self.shift + self.scale * outputs
        if self.logged.any():
            y = np.exp(y, out=y, where=self.logged) * (self.lift if lifted else 1)
        return y if self.bounds is None else y.clip(*self.bounds)

    def to_json(self) -> dict[str, Any]:
        return {name: np.asarray(value).tolist() for name, value in vars(self).items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any] | list[float]) -> "Scaling":
        if isinstance(saved, list):  # format 1
            unit, mean, spread, low, high = saved
            saved = {"shift": [unit * mean], "scale": [unit * spread], "logged": [0], "lift": [1]}
            saved["bounds"] = unit * low, unit * high
        rows = [saved[name] for name in ("shift", "scale", "logged", "lift")]
        shift, scale, logged, lift = np.asarray_chkfinite(rows, float).reshape(4, -1)
        bounds = saved["bounds"] and (float(saved["bounds"][0]), float(saved["bounds"][1]))
        return cls(shift, scale, logged > 0, lift, bounds)


def summary(y: Array, classes: int) -> Array:
    """A few numbers for each row, against which columns are judged: targets, or flags for common classes."""
    if not classes:
        first = y[:, :MANY_CLASSES] / np.abs(y[:, :MANY_CLASSES]).max(axis=0).clip(1e-300)
        return (first - first.mean(axis=0)) / first.std(axis=0).clip(1e-300)  # type: ignore[no-any-return]
    commonest = np.argsort(-np.bincount(y, minlength=classes), kind="stable")
    return (y[:, None] == commonest[: 1 if classes == 2 else MANY_CLASSES]).astype(np.float64)  # type: ignore[no-any-return]


def skewed(y: Array) -> Array:
    """Which targets are positive, with a long upper tail that taking logs would even out."""

    def skew(x: Array) -> float:
        return float(np.mean(summary(x[:, None], 0) ** 3))

    return np.array([x.min() > 0 and skew(x) > max(1, 2 * abs(skew(np.log(x)))) for x in y.T])


def _gap_codes(y: Array) -> Array:
    """Which targets are codes for a gap, such as 999999 or -999.9, far beyond all the others."""
    nines = np.isin(np.trunc(y), NINES)
    if (~nines).sum() < LEAST_TAME:
        return np.zeros(len(y), bool)
    distances = np.abs(y / 2 - np.median(y[~nines] / 2))
    reach = distances[~nines].max()
    return nines & (distances / WILD_GAP > reach) & (reach > 0)  # type: ignore[no-any-return]


def _far_groups(y: Array) -> list[Array]:
    """For each wide gap among the fifth of the targets furthest from the median, the rows beyond it."""
    distances = np.abs(y / 2 - np.median(y / 2))
    order = np.argsort(-distances)[: np.count_nonzero(distances)]
    logs = np.log(distances[order])
    places = np.arange(min(len(order) // 5, len(order) - TAIL))
    gaps = logs[places] - logs[places + 1]
    # A heavy tail has wide gaps of its own, but seldom one of thrice the span of the next ten values.
    spans = logs[places + 1] - logs[places + TAIL]
    return [order[: place + 1] for place in places[gaps > np.maximum(np.log(WILD_GAP), 3 * spans)]]


def _listed(numbers: Array) -> str:
    return listing(dict.fromkeys(numbers.tolist()), 5)


def tame(y: Array, weights: Array) -> Array:
    """The weights, with zero for codes for a gap and for a few targets far beyond all the others.

    More than a few may be real, so they stay, with a warning.
    """
    rows = np.flatnonzero(weights)
    if len(rows) < LEAST_TAME:
        return weights
    coded, few = _gap_codes(y[rows]), max(WILD_SHARE * len(rows), 3)
    wild, rest = rows[coded], rows[~coded]
    for far in (rest[group] for group in _far_groups(y[rest])):
        if len(far) <= few:
            wild = np.union1d(wild, far)
        else:
            warnings.warn(
                f"y is far beyond its other values in {len(far):,} rows ({_listed(y[far])}), "
                "which will sway the fit: if those are gaps or mistakes, remove or correct them",
                stacklevel=3,
            )
    if not len(wild):
        return weights
    warnings.warn(
        f"y is far beyond its other values in row{'s' * (len(wild) > 1)} {_listed(wild + 1)} "
        f"({_listed(y[wild])}; the first row is 1), which the model leaves out",
        stacklevel=3,
    )
    weights = weights.copy()
    weights[wild] = 0
    return weights
