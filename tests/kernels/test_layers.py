"""BatchNorm, the activations and dropout."""

import numpy as np
import pytest

from fastmlp import MLP, SGD, Dense
from tests.support import ACTIVATIONS, DTYPES, KINDS, ONE_PASS, assert_close, features, targets, twins

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def check_layers(dtype, rows, layers, bound, inputs=9, kind="dense"):
    rng = np.random.default_rng(rows)
    X, rescale = features(rng, rows, inputs, kind)
    models = twins(inputs, layers, dtype, optimizer=SGD(0.1), rescale=rescale)
    y = targets(rng, rows, models[0])
    results = [
        {
            "hidden": model.layer_output(X, 0),
            "output": model.predict_proba(X),
            "input gradient": model.input_gradients(X, y),
            "by running statistics": model.gradients(X, y),
            "by batch statistics": model.gradients(X, y, batch_statistics=True),
            "loss": model.partial_fit(X, y, rows)["loss"],
            "update": model.state_dict(),
        }
        for model in models
    ]
    assert_close(*results, bound, f"{rows} rows:")


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_hidden_and_last_layers(dtype, activation, batch_norm, dropout):
    layers = [Dense(units, activation, batch_norm=batch_norm, dropout=dropout) for units in (33, 5)]
    check_layers(dtype, 21, layers, ONE_PASS[dtype])


@pytest.mark.parametrize("rows", [2, 3, 7, 8, 9, 15, 16, 17, 65, 300])
def test_batch_norm_at_every_edge(dtype, rows):
    for units in (1, 7, 8, 9, 15, 16, 17, 49):
        layers = [Dense(units, "tanh", batch_norm=True), Dense(3)]
        check_layers(dtype, rows, layers, ONE_PASS[dtype] * (10 if rows < 4 and dtype == "float32" else 1))


@pytest.mark.parametrize("kind", KINDS)
def test_batch_norm_behind_every_kind_of_input(dtype, kind):
    """Large enough for zeros to be skipped."""
    check_layers(dtype, 300, [Dense(50, "tanh", batch_norm=True), Dense(3)], ONE_PASS[dtype], 70, kind)


def test_a_large_mean_does_not_cancel_the_variance(dtype):
    model = MLP(1, [Dense(1, batch_norm=True)], "squared_error", SGD(0), dtype)
    model.load_state_dict(model.state_dict() | {"0.weight": [[1]]})
    X = (1e4 + np.random.default_rng(0).normal(size=(500, 1))).astype(np.float32)
    model.fit(X, X, 1, 500)
    assert model.state_dict()["0.running_var"] == pytest.approx(X.astype(float).var(ddof=1), rel=1e-5)


def kept_units(model):
    """Dropout's factor on each unit: against a target of 0, an output of 1 has its square as slope."""
    model.load_state_dict({"0.weight": np.zeros((1, 4000)), "0.bias": np.ones(4000)})
    model.partial_fit([[0]], np.zeros((1, 4000)))
    return np.sqrt(1 - model.state_dict()["0.bias"])


def test_dropout_drops_its_share_afresh_and_only_in_training(dtype):
    model, other = (
        MLP(1, [Dense(4000, dropout=0.2)], "squared_error", SGD(1), dtype, seed) for seed in (0, 1)
    )
    first, second, third = kept_units(model), kept_units(model), kept_units(other)
    assert set(first.round(5).tolist()) == {0, 1.25}
    assert (first == 0).mean() == pytest.approx(0.2, abs=0.02)
    for mask in (second, third):
        assert abs(np.corrcoef(first, mask)[0, 1]) < 0.05
    np.testing.assert_array_equal(model.predict([[0]])[0], model.state_dict()["0.bias"])
