"""What the estimators do that scikit-learn's do not."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.class_weight import compute_sample_weight

from fastmlp import MLPClassifier, MLPRegressor
from fastmlp.estimators import stochastic

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X = rng.normal(size=(400, 6))
CODES = (X[:, :3] + [1, 0, -0.5]).argmax(1)
NAMES = np.array(["ash", "birch", "cedar"])[CODES]
VALUES = X[:, 0] + rng.normal(size=len(X))
QUICK = {"hidden_layer_sizes": 16, "max_iter": 20, "batch_size": 32, "learning_rate_init": 0.01}


def classifier(**settings):
    return MLPClassifier(**QUICK | {"random_state": 0} | settings)


def regressor(**settings):
    return MLPRegressor(**QUICK | {"random_state": 0} | settings)


@pytest.mark.parametrize(
    "setting",
    [
        {"batch_norm": True},
        {"batch_norm": True, "solver": "lbfgs"},
        {"batch_norm": True, "early_stopping": True},
        {"dropout": 0.2},
        {"label_smoothing": 0.1},
        {"activation": "silu"},
        {"activation": "leaky_relu"},
    ],
    ids=str,
)
def test_each_option_acts_learns_and_repeats(setting):
    est = classifier(**setting).fit(X, NAMES)
    assert est.score(X, NAMES) > 0.9
    assert_array_equal(est.predict_proba(X), classifier(**setting, threads=2).fit(X, NAMES).predict_proba(X))
    without = classifier(**dict(list(setting.items())[1:])).fit(X, NAMES)
    assert not np.allclose(est.predict_proba(X), without.predict_proba(X))


@pytest.mark.parametrize(
    "labels", [NAMES, NAMES.astype(object), NAMES.tolist(), pd.Series(NAMES, dtype="category"), CODES * 2.0]
)
def test_any_labels_with_early_stopping(labels):
    est, coded = (classifier(early_stopping=True).fit(X, y) for y in (labels, CODES))
    assert_array_equal(est.predict(X), np.unique(labels)[coded.predict(X)])


def test_partial_fit_on_a_batch_that_lacks_classes():
    est = classifier(warm_start=True, batch_size="auto", class_weight={"cedar": 2})
    for name in ("birch", "ash", "cedar"):
        est.partial_fit(X[name == NAMES], NAMES[name == NAMES], classes=["cedar", "ash", "birch"])
    assert (est.classes_.tolist(), est.t_) == (["ash", "birch", "cedar"], len(X))


@pytest.mark.parametrize("class_weight", ["balanced", {"ash": 0.2, "cedar": 7}])
@pytest.mark.parametrize("y", [NAMES, np.where(CODES, "cedar", "ash")], ids=["three", "two"])
def test_class_weights_are_row_weights(y, class_weight):
    est = classifier(class_weight=class_weight, alpha=1).fit(X, y)
    expected = classifier(alpha=1).fit(X, y, compute_sample_weight(class_weight, y))
    assert_allclose(est.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(("make", "y"), [(classifier, NAMES), (regressor, VALUES)])
def test_validation_rows(make, y):
    weights = np.arange(100.0)
    held = {"X_val": X[300:], "y_val": y[300:], "sample_weight_val": weights}
    est = make(early_stopping=True, n_iter_no_change=3, max_iter=99).fit(X[:300], y[:300], **held)
    assert est.t_ == 300 * est.n_iter_ < 300 * 99
    assert est.score(X[300:], y[300:], weights) == pytest.approx(max(est.validation_scores_))
    watched = make().fit(X[:300], y[:300], **held)
    assert watched.loss_curve_ == make().fit(X[:300], y[:300]).loss_curve_
    assert watched.validation_scores_[-1] == pytest.approx(watched.score(X[300:], y[300:], weights))


def test_quantile_loss():
    predicted = regressor(loss="quantile", quantile=0.9).fit(X, VALUES).predict(X)
    assert (predicted > VALUES).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("loss", ["absolute_error", "huber"])
def test_robust_losses_ignore_outliers(loss):
    y = X[:, 0] + 100 * (np.arange(len(X)) % 20 == 0)
    assert regressor(loss=loss).fit(X, y).score(X, X[:, 0]) > 0.9 > regressor().fit(X, y).score(X, X[:, 0])


def test_warm_start_follows_new_settings():
    est = regressor(warm_start=True).fit(X, VALUES).set_params(dropout=0.5, loss="huber", delta=2)
    model = est.fit(X, VALUES).to_model()
    assert (model.layers[0].dropout, model.loss.delta) == (0.5, 2)
    assert est.loss_curve_[20] < est.loss_curve_[0]


@pytest.mark.parametrize(
    ("settings", "call", "message"),
    [
        ({}, lambda est: est.fit(X, NAMES, -np.ones(400)), "at least 0"),
        ({}, lambda est: est.fit(X, NAMES, np.zeros(400)), "zero"),
        ({}, lambda est: est.fit(X, NAMES, X_val=X), "together"),
        ({}, lambda est: est.fit(X, NAMES, X_val=X[:, :2], y_val=NAMES), "2 features"),
        ({}, lambda est: est.fit(X, NAMES, X_val=X * np.nan, y_val=NAMES), "X_val contains NaN"),
        ({}, lambda est: est.fit(X, NAMES, X_val=X, y_val=CODES), "`y_val` has classes not in"),
        ({}, lambda est: est.partial_fit(X, np.eye(3)[CODES]), "multilabel"),
        ({"class_weight": {"oak": 2}}, lambda est: est.fit(X, NAMES), "oak"),
        ({"class_weight": {"ash": -2}}, lambda est: est.fit(X, NAMES), "ash"),
        ({"class_weight": "balanced"}, lambda est: est.partial_fit(X, NAMES), "compute_class_weight"),
        ({"solver": "lbfgs", "dropout": 0.1}, lambda est: est.fit(X, NAMES), "dropout"),
        ({"batch_norm": True, "batch_size": 1}, lambda est: est.fit(X, NAMES), "BatchNorm"),
        ({"batch_norm": True, "warm_start": True}, lambda est: est.fit(X, NAMES), "batch_norm"),
        ({"batch_size": 0}, lambda est: est.partial_fit(X, NAMES), "batch_size"),
        ({"threads": 0}, lambda est: est.predict(X), "threads"),
    ],
)
def test_refusals_change_nothing(settings, call, message):
    est = classifier(max_iter=2).fit(X, NAMES)
    untouched = pickle.loads(pickle.dumps(est))
    with pytest.raises(ValueError, match=message):
        call(est.set_params(**settings))
    est.set_params(**untouched.get_params())
    assert est.partial_fit(X, NAMES).loss_curve_ == untouched.partial_fit(X, NAMES).loss_curve_


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize("warm_start", [False, True])
def test_divergence_keeps_the_earlier_fit(method, warm_start):
    est = regressor(solver="sgd", warm_start=warm_start).fit(X, VALUES)
    expected, curve = est.predict(X), list(est.loss_curve_)
    with pytest.raises(ValueError, match="non-finite parameter weights"):
        getattr(est, method)(X * 1e200, VALUES)
    assert_array_equal(est.predict(X), expected)
    assert est.loss_curve_ == curve
    assert np.isfinite(est.partial_fit(X, VALUES).loss_)


def test_an_interrupt_keeps_the_epochs_so_far(monkeypatch):
    expected, real, calls = classifier(max_iter=3).fit(X, NAMES), stochastic._Solver.train, iter(range(99))

    def interrupted(*arguments):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(stochastic._Solver, "train", interrupted)
    with pytest.warns(UserWarning, match="interrupted"):
        est = classifier().fit(X, NAMES)
    assert_array_equal(est.predict_proba(X), expected.predict_proba(X))


def test_a_failed_first_fit_leaves_no_attributes():
    est = classifier()
    with pytest.raises(ValueError, match="classes not in"):
        est.partial_fit(X, NAMES, classes=["ash", "birch"])
    assert vars(est) == vars(classifier())


def test_a_short_frame_is_checked_like_a_long_one():
    mixed = pd.DataFrame(X, columns=list("abcdef")).assign(f=CODES, e=pd.array(X[:, 4]))
    for frame in (mixed, mixed.astype(float)):
        est = classifier(max_iter=2).fit(frame, NAMES)
        assert_array_equal(est.predict_proba(frame[:2]), est.predict_proba(frame)[:2])
        with pytest.raises(ValueError, match="same order"):
            est.predict(frame[:2][list("bacdef")])
        with pytest.raises(ValueError, match="contains NaN"):
            est.predict(frame[:2].assign(a=np.nan))
        with pytest.warns(UserWarning, match="valid feature names"):
            est.predict(X[:2])


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_sgd_without_momentum_recovers_from_a_divergence(method):
    est = MLPRegressor(solver="sgd", momentum=0, batch_size=8, max_iter=2, warm_start=True, random_state=0)
    before = est.fit(X, X[:, 0]).predict(X)
    with pytest.raises(ValueError, match="non-finite"):
        getattr(est, method)(X * 1e30, X[:, 0])
    assert_array_equal(est.predict(X), before)
    assert np.isfinite(est.partial_fit(X, X[:, 0]).predict(X)).all()


def test_a_class_of_one_row_is_named_by_its_label():
    with pytest.raises(ValueError, match="rare"):
        classifier(early_stopping=True).fit(X, ["rare"] + ["usual"] * (len(X) - 1))


@pytest.mark.parametrize(
    "wrong",
    [
        {"hidden_layer_sizes": (4, 0)},
        {"solver": "newton"},
        {"alpha": "1"},
        {"batch_size": 0},
        {"n_iter_no_change": 1.5},
        {"shuffle": "yes"},
        {"class_weight": "even"},
        {"precision": "half"},
    ],
)
def test_a_bad_parameter_is_named(wrong):
    with pytest.raises(ValueError, match=f"{next(iter(wrong))}.* must"):
        classifier(**wrong).fit(X, NAMES)


def test_precision_reaches_the_network():
    est = classifier(precision="fast", max_iter=1).fit(X, NAMES)
    assert est.to_model().precision == "fast"
    assert est.set_params(precision="full").partial_fit(X, NAMES).to_model().precision == "full"
