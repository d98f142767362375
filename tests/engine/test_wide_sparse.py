"""Text-like input: thousands of columns, of which most sit idle for many steps while their moments decay."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from fastmlp import MLP, SGD, Adam, Dense, DivergenceError
from fastmlp.data.rows import Steps
from fastmlp.model import learner_of
from tests import support
from tests.support import DTYPES, WHOLE_RUN, assert_close, assert_same, everything, twins

ROWS, COLUMNS, BATCH = 480, 6000, 8
OPTIMIZERS = {
    "sgd": SGD(0.02),
    "sgd with decay": SGD(0.02, weight_decay=0.1),
    "momentum": SGD(0.01, 0.9),
    "momentum with decay": SGD(0.01, 0.9, weight_decay=0.1),
    "nesterov with decay": SGD(0.01, 0.8, nesterov=True, weight_decay=0.1),
    "adam": Adam(0.003, eps=1e-4),
    "adam with decay": Adam(0.003, (0.8, 0.95), 1e-4, weight_decay=0.5),
}
WITH_STATE = pytest.mark.parametrize("name", ["momentum with decay", "adam", "adam with decay"])


def documents():
    """About 20 words a row. Some words are in every batch, most in one or two, and some in none."""
    rng = np.random.default_rng(0)
    words = (COLUMNS * rng.random((ROWS, 20)) ** 4).astype(int)
    words[-1, -1] = COLUMNS - 1
    values = rng.integers(1, 9, words.size) / np.float32(8)
    X = sparse.coo_array((values, (np.arange(ROWS).repeat(20), words.ravel())), (ROWS, COLUMNS), np.float32)
    return X.tocsr(), rng.integers(3, size=ROWS)


X, y = documents()


def layers(batch_norm=False):
    return [Dense(50, "tanh", batch_norm=batch_norm, dropout=0.1), Dense(3)]


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize("schedule", ["constant", "cosine"])
def test_a_long_run_equals_the_reference(name, schedule):
    optimizer, cosine = OPTIMIZERS[name], schedule == "cosine"

    def run(model):
        history = model.fit(X, y, 2, BATCH, schedule=schedule, warmup=0.1 * cosine)
        return {"loss": history["loss"], "proba": model.predict_proba(X), **everything(model)}

    expected = run(twins(COLUMNS, layers(cosine), optimizer=optimizer)[1])
    assert expected["steps"] == 120
    for dtype in DTYPES:
        actual = run(twins(COLUMNS, layers(cosine), dtype, optimizer=optimizer)[0])
        assert_close(actual, expected, WHOLE_RUN[dtype], dtype)


def test_adam_at_its_default_eps():
    models = twins(COLUMNS, layers(), optimizer=Adam())
    for model in models:
        model.fit(X, y, 2, BATCH)
    assert_close(*map(everything, models), 1e-9)


@WITH_STATE
def test_other_calls_between_sparse_steps_see_and_keep_every_update(name):
    models, dense = twins(COLUMNS, layers(), optimizer=OPTIMIZERS[name]), X[:BATCH].toarray()
    calls = (
        lambda model: model.predict_proba(X),
        lambda model: model.predict_proba(dense[:1]),
        lambda model: model.evaluate(X, y)["loss"],
        lambda model: model.gradients(X, y),
        lambda model: model.input_gradients(dense, y[:BATCH]),
        lambda model: model.partial_fit(dense, y[:BATCH])["loss"],
        lambda model: model.load_state_dict({key: a * 0.9 for key, a in model.state_dict().items()}) or 0,
        lambda model: setattr(model, "optimizer", replace(model.optimizer, lr=0.002)) or 0,
        everything,
    )
    for turn, call in enumerate(calls):
        rows = slice(50 * turn, 50 * turn + 50)
        for model in models:
            model.partial_fit(X[rows], y[rows], BATCH)
        assert_close(*map(call, models), 1e-9, f"call {turn}")


@WITH_STATE
@pytest.mark.parametrize("dtype", DTYPES)
def test_threads_validation_and_copies_change_no_bit(monkeypatch, name, dtype):
    plain, watched, halted = (
        MLP(COLUMNS, layers(), optimizer=OPTIMIZERS[name], dtype=dtype, threads=count) for count in (1, 3, 2)
    )
    plain.fit(X, y, 2, BATCH)
    support.eager_threads(monkeypatch.setattr)
    watched.fit(X, y, 2, BATCH, validation=(X, y))
    halted.fit(X, y, 1, BATCH)
    continued = copy.deepcopy(halted)
    continued.fit(X, y, 1, BATCH)
    for model in watched, continued:
        assert_same(everything(model), everything(plain))


@WITH_STATE
def test_an_interrupted_epoch_leaves_no_update_pending(name):
    model, twin = (MLP(COLUMNS, layers(), optimizer=OPTIMIZERS[name], dtype="float64") for _ in range(2))
    order, data = np.tile(np.arange(ROWS), 4000), learner_of(model).checked(X, y)
    turns = learner_of(model).backend.train(data.select(order), Steps(BATCH, len(order) // BATCH))
    done = next(turns).rows
    turns.close()  # as Ctrl-C does
    assert 0 < done < len(order)
    list(learner_of(twin).backend.train(data.select(order[:done]), Steps(BATCH, done // BATCH)))
    assert_close(everything(model), everything(twin), 1e-7)


def test_divergence_leaves_no_update_pending():
    model, fresh = (MLP(COLUMNS, layers(), optimizer=OPTIMIZERS["momentum with decay"]) for _ in range(2))
    with pytest.raises(DivergenceError):
        model.fit(X, y, 1, BATCH, schedule=lambda progress: 1e9)
    for each in model, fresh:
        each.fit(X, y, 1, BATCH, shuffle=False)
    assert_same(model.state_dict(), fresh.state_dict())
