"""`coefs_` and `intercepts_` behave as plain lists of arrays would."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neural_network

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor
from tests import support

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(60, 5))
Y = X[:, 0] * X[:, 1]


def fitted(library=fastmlp, **settings):
    return library.MLPRegressor(hidden_layer_sizes=11, max_iter=3, random_state=0, **settings).fit(X, Y)


def edit_in_place(est):
    est.predict(X)
    est.coefs_[0][2] = 0
    est.intercepts_[1] += 1


def replace_an_item(est):
    est.coefs_[1] = est.coefs_[1] * 2


def edit_after_assigning(est):
    mine = [np.ones_like(coef) / 9 for coef in est.coefs_]
    est.coefs_ = mine
    est.predict(X)
    mine[0][1] = 0.5


def swap_back(est):
    old = est.coefs_
    est.coefs_ = [np.zeros_like(coef) for coef in old]
    est.predict(X)
    est.coefs_ = old


def hold_through_training(est):
    first = est.coefs_[0]
    est.partial_fit(X, Y)
    first *= 0.5


@pytest.mark.parametrize("pickled", [False, True])
@pytest.mark.parametrize(
    "change", [edit_in_place, replace_an_item, edit_after_assigning, swap_back, hold_through_training]
)
def test_changes_act_as_in_scikit_learn(change, pickled):
    ours, theirs = fitted(), fitted(neural_network)
    change(ours)
    change(theirs)
    ours = pickle.loads(pickle.dumps(ours)) if pickled else ours
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.partial_fit(X, Y).predict(X), theirs.partial_fit(X, Y).predict(X))
    assert_allclose(ours.coefs_[0], theirs.coefs_[0], atol=1e-12)


def test_units_can_be_pruned():
    ours, theirs = fitted(), fitted(neural_network)
    for est in (ours, theirs):
        est.coefs_ = [est.coefs_[0][:, :4], est.coefs_[1][:4]]
        est.intercepts_[0] = est.intercepts_[0][:4]
    assert_allclose(ours.predict(X), theirs.predict(X))


def test_weights_can_be_given_to_an_unfitted_estimator():
    source, est = fitted(neural_network), MLPRegressor()
    assert not hasattr(est, "coefs_")
    est.coefs_, est.intercepts_ = source.coefs_, source.intercepts_
    assert_allclose(est.predict(X), source.predict(X))
    assert est.partial_fit(X, Y).t_ == len(X)


def test_a_classifier_with_given_weights_learns_its_classes():
    y, est = np.where(Y > 0, "yes", "no"), MLPClassifier(learning_rate_init=1e-12)
    source = neural_network.MLPClassifier(max_iter=3, random_state=0).fit(X, y)
    est.coefs_, est.intercepts_ = source.coefs_, source.intercepts_
    assert_array_equal(est.partial_fit(X, y, classes=["no", "yes"]).predict(X), source.predict(X))


def test_another_output_activation_is_refused():
    est, theirs = fitted(), fitted(neural_network)
    est.out_activation_ = theirs.out_activation_ = "logistic"
    for call in (lambda: est.predict(X), lambda: est.partial_fit(X, Y), lambda: fastmlp.from_sklearn(theirs)):
        with pytest.raises(ValueError, match="out_activation_"):
            call()


def test_assigning_to_a_shallow_copy_spares_the_original():
    original = fitted()
    expected, other = original.predict(X), copy.copy(original)
    other.coefs_ = [coef * 0 for coef in other.coefs_]
    assert np.ptp(other.predict(X)) == 0
    assert_array_equal(original.predict(X), expected)


@pytest.mark.parametrize("bad", [np.ones((4, 1)), np.ones(11), np.full((11, 1), np.nan)])
def test_weights_that_make_no_network_are_refused(bad):
    est = fitted()
    expected, good = est.predict(X), est.coefs_[1]
    est.coefs_[1] = bad
    with pytest.raises(ValueError, match="coefs_"):
        est.predict(X)
    est.coefs_[1] = good
    assert_array_equal(est.predict(X), expected)


def test_batch_norm_is_folded_in_and_read_only():
    est = fitted(batch_norm=True)
    hidden = np.maximum(X @ est.coefs_[0] + est.intercepts_[0], 0)
    assert_allclose(est.predict(X), (hidden @ est.coefs_[1] + est.intercepts_[1])[:, 0])
    with pytest.raises(ValueError, match="read-only"):
        est.coefs_[0][0] = 0
    with pytest.raises(TypeError):
        est.coefs_[0] = np.zeros((5, 11))
    with pytest.raises(ValueError, match="batch_norm"):
        est.coefs_ = est.coefs_


def test_to_model_is_an_independent_copy():
    est = MLPClassifier(max_iter=3, random_state=0).fit(X, X[:, :3].argmax(1))
    est.coefs_[0] = est.coefs_[0] * 3
    model, expected = est.to_model(), est.predict_proba(X)
    assert_allclose(model.predict_proba(X), expected)
    model.partial_fit(X, X[:, :3].argmin(1))
    assert_array_equal(est.predict_proba(X), expected)


def test_from_sklearn_refuses_other_things():
    with pytest.raises(TypeError, match="MLPClassifier"):
        MLPClassifier.from_sklearn(fitted(neural_network))
    with pytest.raises(ValueError, match="not fitted"):
        MLPClassifier.from_sklearn(neural_network.MLPClassifier())


def layout_of(estimator):
    """After enough predictions: the layers that lie row after row, and whether edits may come unannounced."""
    for _ in range(500):
        estimator.predict(np.ones((1, estimator.n_features_in_)))
    engine = estimator._weights.learner.backend
    return set(engine._parameters.by_row), engine._version[0] < 0


@pytest.mark.parametrize(
    "hold", [lambda coefs: coefs, lambda coefs: coefs[0], lambda coefs: coefs[0][:, :9].T]
)
def test_the_fast_layout_returns_when_the_caller_lets_go(hold):
    X, y = support.problem(200, 100)
    X[:, :70] = -0.4  # a background, whose product with the weights is kept between calls
    estimator = MLPClassifier((64,), random_state=0).partial_fit(X, y, classes=[0, 1, 2])
    before, held = estimator.predict_proba(X), hold(estimator.coefs_)
    assert layout_of(estimator) == ({0, 1}, True)
    np.testing.assert_array_equal(estimator.predict_proba(X), before)
    held[0] *= 3
    edited = estimator.predict_proba(X)
    assert abs(edited - before).max() > 1e-3
    del held
    assert layout_of(estimator) == (set(), False)
    np.testing.assert_array_equal(estimator.predict_proba(X), edited)
    estimator.coefs_[1] = estimator.coefs_[1] * 0
    assert np.ptp(estimator.predict_proba(X), axis=0).max() == 0


def test_a_caller_who_keeps_reading_the_weights_does_not_keep_moving_them():
    X, y = support.problem()
    estimator, layouts = MLPClassifier((8,)).partial_fit(X, y, classes=[0, 1, 2]), []
    for _ in range(50):
        estimator.coefs_[0][0, 0] += 1
        estimator.predict(X)
        layouts.append(estimator._weights.learner.backend._parameters)
    assert len(set(map(id, layouts))) <= 2
