"""Measures of predictions, beside those of a trivial guess."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.rows import Array
from .console import Report

Scores = dict[str, float]
_TITLES = {
    "log_loss": "log loss",
    "auc": "AUC",
    "below": "at or below",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R2",
}


def of_classes(labels: Array, shares: Array, probabilities: bool = True) -> Scores:
    """A label of -1, a class unknown to the model, is always wrong and is left out of the log loss."""
    scores = {"accuracy": float(np.mean(shares.argmax(axis=1) == labels))}
    if probabilities and (known := np.flatnonzero(labels >= 0)).size:
        scores["log_loss"] = float(0 - np.log(np.maximum(shares[known, labels[known]], 1e-15)).mean())
    return scores


def of_detection(labels: Array, shares: Array, sought: Iterable[int]) -> Scores:
    """AUC, precision and recall for each `sought` class against the rest, averaged over those that occur."""
    from scipy.stats import rankdata

    best, figures = shares.argmax(axis=1), []
    for i in sought:
        if found := int((real := labels == i).sum()):
            pairs, hits = found * (len(real) - found), (real & (best == i)).sum()
            wins = rankdata(shares[:, i])[real].sum() - found * (found + 1) / 2
            auc, precision = wins / pairs if pairs else np.nan, hits / max((best == i).sum(), 1)
            figures.append((auc, precision, hits / found))
    means = np.mean(figures or [(np.nan, np.nan, np.nan)], axis=0).tolist()
    return dict(zip(("auc", "precision", "recall"), means, strict=True))


def of_numbers(truth: Array, predicted: Array | float) -> Scores:
    unit = float(np.abs(truth).max()) or 1.0  # keeps the squares in range
    errors, variance = (predicted - truth) / unit, float(np.var(truth / unit, axis=0).mean())
    square = float(np.mean(errors**2))
    return {
        "rmse": unit * square**0.5,
        "mae": unit * float(np.abs(errors).mean()),
        "r2": 1 - square / variance if variance else float("nan"),
    }


def show(report: Report, scores: Scores, baseline: Scores | None = None, guess: str = "") -> None:
    def spell(name: str, value: float) -> str:
        if name in ("accuracy", "precision", "recall", "below"):
            return f"{value:.2%}"
        if name in ("r2", "auc"):
            return f"{value:z.3f}"
        return f"{value:,.0f}" if 1e4 <= abs(value) < 1e15 else f"{value:.4g}"

    columns = {"test": scores} | ({"baseline": baseline} if baseline else {})
    rows = [
        [_TITLES.get(name, name), *(spell(name, one[name]) for one in columns.values())] for name in scores
    ]
    report.table([["", "model", f"baseline ({guess})"], *rows] if baseline else rows)
    report.facts |= {f"{role}_{name}": value for role, one in columns.items() for name, value in one.items()}


def probability_columns(classes: Iterable[Any], shares: Array) -> list[tuple[str, Array]]:
    return [
        (f"probability_{name}", column) for name, column in zip(classes, shares.T.astype("f4"), strict=True)
    ]
