"""Rows that belong together: copies, groups and stretches of time."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.tabular import folds


def folded(columns, y, groups=None, time=None):
    return folds.make(columns, y, groups, time, np.random.default_rng(0))


def test_copies_share_a_fold_and_rows_that_meet_by_chance_do_not():
    rng = np.random.default_rng(0)
    picked = rng.integers(100, size=900)
    copied = folded([rng.normal(size=100)[picked], rng.normal(size=100)[picked]], picked % 2)
    assert set(pd.Series(copied.parts).groupby(picked).nunique()) == {1}
    assert copied.rare.all()
    common = folded([picked % 3, picked % 5], picked % 2)
    assert set(pd.Series(common.of).groupby(picked % 15).nunique()) == {folds.FOLDS}
    assert not common.rare.any()


def test_a_table_of_common_values_that_is_repeated_whole_keeps_its_copies_together():
    X = np.tile(np.random.default_rng(0).integers(2, size=(600, 6)), (3, 1))
    split = folded(list(X.T[1:]), X[:, 0])
    assert not (np.unique(np.c_[X, split.of], axis=0, return_counts=True)[1] % 3).any()


def test_folds_keep_groups_whole_and_follow_the_time():
    rng = np.random.default_rng(0)
    groups, y = rng.integers(40, size=400), rng.normal(size=400)
    assigned = pd.Series(folded([y], y, groups).of)
    assert set(assigned.groupby(groups).nunique()) == {1}
    assert assigned.nunique() == folds.FOLDS
    time = folds.ranks("time", pd.date_range("2024-01-01", periods=400)[::-1].astype(str), 400)
    assert np.array_equal(folded([y], y, time=time).of, np.arange(400) // 80)


@pytest.mark.parametrize("jitter", [0, 0.01])
def test_copies_and_groups_do_not_make_the_model_overconfident(jitter, full_effort):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 6))
    y = X[:, 0] + rng.logistic(size=2000) > 0
    picked = rng.integers(200, size=800)
    model = TabularClassifier().fit(
        X[picked] + jitter * rng.normal(size=(800, 6)), y[picked], groups=picked if jitter else None
    )
    assert log_loss(y[200:], model.predict_proba(X[200:])) < 0.67


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"groups": [1, 2]}, "one value for each of the 20 rows"),
        ({"groups": ["a"] * 20}, "groups has only one value"),
        ({"groups": ["a", None] * 10}, "groups is missing in row 2"),
        ({"time": ["01/02/2024"] * 20}, "time must be numbers, dates"),
    ],
)
def test_bad_groups_and_times_are_named(given, message):
    with pytest.raises(ValueError, match=message):
        TabularRegressor().fit(np.eye(20, 2), np.arange(20), **given)


def test_wild_targets_are_named_and_left_out():
    X = np.random.default_rng(0).normal(size=(300, 2))
    y = X[:, 0].copy()
    y[[5, 70]] = 99999, -999
    with pytest.warns(UserWarning, match=r"rows 6, 71 \(99999.0, -999.0"):
        model = TabularRegressor(effort="fast").fit(X, y)
    assert np.abs(model.predict(X) - X[:, 0]).mean() < 0.1
