"""Calibrating and weighing families of networks on their out-of-fold predictions."""

import numpy as np
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax

from ..data.rows import Array


def sharpness(logits: Array, y: Array, weights: Array) -> float:
    """The factor on the logits that minimises log loss. A prior keeps it near 1 when rows are few."""

    def cost(exponent: float) -> float:
        chances = log_softmax(logits * np.exp(exponent), axis=1)[np.arange(len(y)), y]
        return float(2 * exponent**2 - (weights * chances).sum())

    return float(np.exp(minimize_scalar(cost, bounds=(-2, 1.5), options={"xatol": 0.01}).x))


def shares(predictions: list[Array], y: Array, weights: Array, classifies: bool) -> Array:
    """The likeliest mixture of the predictions, each (rows, outputs), under a prior for equal shares."""
    picked = np.array([p[np.arange(len(y)), y if classifies else 0] for p in predictions])

    def cost(scores: Array) -> float:
        mixed = (softmax(scores)[:, None] * picked).sum(axis=0)
        if classifies:
            misfit = -(weights * np.log(mixed + 1e-12)).sum()
        else:  # Gaussian errors of unknown variance
            misfit = len(y) / 2 * np.log((weights * (mixed - y) ** 2).mean() + 1e-12)
        return float(misfit + np.square(scores).sum() / 2) / len(y)

    return softmax(minimize(cost, np.zeros(len(predictions))).x)  # type: ignore[no-any-return]
