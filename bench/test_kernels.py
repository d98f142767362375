"""Each kernel beside the NumPy reference: `pytest bench/test_kernels.py`.

A case is the smallest network and call in which one kernel takes most of the time.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
from scipy import sparse

from fastmlp import MLP, SGD, Adam, Dense, Distortion, reference
from fastmlp.data.rows import Data
from fastmlp.model import learner_of

MODELS = {"fastmlp": MLP, "reference": reference.MLP}
CALLS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "forward": lambda model, X, y: model.layer_output(X),
    "weight gradient": lambda model, X, y: model.gradients(X, y, batch_statistics=True),
    "input gradient": lambda model, X, y: model.input_gradients(X, y),
    "loss": lambda model, X, y: model.evaluate(X, y),
    "step": lambda model, X, y: model.partial_fit(X, y, batch_size=X.shape[0]),
    "warp": lambda model, X, y: learner_of(model).backend.distort(Data(X), Distortion((28, 28)), 0),
}


@dataclass(frozen=True)
class Case:
    call: str
    rows: int
    inputs: int
    layer: Dense
    density: float = 1
    csr: bool = False
    loss: str = "squared_error"
    optimizer: SGD | Adam = SGD(0.01)  # noqa: RUF009 (it is frozen)


CASES = {
    "dense product": Case("forward", 256, 512, Dense(384)),
    "masked product": Case("forward", 256, 512, Dense(384), density=0.2),
    "CSR product": Case("forward", 256, 20_000, Dense(128), density=0.005, csr=True),
    "one-row product": Case("forward", 1, 512, Dense(384), density=0.5),
    "dense weight gradient": Case("weight gradient", 256, 512, Dense(384)),
    "masked weight gradient": Case("weight gradient", 256, 512, Dense(384), density=0.2),
    "input gradient": Case("input gradient", 256, 512, Dense(384)),
    "BatchNorm + ReLU, forward and backward": Case(
        "weight gradient", 256, 8, Dense(384, "relu", batch_norm=True)
    ),
    **{name: Case("forward", 256, 4, Dense(384, name)) for name in ("leaky_relu", "sigmoid", "silu", "tanh")},
    "dropout": Case("step", 256, 4, Dense(384, dropout=0.3)),
    **{
        name: Case("loss", 4096, 4, Dense(32), loss=name)
        for name in ("cross_entropy", "binary_cross_entropy", "squared_error", "huber", "quantile", "poisson")
    },
    "SGD": Case("step", 4, 512, Dense(384)),
    "momentum": Case("step", 4, 512, Dense(384), optimizer=SGD(0.01, 0.9)),
    "Adam": Case("step", 4, 512, Dense(384), optimizer=Adam(eps=1e-3)),
    "scatter": Case("step", 256, 20_000, Dense(32), density=0.005, csr=True),
    "distortion": Case("warp", 256, 784, Dense(1)),
}


def prepare(case: Case, engine: str) -> tuple[Any, Any, Any]:
    rng, shape = np.random.default_rng(0), (case.rows, case.inputs)
    X = rng.standard_normal(shape, np.float32) * (rng.random(shape, np.float32) < case.density)
    y = rng.random((case.rows, case.layer.units), np.float32)
    model = MODELS[engine](case.inputs, [case.layer], case.loss, case.optimizer, threads=1)
    return model, sparse.csr_array(X) if case.csr else X, y.argmax(1) if case.loss == "cross_entropy" else y


def outcome(case: Case, engine: str) -> dict[str, Any]:
    """What the call returns, and the state that it leaves."""
    model, X, y = prepare(case, engine)
    result = CALLS[case.call](model, X, y)
    returned = result if isinstance(result, dict) else {"value": result}
    return model.state_dict() | {f"result {name}": value for name, value in returned.items()}


@pytest.mark.parametrize("engine", MODELS)
@pytest.mark.parametrize("name", CASES)
def test_kernel(benchmark, name, engine):
    case = CASES[name]
    actual, expected = (outcome(case, model) for model in MODELS)
    for key, value in expected.items():
        np.testing.assert_allclose(actual[key], value, atol=1e-4 * max(np.abs(value).max(), 1), err_msg=key)
    benchmark.group = name
    benchmark(CALLS[case.call], *prepare(case, engine))
