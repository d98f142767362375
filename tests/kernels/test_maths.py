"""The vector functions, reached through a network that hands its input straight to them."""

import numpy as np
import pytest
from scipy.special import expit, ndtr

from fastmlp import MLP, Dense
from tests.support import DTYPES

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def identity(dtype, activation=None, loss="squared_error"):
    model = MLP(1, [Dense(1, activation)], loss, dtype=dtype)
    model.load_state_dict({"0.weight": [[1]], "0.bias": [0]})
    return model


def arguments(dtype, largest):
    sizes = np.concatenate([np.geomspace(1e-20, largest, 5000), np.linspace(0, largest, 20_000)[1:]])
    return np.concatenate([-sizes, sizes]).astype(dtype)


def error_in_eps(actual, exact):
    return (np.abs(actual - exact) / np.abs(exact)).max() / np.finfo(actual.dtype).eps


def test_exp(dtype):
    x = arguments(dtype, 86 if dtype == "float32" else 700)
    assert (
        error_in_eps(identity(dtype, loss="poisson").predict(x[:, None]), np.exp(x.astype(np.longdouble))) < 2
    )


@pytest.mark.parametrize(("name", "exact"), [("tanh", np.tanh), ("sigmoid", expit)])
def test_tanh_and_sigmoid(dtype, name, exact):
    x = arguments(dtype, 80)
    assert error_in_eps(identity(dtype, name).predict(x[:, None]), exact(x.astype(np.longdouble))) < 3


def test_gelu(dtype):
    x = arguments(dtype, 14)
    error = abs(identity(dtype, "gelu").predict(x[:, None]) / x - ndtr(x.astype(float)))
    assert error.max() < (3e-7 if dtype == "float32" else 1e-14)


def test_log(dtype):
    model, counts = identity(dtype, loss="poisson"), np.geomspace(50, 1e30, 400).astype(dtype)
    losses = np.array([model.evaluate([[0]], [count])["loss"] for count in counts], dtype)
    exact = counts.astype(np.longdouble)
    assert error_in_eps(losses, 1 - exact + exact * np.log(exact)) < 3


def test_extreme_arguments_saturate(dtype):
    X = np.array([[-1e37], [-1e3], [0], [1e3], [1e37]], dtype)
    assert identity(dtype, "tanh").predict(X).tolist() == [-1, -1, 0, 1, 1]
    assert identity(dtype, "sigmoid").predict(X).tolist() == [0, 0, 0.5, 1, 1]
    assert identity(dtype, "silu").predict(X).tolist() == [0, 0, 0, *X[3:, 0]]
    assert identity(dtype, "gelu").predict(X).tolist() == [0, 0, 0, *X[3:, 0]]
    assert identity(dtype, loss="poisson").predict(X).tolist() == [0, 0, 1, np.inf, np.inf]
