import numpy as np
import pytest

from fastmlp import MLP, Dense, Loss
from fastmlp.model import learner_of
from tests.support import DTYPES, LOSSES, ONE_PASS, assert_close, features, targets, twins

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def compare(models, X, y, weights, bound):
    results = [
        {
            "figures": model.evaluate(X, y, weights),
            "gradients": model.gradients(X, y, weights),
            "predict": model.predict(X),
            "link": learner_of(model).outputs(X, 1, model.loss.link),
            "history": model.partial_fit(X, y, 64, sample_weight=weights),
        }
        for model in models
    ]
    assert_close(*results, bound)


@pytest.mark.parametrize("loss", LOSSES, ids=lambda loss: loss.name)
@pytest.mark.parametrize("weighted", [False, True])
def test_value_accuracy_and_gradient(dtype, loss, weighted):
    rng = np.random.default_rng(0)
    for outputs in (1, 2, 7, 8, 9, 15, 16, 17, 33)[loss.name == "cross_entropy" :]:
        models, X = twins(5, [Dense(outputs)], dtype, loss=loss), features(rng, 37, 5)[0]
        compare(models, X, targets(rng, 37, models[0]), rng.random(37) if weighted else None, ONE_PASS[dtype])


def test_a_quantile_for_each_output(dtype):
    rng = np.random.default_rng(0)
    models = twins(5, [Dense(19)], dtype, loss=Loss("quantile", quantile=np.linspace(0.05, 0.95, 19)))
    compare(models, features(rng, 40, 5)[0], rng.normal(size=40), None, ONE_PASS[dtype])


@pytest.mark.parametrize("loss", LOSSES[:4], ids=lambda loss: loss.name)
def test_saturated_logits(dtype, loss):
    rng = np.random.default_rng(0)
    models = twins(1, [Dense(9)], dtype, loss=loss)
    compare(models, features(rng, 20, 1)[0] * 1e5, targets(rng, 20, models[0]), None, ONE_PASS[dtype])


@pytest.mark.parametrize("name", ["absolute_error", "quantile"])
def test_an_exact_hit_has_no_slope(dtype, name):
    model, X = MLP(2, [Dense(1)], name, dtype=dtype), np.zeros((3, 2))
    assert not model.gradients(X, np.zeros(3))["0.bias"].any()


def test_the_first_of_equal_logits_wins(dtype):
    model = MLP(1, [Dense(40)], dtype=dtype)
    model.load_state_dict({"0.weight": np.zeros((1, 40)), "0.bias": np.isin(range(40), (18, 20, 39)) - 5})
    assert model.predict([[1]]).tolist() == [18]
    assert model.evaluate([[1]] * 4, [18, 20, 39, 0])["accuracy"] == 0.25
