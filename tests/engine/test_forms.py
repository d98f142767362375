"""Paths that the data opens: rows out of columns, one row at a time with a background, and masks."""

import numpy as np
import pandas as pd
import pytest

from fastmlp import MLP, SGD, Dense
from fastmlp.engine import threads
from fastmlp.engine.plan import Plan
from tests import support
from tests.support import DTYPES, WHOLE_RUN, assert_close, assert_same, everything, peak_bytes, twins


@pytest.fixture
def small_pieces(monkeypatch):
    for module in "rows", "checks":
        monkeypatch.setattr(f"fastmlp.data.{module}.PIECE_VALUES", 500)


@pytest.mark.parametrize("epochs", [1, 3])
@pytest.mark.parametrize("given", DTYPES)
@pytest.mark.parametrize(
    "form", [np.asfortranarray, pd.DataFrame, lambda X: np.asfortranarray(X[:, ::-1])[:, ::-1]]
)
def test_columns_give_the_bits_of_rows(small_pieces, monkeypatch, form, given, epochs):
    support.eager_threads(monkeypatch.setattr)
    (X, y), results = support.problem(1111, 37), []
    for rows in X.astype(given), form(X.astype(given)):
        model = MLP(37, [Dense(9, "tanh", batch_norm=True), Dense(3)], threads=3)
        model.fit(rows, y, epochs, 16, validation=0.2)
        results.append(everything(model) | {"proba": model.predict_proba(rows)})
    assert_same(*results)


def test_a_bad_value_in_columns_is_named(small_pieces):
    X, y = support.problem(1111, 37)
    X[900, 5] = np.inf
    with pytest.raises(ValueError, match="row 900, column 5"):
        MLP(37, [Dense(3)]).fit(np.asfortranarray(X), y)


def test_columns_in_a_file_are_never_copied_whole(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (30_000, 500), fortran_order=True)
    model, y = MLP(500, [Dense(2)]), np.arange(30_000) % 2
    model.fit(X, y, 1, 200)
    assert peak_bytes(lambda: model.fit(X, y, 3, 200)) < X.nbytes / 2


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("kind", ["background", "constants", "uint8 shifted"])
def test_one_row_at_a_time_with_a_background(monkeypatch, kind, dtype):
    support.eager_threads(monkeypatch.setattr)
    rng, owing, turn = np.random.default_rng(0), [], Plan.turn
    monkeypatch.setattr(
        Plan, "turn", lambda plan: (turn(plan), owing.append(plan.workers[0].input.stream.square))
    )
    X, rescale = support.features(rng, 300, 101, kind)
    layers, settings = (
        [Dense(70, "tanh", dropout=0.1), Dense(3)],
        {"optimizer": SGD(0.005), "rescale": rescale},
    )
    models = (
        *twins(101, layers, dtype, threads=1, **settings),
        twins(101, layers, dtype, threads=3, **settings)[0],
    )
    y, weights = support.targets(rng, 300, models[0]), rng.random(300)
    for model in models:
        model.fit(X, y, 2, 1, sample_weight=weights, schedule="cosine")
    assert all(owing)
    assert_close(everything(models[0]), everything(models[1]), WHOLE_RUN[dtype])
    assert_same(everything(models[0]), everything(models[2]))


def test_masks_on_or_off_give_the_same_bits(monkeypatch):
    support.eager_threads(monkeypatch.setattr)
    (X, y), results = support.problem(900, 40), []
    for due in False, True:
        monkeypatch.setattr(threads.Toggle, "is_due", lambda *_, due=due: due)
        model = MLP(40, [Dense(128, "relu", dropout=0.7), Dense(128, "relu"), Dense(3)], threads=2)
        model.fit(X, y, 2, 70)
        results.append(everything(model))
    assert_same(*results)


@pytest.mark.parametrize("better", [True, False])
def test_a_toggle_spends_its_time_on_the_faster_way(better):
    toggle, wasted = threads.Toggle(), 0
    for _ in range(200):
        trial = toggle.is_due(2)
        slow = (toggle.on != trial) != better
        toggle.report(trial, 2, 100, 0.06 if slow else 0.05)
        wasted += slow
    assert wasted < 15
