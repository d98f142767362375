"""What `quantize` costs on held-out rows, and saves in size."""

import os
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from bench import report
from bench.data import FOLDER_VARIABLES, Array

SAMPLE_ROWS = 2000


def _images(name: str) -> tuple[Any, Array, Array, Array]:
    from fastmlp import MLP, Dense, datasets

    X, y, X_test, y_test = datasets.load(name, root=os.environ.get(FOLDER_VARIABLES[name]))
    model = MLP(784, [Dense(256, "relu"), Dense(128, "relu"), Dense(10)], rescale=(1 / 255, 0))
    model.fit(X, y, 5, 128, schedule="cosine", progress=False)
    return model, X, X_test, y_test


def _regression(noise: float) -> tuple[Any, Array, Array, Array]:
    """A smooth function of eight columns, whose sizes run from 0.001 to 10,000."""
    from fastmlp import MLP, Dense

    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (40_000, 8))
    y = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + np.tanh(X[:, 3:].sum(axis=1)) + rng.normal(0, noise, len(X))
    X *= np.logspace(-3, 4, 8)
    model = MLP(8, [Dense(256, "relu"), Dense(128, "relu"), Dense(1)], "squared_error", standardize=True)
    model.fit(X[10_000:], y[10_000:], 20, 64, schedule="cosine", progress=False)
    return model, X[10_000:], X[:10_000], y[:10_000]


TASKS: dict[str, Callable[[], tuple[Any, Array, Array, Array]]] = {
    "mnist": partial(_images, "mnist"),
    "fashion-mnist": partial(_images, "fashion-mnist"),
    "noisy-regression": partial(_regression, 0.3),
    "exact-regression": partial(_regression, 0),
}


def _score(model: Any, X: Array, y: Array) -> str:
    if model.loss.classifies:
        return f"{model.evaluate(X, y)['accuracy']:.2%}"
    return f"RMSE {np.sqrt(np.square(model.predict(X) - y).mean()):.5f}"


def table(names: list[str]) -> str:
    rows = []
    for name in names:
        model, X, X_test, y_test = TASKS[name]()
        small = model.quantize(X[:SAMPLE_ROWS])
        size = len(pickle.dumps(small)) / sum(array.nbytes for array in model.state_dict().values())
        scores = (_score(one, X_test, y_test) for one in (model, small))
        cells = name, *scores, ", ".join(small.quantization.forms), f"{size:.0%}"
        rows.append(dict(zip(("Task", "float32", "Quantised", "Forms", "Size"), cells, strict=True)))
    return report.markdown(rows)
