"""TabularClassifier and TabularRegressor: what they learn, their options and their refusals."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks
from threadpoolctl import threadpool_limits

from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.tabular import members, portfolio, task
from fastmlp.tabular.binning import learn_encoding
from fastmlp.tabular.columns import Parts
from fastmlp.tabular.encoding import Table
from fastmlp.tabular.means import Means


def blobs(rows, seed=0):
    X = np.random.default_rng(seed).normal(size=(rows, 3))
    return X, (X[:, 0] + X[:, 1] > 0).astype(int)


def skewed(rows):
    """Heavy tails, a threshold, noise columns and a category of 150 levels."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(0, 2, (rows, 6))).add_prefix("x")
    shop = rng.zipf(1.3, rows) % 150
    signal = np.log(X.x0) / 2 + 2 * (X.x1 > 3) + rng.normal(size=150)[shop]
    return X.assign(shop=pd.Categorical(shop)), signal.to_numpy(), rng


@parametrize_with_checks(
    [TabularClassifier(threads=1), TabularRegressor(threads=1)],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows fall into other folds and batches"
    },
)
def test_scikit_learn_conventions(estimator, check, brief):
    check(estimator)


@threadpool_limits.wrap(limits=1)
def test_matches_boosting_on_a_small_skewed_table():
    X, signal, rng = skewed(5000)
    y = signal + rng.logistic(size=len(X)) / 2 > 0.5
    ours, peer = (m.fit(X[:1000], y[:1000]) for m in (TabularClassifier(), HistGradientBoostingClassifier()))
    X, y = X[1000:], y[1000:]
    assert ours.score(X, y) >= peer.score(X, y)
    assert log_loss(y, ours.predict_proba(X)) < log_loss(y, peer.predict_proba(X))
    confidence = ours.predict_proba(X).max(axis=1).mean()
    assert confidence == pytest.approx(ours.score(X, y), abs=0.03)


def test_a_skewed_target_keeps_its_mean():
    X, signal, rng = skewed(3000)
    y = np.exp(signal / 2 + rng.normal(size=len(X)) / 5)
    model = TabularRegressor().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.6
    assert model.predict(X[1000:]).mean() == pytest.approx(y[1000:].mean(), rel=0.08)


def test_telco_as_it_comes(shared_data):
    X = pd.read_csv(shared_data / "tables" / "telco_churn.csv")
    y = X.pop("Churn")
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0, stratify=y)
    model = TabularClassifier().fit(X, y)
    assert model.columns_["customerID"] == "ignored: looks like an id"
    assert model.columns_["TotalCharges"] == "number"
    assert model.score(X_test, y_test) > 0.79


def test_a_category_of_noise_does_not_leak_the_target(full_effort):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"code": pd.Categorical(rng.integers(300, size=1200))}), rng.integers(2, size=1200)
    model = TabularClassifier().fit(X[:800], y[:800])
    assert log_loss(y[800:], model.predict_proba(X[800:])) < np.log(2) + 0.02


def test_columns_of_noise_are_left_out():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 60))).assign(colour=rng.choice(list("abcde"), 1500))
    y = X[0] + X[1] * X[2] + rng.normal(size=1500) / 4  # 1 and 2 matter only together
    model = TabularRegressor().fit(X[:1000], y[:1000])
    noise = {name for name, phrase in model.columns_.items() if phrase == "ignored: looks like noise"}
    assert len(noise) > 45
    assert not noise & {"0", "1", "2"}
    assert model.score(X[1000:], y[1000:]) > 0.9


def test_many_weak_columns_are_kept(brief):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 40))
    model = TabularRegressor().fit(X, X.sum(axis=1) + 3 * rng.normal(size=600))
    assert set(model.columns_.values()) == {"number"}


def test_many_levels_decide_among_many_classes(brief):
    code = np.random.default_rng(0).integers(150, size=2000)
    X, y = pd.DataFrame({"code": pd.Categorical(code)}), code % 25
    assert TabularClassifier().fit(X[:1500], y[:1500]).score(X[1500:], y[1500:]) > 0.95


@pytest.mark.parametrize(("unit", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e9)])
def test_the_scale_of_the_numbers_does_not_matter(unit, offset, brief):
    X, _ = blobs(300)
    X = X * unit + offset
    predicted = TabularRegressor().fit(X, X[:, 0]).predict(X)
    assert np.abs((predicted - X[:, 0]) / unit).mean() < 0.15


def test_an_outlier_does_not_flatten_a_column_of_mostly_zeros():
    table = Table.join([Parts([np.r_[np.zeros(95), 1, 2, 3, 4, 1e9]])], 100)
    encoding = learn_encoding(table.measures, np.zeros((100, 1)), Means.none(), np.random.default_rng(0))
    assert encoding.apply(table)[[0, 97], 0] == pytest.approx([0, 0.95], abs=0.01)


@pytest.mark.parametrize("rows", [2, 3, 9, 12])
def test_tiny_tables(rows):
    X, y = np.arange(rows)[:, None], np.arange(rows) >= rows / 2
    assert TabularClassifier().fit(X, y).predict(X[[0, -1]]).tolist() == [False, True]
    low, high = TabularRegressor().fit(X, y * 10).predict(X[[0, -1]])
    assert low < 3 < 7 < high


def test_nothing_to_learn_from(full_effort, brief):
    X = np.arange(100)[:, None] % 2
    shares = TabularClassifier().fit(X, np.arange(100) < 20).predict_proba(X[:1])
    assert shares[0] == pytest.approx([0.8, 0.2], abs=0.05)
    assert TabularRegressor().fit(blobs(30)[0], np.full(30, 7.5)).predict(np.zeros((1, 3))) == 7.5


def test_rare_classes(full_effort):
    X, y = blobs(300)
    X[:5, 2], y[:5], y[5] = 8, 2, 3
    model = TabularClassifier().fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert model.predict(X[:5]).tolist() == [2] * 5
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [-5, 70], [1.0, 2.0]])
def test_labels_come_back_as_given(labels, brief):
    X, y = blobs(200)
    model = TabularClassifier().fit(X, [labels[i] for i in y])
    predicted = model.predict([[-2, -2, 0], [2, 2, 0]]).tolist()
    assert predicted == labels
    assert type(predicted[0]) is type(labels[0])


@pytest.mark.parametrize(
    ("class_weight", "heavy", "share"),
    [(None, 1, 0.1), ("balanced", 1, 0.5), ({True: 3}, 1, 0.25), (None, 9, 0.5)],
)
def test_weights_shift_the_probabilities(class_weight, heavy, share, brief):
    X, y = np.arange(600)[:, None] % 2, np.arange(600) < 60
    model = TabularClassifier(class_weight=class_weight).fit(X, y, np.where(y, heavy, 1))
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(share, abs=0.04)


def test_class_weight_may_name_a_class_that_a_fold_lacks(brief):
    X, y = blobs(50)
    full, present = (TabularClassifier(class_weight={0: 1, 1: 3} | more).fit(X, y) for more in ({2: 9}, {}))
    assert np.array_equal(full.predict_proba(X), present.predict_proba(X))


def test_weights_shift_the_mean(full_effort, brief):
    X, y = np.arange(600)[:, None] % 2, (np.arange(600) < 300) * 10.0
    assert TabularRegressor().fit(X, y, 1 + 0.3 * y).predict(X).mean() == pytest.approx(8, abs=0.3)


def test_rows_of_weight_zero_have_no_effect(full_effort, brief):
    X, _ = blobs(150)
    y, weights = X[:, 0].copy(), np.arange(150) < 100
    X[100:], y[100:] = 1e6, -1e9
    expected = TabularRegressor().fit(X[:100], y[:100]).predict(X)
    assert TabularRegressor().fit(X, y, weights).predict(X) == pytest.approx(expected, abs=1e-4)


def test_the_seed_decides_the_result_and_the_threads_do_not(brief, full_effort):
    X, y = blobs(200)
    model = TabularClassifier(threads=1)
    one, two, other = (
        clone(model).set_params(**settings).fit(X, y).predict_proba(X)
        for settings in ({}, {"threads": 2}, {"random_state": 1})
    )
    assert np.array_equal(one, two)
    assert not np.array_equal(one, other)


def test_a_large_table_is_blended_on_a_trial_and_encoded_in_blocks(monkeypatch, capsys):
    monkeypatch.setitem(portfolio.EFFORTS, "default", replace(portfolio.EFFORTS["fast"], trial_rows=50))
    monkeypatch.setattr(task, "BLOCK_VALUES", 20_000)
    X, _ = blobs(1500)
    y = X[:, 0] * X[:, 1] > 0
    model = TabularClassifier(progress=True).fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.93
    assert re.search(r"100%.* about 00:00 left", capsys.readouterr().err)


def test_silent_away_from_a_terminal(capsys, brief):
    TabularClassifier().fit(*blobs(50))
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (TabularClassifier(), {"y": [0] * 20}, "only one class"),
        (TabularClassifier(), {"y": [0, 1] * 9}, "20 rows, but y has 18"),
        (TabularClassifier(), {"y": ["a", None] * 10}, "missing .* 10 rows, first in row 2"),
        (TabularClassifier(), {"y": ["a", 1] * 10}, "all text, all numbers"),
        (TabularClassifier(), {"y": [0.5, 1] * 10}, "TabularRegressor"),
        (TabularClassifier(), {"sample_weight": [-1, 1] * 10}, "at least 0"),
        (TabularClassifier(), {"sample_weight": [0] * 20}, "all weights are zero"),
        (TabularClassifier(), {"X": pd.DataFrame(np.eye(20, 2), columns=["a", "a"])}, "more than one column"),
        (TabularClassifier(), {"X": pd.DataFrame({"a": []}), "y": []}, "empty"),
        (TabularClassifier(), {"X": np.zeros((2001, 1)), "y": np.arange(2001)}, "limit is 2,000"),
        (TabularClassifier(), {"X": np.zeros((20, 20_001))}, "limit is 20,000"),
        (TabularClassifier(class_weight={2: 1}), {}, r"not among the classes \[0, 1\]"),
        (TabularClassifier(class_weight="even"), {}, "'balanced'"),
        (TabularRegressor(effort="most"), {}, "effort must be"),
        (TabularRegressor(loss="huber"), {}, "loss must be"),
        (TabularRegressor(quantile=0.9), {}, "quantile does not apply"),
        (TabularRegressor(loss="poisson"), {"y": [1, -1] * 10}, "negative in row 2"),
        (TabularRegressor(threads=0), {}, "threads"),
        (TabularRegressor(), {"y": [np.inf, 1] * 10}, "infinite"),
        (TabularRegressor(), {"y": ["low", "high"] * 10}, "not a number"),
    ],
)
def test_bad_input_is_named(model, change, message):
    with pytest.raises(ValueError, match=message):
        model.fit(**{"X": np.eye(20, 2), "y": [0, 1] * 10} | change)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_interrupted_fit_leaves_the_model_as_it_was(threads, monkeypatch, brief):
    X, y = blobs(60)
    model = TabularClassifier(threads=threads).fit(X, y)
    before = model.predict(X)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(members, "train", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], y + 5)
    assert np.array_equal(model.predict(X), before)
