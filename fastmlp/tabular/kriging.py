"""Fitting `Neighbours`, and predicting each fold's rows from the other folds' with the same sums."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import lapack
from scipy.optimize import minimize_scalar

from ..data.rows import Array, row_slices
from ..model import MLP
from .crew import Crew
from .folds import FOLDS
from .members import Advance
from .neighbours import Neighbours, extended
from .portfolio import Locality
from .task import Task

MOST_INPUTS, MOST_DIMENSIONS = 512, 64
KEPT_VARIANCE = 0.999
SAMPLE_ROWS = 10_000  # that settle the space
CORE = 0.4  # a cell's own points, at most, as a share of its members
NOISES = (0.01, 0.06, 0.36, 2.2)  # the ridges tried, in a space of unit variance
LEAST_REPEATS, MOST_TRUST = 20, 0.95


class Space(NamedTuple):
    inputs: Array  # positions
    projection: Array  # (inputs, dimensions), to points of unit variance


def _sample(task: Task, rng: np.random.Generator) -> Array:
    return task.inputs(rng.permutation(len(task.table))[: min(SAMPLE_ROWS, 2**24 // task.width)], FOLDS)


def _telling(spreads: Array) -> Array:
    return np.sort(np.argsort(-spreads, kind="stable")[: min(MOST_INPUTS, np.count_nonzero(spreads > 1e-9))])


def _principal(X: Array, inputs: Array, weights: Array) -> Space:
    """The main axes of these inputs times the weights."""
    weighted = (X[:, inputs] - X[:, inputs].mean(axis=0)) @ weights
    spectrum, axes = np.linalg.eigh(weighted.T @ weighted / len(X))
    needed = int((spectrum.cumsum() > (1 - KEPT_VARIANCE) * spectrum.sum()).sum())
    kept = slice(len(axes) - min(max(needed, 16), MOST_DIMENSIONS, len(axes)), None)
    return Space(inputs, weights @ axes[:, kept] / (np.sqrt(spectrum[kept].sum()) or 1))


def weighted_space(task: Task, importance: Array, rng: np.random.Generator) -> Space:
    """In which each column's variance is its importance."""
    X, gains = _sample(task, rng), task.encoding.gains(task.width, 1, ramps=0, means=0)
    variances = X.var(axis=0, dtype=float) * gains**2
    gains = gains * np.sqrt(importance / (task.by_column(variances) + 1e-9))[task.owners[:, 0]]
    inputs = _telling(X.std(axis=0, dtype=float) * gains)
    return _principal(X, inputs, np.diag(gains[inputs]))


def learnt_space(task: Task, network: MLP, rng: np.random.Generator) -> Space:
    """That of the network's first product. The means are left out, as a row's differ from fold to fold."""
    X, weights = _sample(task, rng), network.state_dict()["0.weight"][: task.width].astype(float)
    spreads = X.std(axis=0, dtype=float) * np.linalg.norm(weights, axis=1)
    inputs = _telling(spreads * task.encoding.gains(task.width, 1, 1, means=0))
    return _principal(X, inputs, weights[inputs])


def _halves(points: Array, most: float) -> list[Array]:
    """The centres of parts of at most so many points, cut again and again across their longest axis."""
    center = points.mean(axis=0)
    if len(points) <= most:
        return [center]
    offsets = points - center
    order = np.argsort(offsets @ np.linalg.eigh(offsets.T @ offsets)[1][:, -1], kind="stable")
    return [found for half in np.array_split(order, 2) for found in _halves(points[half], most)]


def _squares(points: Array, others: Array) -> Array:
    """The softened squared distances."""
    return np.c_[points, np.ones(len(points)), np.square(points).sum(axis=1)] @ extended(others)  # type: ignore[no-any-return]


def _nearest(points: Array, centers: Array) -> Array:
    pieces = row_slices(len(points), len(centers))
    return np.concatenate([_squares(points[rows], centers).argmin(axis=1) for rows in pieces])


@dataclass
class _Cells:
    """Equal rows of one fold are one point, with their total weight and their mean targets."""

    points: Array
    weights: Array
    targets: Array
    folds: Array
    size: int

    def __post_init__(self) -> None:
        most = self.size * (CORE if len(self.points) > self.size else 1)
        self.centers = np.array(_halves(self.points, most))
        for _ in range(3):
            homes = _nearest(self.points, self.centers)
            self.centers = pd.DataFrame(self.points).groupby(homes).mean().to_numpy()
        self.homes = _nearest(self.points, self.centers)
        self.depths = np.square(self.points - self.centers[self.homes]).sum(axis=1)

    def members(self, cell: int) -> Array:
        """Its own points, and those that lie nearest to its border."""
        center = self.centers[cell]
        excess = np.square(self.points - center).sum(axis=1) - self.depths
        apart = np.linalg.norm(self.centers - center, axis=1)[self.homes]
        return np.argsort(np.where(self.homes == cell, -1, excess / (apart + 1e-12)), kind="stable")[
            : self.size
        ]

    def solve(self, cell: int, noise: float, advance: Advance) -> tuple[Array, Array, Array, Array]:
        """The cell's members, slopes and intercept, and its own points as the other folds predict them.

        The covariance of two points is a constant less their distance.
        """
        members, own = self.members(cell), np.flatnonzero(self.homes == cell)
        mean = np.average(self.targets[members], axis=0, weights=self.weights[members])
        around = self.points[members]
        covariance = np.sqrt(_squares(around, around))
        constant = MOST_DIMENSIONS**0.5 * covariance.max()  # enough to be positive definite
        np.subtract(constant, covariance, out=covariance)
        covariance[np.diag_indices(len(members))] += noise / self.weights[members]
        inverse = lapack.dpotri(lapack.dpotrf(covariance.T, overwrite_a=True)[0], overwrite_c=True)[0]
        inverse += np.triu(inverse, 1).T
        factors = inverse @ (self.targets[members] - mean)
        predicted = np.empty((len(own), len(mean)))
        for fold in np.unique(self.folds[own]):
            out, asked = np.flatnonzero(self.folds[members] == fold), self.folds[own] == fold
            block = inverse.T[out]
            without = factors - block.T @ np.linalg.solve(block[:, out], factors[out])
            predicted[asked] = (
                mean + (constant - np.sqrt(_squares(self.points[own[asked]], around))) @ without
            )
        advance(1)
        return members, -factors, mean + constant * factors.sum(axis=0), predicted

    def best_noise(self, crew: Crew) -> float:
        """Judged on a few cells."""
        tried = np.unique(self.homes)[:: max(len(self.centers) // 3, 4)].tolist()
        own = np.concatenate([np.flatnonzero(self.homes == cell) for cell in tried])
        solved = crew.run([partial(self.solve, cell, noise) for noise in NOISES for cell in tried])
        predicted = np.concatenate([result[-1] for result in solved]).reshape(len(NOISES), len(own), -1)
        return NOISES[
            int(np.argmin(np.square(predicted - self.targets[own]).sum(axis=2) @ self.weights[own]))
        ]


def fit(task: Task, space: Space, locality: Locality, crew: Crew) -> tuple[Neighbours, Array, Array] | None:
    """The member, each row's point and its estimate from other folds; None if it would be too large."""
    goal, folds = task.goal, task.folds
    _, firsts, point_of = np.unique(folds.patterns * FOLDS + folds.of, return_index=True, return_inverse=True)
    inputs, projection = space
    each = 4 * (projection.shape[1] + 2 * goal.outputs + 1) + 4 * (1 + goal.outputs) * 2 / CORE
    if not len(inputs) or len(firsts) * each > locality.most_bytes:
        return None
    pieces = [
        task.inputs(firsts[rows], FOLDS)[:, inputs] @ projection
        for rows in row_slices(len(firsts), task.width)
    ]
    points = np.concatenate(pieces).astype(np.float32)
    weights, wanted = np.bincount(point_of, goal.weights), goal.wanted(np.arange(len(point_of)))
    targets = np.column_stack([np.bincount(point_of, goal.weights * column) / weights for column in wanted.T])
    cells = _Cells(points.astype(float), weights, targets, folds.of[firsts], min(locality.size, len(points)))
    noise, count = cells.best_noise(crew), len(cells.centers)
    works = [locality.work(len(point_of)) / count] * count
    members, slopes, intercepts, held = zip(
        *crew.run([partial(cells.solve, i, noise) for i in range(count)], works), strict=True
    )
    predicted = np.empty_like(targets)
    predicted[np.argsort(cells.homes, kind="stable")] = np.concatenate(held)
    solution = np.array(members, np.int32), np.array(slopes, np.float32), np.array(intercepts)
    memory = np.zeros(len(points), np.float32), targets
    return (
        Neighbours(inputs, projection, points, cells.centers, *solution, *memory),
        point_of,
        predicted[point_of],
    )


def trust(task: Task, point_of: Array, rows: Array, predicted: Array) -> Array:
    """For each point, how far its own targets should outweigh the ensemble for a row that repeats it.

    Each repeated row is predicted from its equals and from the ensemble's out-of-fold prediction.
    """
    goal, counts = task.goal, np.bincount(point_of)
    repeated = task.folds.rare[rows] & (counts[point_of[rows]] > 1)
    if repeated.sum() < LEAST_REPEATS:
        return np.zeros(len(counts), np.float32)
    rows, predicted, wanted = rows[repeated], predicted[repeated], goal.wanted(np.arange(len(point_of)))
    sums = np.column_stack([np.bincount(point_of, column) for column in wanted.T])
    others = counts[point_of[rows], None] - 1
    theirs = (sums[point_of[rows]] - wanted[rows]) / others

    def share(count: Array, exponent: float) -> Array:
        return MOST_TRUST * count / (count + np.exp(exponent))  # type: ignore[no-any-return]

    def cost(exponent: float) -> float:
        return float(goal.losses(predicted + share(others, exponent) * (theirs - predicted), rows).sum())

    exponent = minimize_scalar(cost, bounds=(-3, 8), options={"xatol": 0.05}).x
    return (share(counts, exponent) * (np.bincount(point_of, task.folds.rare) > 0)).astype(np.float32)
