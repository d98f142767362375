"""Short predictions on several threads: the same bits, and no waiting for a helper that is not there."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from fastmlp import MLP, Dense
from fastmlp.engine import pacing
from fastmlp.engine.pool import POOL
from fastmlp.model import learner_of
from tests import support

LAYERS = [Dense(100, "relu", batch_norm=True), Dense(100, "tanh", skip=1), Dense(70, "relu"), Dense(18)]


@pytest.fixture(autouse=True)
def wakeful_helpers(monkeypatch):
    POOL.close()
    support.eager_threads(monkeypatch.setattr)
    monkeypatch.setattr(POOL.record, "patience", 10**6)
    yield
    POOL.close()


def shared_calls(model, X):
    """Answers, until one call has been shared to its end."""
    for _ in range(5000):
        yield model.predict_proba(X)
        idle = learner_of(model).backend._serving.idle
        (team,) = (server.request.job.team for kind in idle for server in kind[X.shape[0] < 16])
        if team.size > 1 and not team.sleepers:
            return
        team.hurried = False  # there may be more threads than cores
    pytest.fail("no call was shared")


@pytest.mark.parametrize("kind", ["dense", "zeros", "background", "csr", "uint8 shifted"])
def test_threads_change_no_bit(kind):
    X, rescale = support.features(np.random.default_rng(0), 60, 100, kind)
    for threads, rows in (2, 1), (3, 2), (2, 7), (4, 15), (3, 16), (2, 60):
        model = support.unsettle(MLP(100, LAYERS, rescale=rescale, threads=1))
        expected, model.threads = model.predict_proba(X), threads
        for answer in shared_calls(model, X[:rows]):
            np.testing.assert_array_equal(answer, expected[:rows])


def test_shared_rows_that_are_not_finite_are_refused():
    model, X = MLP(100, LAYERS, threads=2), np.ones((3, 100), np.float32)
    *_, expected = shared_calls(model, X)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(X * np.float32([[1], [1], [np.nan]]))
    np.testing.assert_array_equal(model.predict_proba(X), expected)


@pytest.mark.parametrize("ready", [0, 1])
def test_a_helper_that_never_begins_is_not_waited_for(ready):
    X, stalled = np.ones((40, 100), np.float32), threading.Event()
    model, expected = MLP(100, LAYERS, threads=2), MLP(100, LAYERS, threads=1).predict_proba(X)
    POOL.reserve(2)
    POOL.close()
    assert POOL._start(0, lambda *seat: stalled.wait(60))
    POOL.size, POOL.seats[0].ready[0] = 1, ready
    for rows in 1, 9, 40:
        np.testing.assert_array_equal(model.predict_proba(X[:rows]), expected[:rows])
    assert not POOL.seats[0].gone[0]
    stalled.set()


def test_callers_share_the_helpers():
    X = support.features(np.random.default_rng(0), 40, 100)[0]
    model, expected = MLP(100, LAYERS, threads=3), MLP(100, LAYERS, threads=1).predict_proba(X)
    sizes = [1, 4, 15, 40] * 25
    with ThreadPoolExecutor(3) as callers:
        for answer in callers.map(lambda rows: model.predict_proba(X[:rows]), sizes):
            np.testing.assert_array_equal(answer, expected[: len(answer)])
    assert POOL.record.callers[0] == 0


@pytest.mark.parametrize(
    ("gap", "shared_seconds", "least", "most"),
    [(1e-6, 12e-6, 0.99, 1), (1e-6, 30e-6, 0.001, 0.03), (1e-6, 3e-3, 0.0001, 0.001), (5e-3, 12e-6, 0, 0)],
)
def test_calls_are_shared_only_in_a_run_and_while_that_pays(monkeypatch, gap, shared_seconds, least, most):
    clock, pacer, counts = [time.perf_counter()], pacing.Pacer(2, 2), []
    monkeypatch.setattr(pacing, "perf_counter", lambda: clock[0])
    monkeypatch.setattr(POOL, "in_run_until", 0.0)
    for _ in range(40_000):
        count, began = pacer.begin()
        clock[0] += 20e-6 if count == 1 else shared_seconds
        pacer.end(count, began, 4)
        clock[0] += gap
        counts.append(count)
    assert least <= counts.count(2) / len(counts) <= most
