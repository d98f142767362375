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
