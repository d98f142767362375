import numpy as np
import pytest

from fastmlp import Dense
from fastmlp.model import learner_of
from tests.support import DTYPES, KINDS, ONE_PASS, assert_close, features, targets, twins

LAYERS = [Dense(70, "relu", batch_norm=True), Dense(33, "silu"), Dense(18)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", [*KINDS, "mixed"])
def test_a_row_does_not_depend_on_its_neighbours(dtype, kind):
    rng = np.random.default_rng(0)
    if kind == "mixed":
        X, rescale = np.vstack([features(rng, 60, 100, each)[0] for each in KINDS[:4]]), (1, 0)
    else:
        X, rescale = features(rng, 240, 100, kind)
    model, oracle = twins(100, LAYERS, dtype, rescale=rescale)
    together, order = model.predict_proba(X), rng.permutation(240)
    assert_close(together, oracle.predict_proba(X), ONE_PASS[dtype])
    np.testing.assert_array_equal(model.predict_proba(X[order]), together[order])
    for size in 1, 2, 7, 50:
        parts = [model.predict_proba(X[start : start + size]) for start in range(0, 240, size)]
        np.testing.assert_array_equal(np.vstack(parts), together)


def test_predictions_follow_every_change_of_the_weights():
    """Rows with a background use a product of the weights that is kept between calls."""
    rng, models = np.random.default_rng(0), twins(100, LAYERS)
    X, y = features(rng, 20, 100, "background")[0].astype(float), targets(rng, 20, models[0])
    start = models[0].state_dict()

    def compare():
        for rows in X, X[:1], X.astype(np.float32):
            assert_close(*(model.predict_proba(rows) for model in models), 1e-9)

    for change in (
        lambda model: None,
        lambda model: model.partial_fit(X, y),
        lambda model: model.load_state_dict(start),
        lambda model: model.fit(X, y, 2, callback=lambda model, _: model.predict(X) is None),
    ):
        for model in models:
            change(model)
        compare()
    live = learner_of(models[0]).backend.live_state()
    for _ in range(2):
        compare()
        live["0.weight"] *= 1.5
        learner_of(models[1]).backend.state["0.weight"] *= 1.5
    for model in models:
        model.partial_fit(X, y)
    compare()
    assert_close(live, models[1].state_dict(), 1e-9)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_refused_row_leaves_nothing_behind(dtype):
    model, X = twins(100, LAYERS, dtype)[0], features(np.random.default_rng(0), 9, 100)[0].astype(dtype)
    before = model.predict_proba(X)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(np.full((60, 100), np.nan, dtype))
    np.testing.assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("level", [-9999, 1e7])
def test_a_large_repeated_value_does_not_round_the_others_away(level):
    X = np.random.default_rng(0).normal(size=(50, 100)).astype(np.float32)
    X[:, :45] = level
    models = twins(100, [Dense(64, "relu"), Dense(1)], "float32", loss="squared_error")
    state = models[0].state_dict()
    state["0.weight"][:45] /= level
    for model in models:
        model.load_state_dict(state)
    assert_close(*(model.predict(X) for model in models), ONE_PASS["float32"])


def test_outputs_that_overflow_still_give_a_label_in_range():
    X = np.random.default_rng(0).choice(np.float32([-3e38, 3e38]), (200, 100))
    model = twins(100, [Dense(64, "relu"), Dense(3)], "float32")[0]
    assert np.isnan(model.layer_output(X)).any()
    assert model.predict(X).max() < 3
