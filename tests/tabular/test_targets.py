"""Regression: several targets, other losses, skew and intervals. And reasons, against known effects."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import fastmlp
from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.tabular.targets import tame


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_several_targets_keep_their_own_scales(rng):
    X = rng.normal(size=(400, 3))
    y = pd.DataFrame({"small": X[:, 0] / 1e3, "large": 1e6 + 1e3 * X[:, 1]})
    model = TabularRegressor().fit(X, y)
    assert model.score(X, y) > 0.98
    assert model.predict_interval(X).shape == (400, 2, 2)
    assert model.explain(X[:20], "large").abs().mean().idxmax() == "1"
    with pytest.raises(ValueError, match="one of the targets 'small', 'large'"):
        model.explain(X[:1])


@pytest.mark.parametrize(
    ("settings", "below"),
    [
        ({"loss": "absolute_error"}, 0.5),
        ({"loss": "quantile", "quantile": 0.9}, 0.9),
        ({"loss": fastmlp.Loss("quantile", quantile=0.2)}, 0.2),
    ],
)
def test_a_quantile_has_its_share_of_the_rows_below_it(settings, below, rng):
    X = rng.normal(size=(4000, 2))
    y = X[:, 0] + rng.exponential(size=4000)
    predicted = TabularRegressor(**settings).fit(X[:800], y[:800]).predict(X[800:])
    assert np.mean(y[800:] < predicted) == pytest.approx(below, abs=0.04)


def test_counts_get_positive_rates(rng):
    X = rng.normal(size=(2000, 2))
    rates = np.exp(X[:, 0])
    model = TabularRegressor(loss="poisson").fit(X[:800], rng.poisson(rates[:800]))
    assert np.abs(np.log(model.predict(X[800:]) / rates[800:])).mean() < 0.2
    assert model.predict_interval(X).min() >= 0


def test_a_skewed_target_needs_no_logs_by_hand(rng):
    X = rng.normal(size=(2000, 3))
    y = np.exp(1.5 * X[:, 0] + X[:, 1] + rng.normal(size=2000) / 5)
    predicted = TabularRegressor().fit(X[:800], y[:800]).predict(X[800:])
    assert np.median(np.abs(predicted / y[800:] - 1)) < 0.17  # the noise alone gives 0.135


@pytest.mark.parametrize(("code", "share"), [(999_999, 0.02), (-999.9, 0.6)])
def test_codes_for_a_gap_are_left_out_however_many(code, share, rng):
    coded = rng.random(1000) < share
    with pytest.warns(UserWarning, match=rf"\({code}.*leaves out"):
        weights = tame(np.where(coded, code, rng.normal(size=1000)), np.ones(1000))
    assert np.array_equal(weights == 0, coded)


def test_many_far_targets_stay_and_are_named(rng):
    with pytest.warns(UserWarning, match=r"in 20 rows \(5000.0\), which will sway"):
        assert tame(np.r_[rng.normal(size=980), [5000] * 20], np.ones(1000)).all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "y",
    [
        np.r_[1000 / np.arange(1, 1000), 20_000],  # a power law
        np.r_[np.zeros(997), 5, 80, 4000],
        np.r_[np.zeros(980), [9999] * 20],
        np.r_[np.linspace(0, 5000, 980), [9999] * 20],
    ],
)
def test_heavy_tails_and_rare_amounts_keep_their_large_values(y):
    assert tame(y, np.ones(1000)).all()


def test_intervals_cover_each_third_and_follow_the_noise(rng):
    X = rng.normal(size=(9000, 3))
    y = 2 * X[:, 0] + np.exp(X[:, 0] / 3) * np.where(X[:, 1] > 0, 1, 0.25) * rng.normal(size=9000)
    model = TabularRegressor().fit(X[:1500], y[:1500])
    X, y = X[1500:], y[1500:]
    low, high = model.predict_interval(X, 0.9).T
    inside = pd.Series((low <= y) & (y <= high))
    assert 0.87 < inside.mean() < 0.93
    assert inside.groupby(pd.qcut(model.predict(X), 3)).mean().between(0.85, 0.95).all()
    assert (high - low)[X[:, 1] > 0].mean() > 2 * (high - low)[X[:, 1] < 0].mean()
    with pytest.raises(ValueError, match="needs 19,999: ask for a lower level"):
        model.predict_interval(X, 0.9999)


def test_intervals_hold_for_new_groups(rng):
    traits, effects, groups = rng.normal(size=(2000, 3)), rng.normal(size=2000), np.repeat(np.arange(2000), 5)
    X, y = traits[groups] + rng.normal(size=(10_000, 3)) / 100, effects[groups] + rng.normal(size=10_000) / 10
    low, high = TabularRegressor().fit(X[:750], y[:750], groups=groups[:750]).predict_interval(X[750:]).T
    assert np.mean((low <= y[750:]) & (y[750:] <= high)) > 0.84


def test_intervals_follow_the_latest_rows(rng):
    X, time = rng.normal(size=(1000, 2)), np.arange(1000)
    y = X[:, 0] + rng.normal(size=1000) * np.where(time < 700, 0.2, 1)
    ends = TabularRegressor().fit(X, y, time=time).predict_interval(X)
    assert np.diff(ends).mean() == pytest.approx(2 * 1.645, rel=0.25)


@pytest.fixture
def customers(rng):
    """Rows, and the true effect of each column."""
    X = pd.DataFrame({"id": np.arange(1000), "a": rng.normal(size=1000), "b": rng.uniform(-2, 2, 1000)})
    X = X.assign(plan=rng.choice(["x", "y"], 1000), noise=rng.normal(size=1000)).set_axis(X.id + 5)
    effects = pd.DataFrame(
        {"id": 0, "a": 2 * X.a, "b": X.b**2, "plan": X.plan == "x", "noise": 0}, dtype=float
    )
    return X, effects - effects.mean()


def test_reasons_recover_known_effects(customers, rng):
    X, effects = customers
    model = TabularRegressor().fit(X, 10 + effects.sum(axis=1) + rng.normal(size=1000) / 10)
    assert model.feature_importances_ == pytest.approx(effects.var() / effects.var().sum(), abs=0.04)
    reasons = model.explain(X[:50])
    pd.testing.assert_frame_equal(reasons, effects[:50], atol=0.25)
    assert reasons.attrs["average"] == pytest.approx(model.predict(X).mean())
    assert reasons.sum(axis=1).to_numpy() + reasons.attrs["average"] == pytest.approx(model.predict(X[:50]))
    assert model.explain(X[7:8]).to_numpy() == pytest.approx(reasons[7:8].to_numpy(), abs=1e-6)


def test_reasons_add_up_to_a_classs_probability(customers, rng):
    X, effects = customers
    y = np.where(rng.random(1000) < expit(effects.sum(axis=1)), "yes", "no")
    model = TabularClassifier().fit(X, y)
    assert model.feature_importances_.argmax() == 1
    reasons = model.explain(X[:20])
    assert reasons.sum(axis=1).to_numpy() + reasons.attrs["average"] == pytest.approx(
        model.predict_proba(X[:20])[:, 1]
    )
    pd.testing.assert_frame_equal(model.explain(X[:20], "no"), -reasons)
