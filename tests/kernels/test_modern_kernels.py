"""LayerNorm, GELU, skips, embeddings and learned scaling on the kernels."""

import numpy as np
import pytest

from fastmlp import MLP, Dense, Periodic, reference
from tests import modern, support
from tests.support import DTYPES, ONE_PASS, assert_close, assert_same, twins

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def test_random_networks_equal_the_reference(dtype):
    for seed in range(100, 140):
        modern.check_random_run(seed, dtype)


def test_the_number_of_threads_changes_no_bit(dtype, monkeypatch):
    support.eager_threads(monkeypatch.setattr)
    for seed in range(200, 216):
        assert_same(*(modern.random_run(seed, MLP, dtype, threads=count) for count in (1, 2 + seed % 3)))


def test_a_row_does_not_depend_on_its_neighbours(dtype):
    model, X, _ = modern.modern_network(MLP, dtype, rows=70)
    np.testing.assert_array_equal(model.predict(X), np.vstack([model.predict(row[None]) for row in X]))


def test_a_large_mean_does_not_cancel_a_row_s_variance(dtype):
    model = MLP(19, [Dense(19, layer_norm=True)], "squared_error", dtype=dtype)
    model.load_state_dict(model.state_dict() | {"0.weight": np.eye(19)})
    X = (1e3 + np.random.default_rng(0).normal(size=(30, 19))).astype(np.float32).astype(float)
    expected = (X - X.mean(axis=1, keepdims=True)) / np.sqrt(X.var(axis=1, keepdims=True) + 1e-5)
    assert_close(model.predict(X), expected, 1e-4)


def test_waves_far_from_zero(dtype):
    models = twins(1, [Dense(2)], dtype, loss="squared_error", embeddings=[Periodic(0, 1, frequencies=1)])
    state = {"0.weight": np.eye(2), "0.bias": [0, 0], "embedding0.weight": [[1]]}
    X = np.concatenate([np.arange(-2000, 2000) / 64, [2.0**22, 1e30]])[:, None]
    for model in models:
        model.load_state_dict(state | {"embedding0.frequency": [1], "embedding0.phase": [0]})
    assert_close(models[0].predict(X)[:, 1], np.sin(2 * np.pi * (X[:, 0] % 1)), ONE_PASS[dtype] / 50)


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
def test_a_value_that_is_not_finite_is_refused(dtype, cls):
    model, X, _ = modern.modern_network(cls, dtype)
    for column in range(X.shape[1]):
        for value in np.nan, np.inf, -np.inf:
            spoiled = X.copy()
            spoiled[3, column] = value
            with pytest.raises(ValueError, match="X"):
                model.predict(spoiled)
