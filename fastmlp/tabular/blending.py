"""Calibrating and weighing an ensemble's families on their out-of-fold predictions."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import softmax

from ..data.rows import Array
from .ensemble import linked
from .task import Goal

LEAST_SHARE = 0.04  # that is worth serving
PRIOR = 0.5  # the precision of the prior on the shares' logarithms


def sharpness(logits: Array, goal: Goal, rows: Array) -> float:
    """The factor on the logits that minimises log loss. A prior keeps it near 1 when rows are few."""

    def cost(exponent: float) -> float:
        return float(2 * exponent**2 + goal.losses(linked("softmax", logits * np.exp(exponent)), rows).sum())

    if not goal.classes:
        return 1.0
    return float(np.exp(minimize_scalar(cost, bounds=(-2, 1.5), options={"xatol": 0.01}).x))


def _likeliest(predictions: Array, goal: Goal, rows: Array) -> Array:
    """The mixture of (members, rows, outputs) predictions, under a prior for equal shares."""
    picked = predictions[:, np.arange(len(rows)), goal.y[rows]] if goal.classes else predictions
    weights = goal.weights[rows]

    def cost(scores: Array) -> float:
        mixed = np.tensordot(softmax(scores), picked, 1)
        if goal.classes:
            misfit = -weights @ np.log(mixed + 1e-12)
        else:  # errors of unknown scale
            misfit = len(rows) / 2 * np.log(goal.losses(mixed, rows).mean() + 1e-12)
        return float(misfit + PRIOR * scores @ scores / 2) / len(rows)

    return softmax(minimize(cost, np.zeros(len(predictions)), method="L-BFGS-B").x)  # type: ignore[no-any-return]


def shares(predictions: Array, goal: Goal, rows: Array, most: int) -> Array:
    """Shares for at most so many of the predictions. The least is dropped, again and again."""
    kept = np.arange(len(predictions))
    while (found := _likeliest(predictions[kept], goal, rows)).min() < LEAST_SHARE or len(kept) > most:
        kept = np.delete(kept, found.argmin())
    return np.bincount(kept, found, len(predictions))
