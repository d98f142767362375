"""A workload's rows and first weights: seeded, so that every process makes the same."""

import os
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from bench.workloads import Workload

Array = NDArray[Any]
FOLDER_VARIABLES = {"mnist": "FASTMLP_MNIST", "fashion-mnist": "FASTMLP_FASHION"}


def examples(case: Workload) -> tuple[Any, Array]:
    """Inputs (an array, or CSR for text), and labels or one-hot targets."""
    X, y = _examples(case.data, case.rows, case.widths[0], case.widths[-1], case.dtype)
    return X, y if case.loss == "cross_entropy" else np.eye(case.widths[-1], dtype=case.dtype)[y]


def row_weights(case: Workload) -> Array | None:
    return np.random.default_rng(2).random(case.rows).astype(case.dtype) if case.weighted else None


def requests(case: Workload) -> list[Array]:
    """One batch for each call in a turn, cycling through at most 64 different ones."""
    X, _ = examples(case)
    starts = np.arange(case.repeats) % min(64, case.rows // case.batch) * case.batch
    return [X[start : start + case.batch] for start in starts]


def initial_state(case: Workload) -> dict[str, Array]:
    """Glorot-uniform weights, under the names of `MLP.state_dict`."""
    rng = np.random.default_rng(0)
    state = {}
    for i, (inputs, units) in enumerate(pairwise(case.widths)):
        state[f"{i}.weight"] = rng.uniform(-1, 1, (inputs, units)) * np.sqrt(6 / (inputs + units))
        if case.batch_norm and i < len(case.widths) - 2:
            fills = {"gamma": 1, "beta": 0, "running_mean": 0, "running_var": 1}
        elif case.residual and i < len(case.widths) - 2:
            fills = {"bias": 0, "gamma": 1, "beta": 0}
        else:
            fills = {"bias": 0}
        state |= {f"{i}.{name}": np.full(units, fill) for name, fill in fills.items()}
    return {name: value.astype(case.dtype) for name, value in state.items()}


@lru_cache(1)
def _examples(data: str, rows: int, columns: int, classes: int, dtype: str) -> tuple[Any, Array]:
    rng = np.random.default_rng(1)
    if data == "text":
        X, y = _documents(rng, rows, columns, classes)
    elif data == "gaussian":
        X = rng.standard_normal((rows, columns))
        y = (X @ rng.standard_normal((columns, classes))).argmax(1)
    else:
        pixels, labels = _images(data.removesuffix("-normalised"))
        X, y = pixels[:rows].astype(dtype) / 255, labels[:rows]
        if data.endswith("-normalised"):
            X = (X - 0.1307) / 0.3081
    return X.astype(dtype, copy=False), y.astype(np.int64)


@cache
def _images(name: str) -> tuple[Array, Array]:
    from fastmlp.datasets import load

    X, y, _, _ = load(name, root=os.environ.get(FOLDER_VARIABLES[name]))
    return X, y


def _documents(rng: np.random.Generator, rows: int, words: int, topics: int) -> tuple[Any, Array]:
    """Unit-length bags of about 100 distinct words under Zipf's law; a fifth come from the topic's own."""
    frequency = 1 / np.arange(1, words + 1)
    ranks = rng.choice(words, (rows, 122), p=frequency / frequency.sum())
    y = rng.integers(topics, size=rows)
    topical = rng.random(ranks.shape) < 0.2
    ranks = np.where(topical, (ranks + 1000 * (y[:, None] + 1)) % words, ranks)
    columns = rng.permutation(words)[ranks].ravel().astype(np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * np.int32(ranks.shape[1])
    X = scipy.sparse.csr_array((np.ones(columns.size), columns, starts), (rows, words))
    X.sum_duplicates()
    X.data = 1 + np.log(X.data)
    X.data /= np.repeat(np.sqrt(X.power(2).sum(1)), np.diff(X.indptr))
    return X, y
