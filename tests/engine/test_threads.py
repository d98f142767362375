import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from fastmlp import MLP, SGD, Dense, Distortion
from fastmlp.backend import Conventions
from fastmlp.engine import threads
from fastmlp.engine.plan import Plan
from fastmlp.kernels import layout
from fastmlp.kernels.train import MOST_STALLS
from fastmlp.model import learner_of
from tests import support
from tests.support import DTYPES, assert_same, everything, features, problem, random_run, small, targets


@pytest.fixture
def eager(monkeypatch):
    """Shares every job among threads."""
    support.eager_threads(monkeypatch.setattr)


@pytest.fixture
def turns(eager, monkeypatch):
    """The path and the number of threads of each turn of training."""
    seen, turn = set(), Plan.turn

    def record(plan):
        turn(plan)
        job, needs = plan.job, plan.space.needs
        source = "csr" if needs.csr else "background" if plan.workers[0].input.background.row else "dense"
        if job.mode == layout.TRAIN:
            ways = (
                " halves" * needs.halves
                + " deferred" * bool(needs.window)
                + " shards" * bool(job.shards.count)
            )
            seen.add((source + ways, job.team.size))

    monkeypatch.setattr(Plan, "turn", record)
    return seen


@pytest.mark.parametrize("seed", range(2000, 2040))
def test_random_runs_are_identical_for_any_number_of_threads(turns, seed):
    dtype = DTYPES[seed // 8 % 2]
    expected = random_run(seed, MLP, dtype)
    assert {count for _, count in turns} == {1}
    for count in 2, (3, 5, 16)[seed % 3]:
        assert_same(random_run(seed, MLP, dtype, threads=count), expected)
    assert any(count > 1 for _, count in turns)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("path", support.WIDE_SEEDS)
def test_each_path_is_identical_for_any_number_of_threads(turns, path, dtype):
    for seed in support.WIDE_SEEDS[path]:
        expected = random_run(seed, MLP, dtype, wide=True)
        for count in (2, 3, 5, 16) if seed == support.WIDE_SEEDS[path][0] else (2, 5):
            turns.clear()
            assert_same(random_run(seed, MLP, dtype, wide=True, threads=count), expected)
            assert (path, 2 if "shards" in path else count) in turns


@pytest.mark.parametrize("kind", ["zeros", "background", "csr"])
@pytest.mark.parametrize("batch_size", [64, 700])
def test_a_penalty_in_the_loss_is_identical_for_any_number_of_threads(eager, kind, batch_size):
    X, y, results = features(np.random.default_rng(0), 720, 300, kind)[0], np.arange(720) % 3, []
    for count in 1, 2, 5:
        model = MLP(300, [Dense(49, "relu"), Dense(3)], threads=count)
        learner_of(model).backend.conventions = Conventions(penalty=0.01)
        results.append(model.fit(X, y, 2, batch_size) | everything(model))
        assert_same(results[-1], results[0])


@pytest.mark.parametrize("kind", ["dense", "background", "csr"])
@pytest.mark.parametrize(("batch_size", "batch_norm"), [(100, False), (100, True), (2500, False)])
def test_large_batches_and_warps_are_identical_for_any_number_of_threads(eager, kind, batch_size, batch_norm):
    rng, results = np.random.default_rng(0), []
    X, layers = (
        features(rng, 2600, 72, kind)[0],
        [Dense(50, "relu", batch_norm=batch_norm, dropout=0.1), Dense(3)],
    )
    for count in 1, 2, 3, 2 * os.cpu_count() + 1:
        model = MLP(72, layers, threads=min(count, 64))
        y = targets(np.random.default_rng(1), 2600, model)
        history = model.fit(X, y, 1, batch_size) | model.evaluate(X, y)
        model.fit(X[:300], y[:300], 1, batch_size, distort=Distortion((8, 9)))
        results.append(everything(model) | history | {"proba": model.predict_proba(X)})
        assert_same(results[-1], results[0])


def trained(model):
    model.fit(*problem(), 2)
    return everything(model)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_another_thread_is_in_fit(eager):
    model, (X, y), inside, release = small(threads=3), problem(), threading.Event(), threading.Event()
    twin = small(threads=1)
    twin.fit(X, y, 1)
    expected = trained(twin)

    def hold(*_):
        inside.set()
        release.wait()

    with ThreadPoolExecutor(1) as pool:
        pool.submit(model.fit, X, y, 1, callback=hold)
        try:
            assert inside.wait(120)
            child = multiprocessing.get_context("fork").Process(
                target=lambda: assert_same(trained(model), expected), daemon=True
            )
            child.start()
            child.join(120)
        finally:
            release.set()
    assert child.exitcode == 0


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib(backend):
    results = joblib.Parallel(2, backend)(joblib.delayed(trained)(small(seed=seed)) for seed in range(4))
    for seed, result in enumerate(results):
        assert_same(result, trained(small(seed=seed)))


def test_predict_from_many_threads(eager):
    model, X = small(threads=2), problem(500)[0]
    expected, sizes = model.predict_proba(X), [1, 500, 3, 77] * 50
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda size: model.predict_proba(X[-size:]), sizes)
    for size, result in zip(sizes, results, strict=True):
        np.testing.assert_array_equal(result, expected[-size:])


def test_fits_of_one_model_take_turns():
    model, twin, (X, y) = small(), small(), problem(3000)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: model.fit(X, y, 2), range(4)))
    twin.fit(X, y, 8)
    assert_same(everything(model), everything(twin))


def test_predict_beside_training_sees_only_whole_calls():
    (X, y), seen = problem(2000), set()
    model, twin = (MLP(6, [Dense(64, "relu"), Dense(3)], optimizer=SGD(0.01)) for _ in range(2))
    allowed = {twin.predict_proba(X).tobytes()}
    for _ in range(40):
        twin.partial_fit(X, y)
        allowed.add(twin.predict_proba(X).tobytes())
    with ThreadPoolExecutor(1) as pool:
        training = pool.submit(lambda: [model.partial_fit(X, y) for _ in range(40)])
        while not (seen and training.done()):
            seen.add(model.predict_proba(X).tobytes())
    assert seen <= allowed
    assert_same(everything(model), everything(twin))


@pytest.mark.parametrize(
    ("requested", "setting", "seconds", "expected"),
    [
        (None, "", 1, 8),
        (None, "3", 1, 3),
        (None, "3,2", 1, 3),
        (None, "99", 1, 8),
        (None, "0", 1, 8),
        (None, "many", 1, 8),
        (12, "1", 1, 12),
        (12, "", 1e-6, 1),
    ],
)
def test_the_limit_on_threads(monkeypatch, requested, setting, seconds, expected):
    monkeypatch.setattr(threads, "_cores", lambda affinity: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.allowed(requested, seconds) == expected


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity")
def test_affinity_is_honoured(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(cores)})
        assert threads.allowed(None, 1) == 1
    finally:
        os.sched_setaffinity(0, cores)
    assert threads.allowed(None, 1) == joblib.cpu_count()


def simulate(most, phases):
    """For each phase of (seconds, a row's cost by thread count), the work done as a share of the best."""
    governor, shares = threads.Governor(most, 1e-4), []
    for seconds, cost in phases:
        spent = done = 0
        while spent < seconds:
            count, rows = governor.choose()
            held_up = cost[count] > 2 * min(cost.values()) and count > 1 and cost[count] > cost[count // 2]
            rows = min(max(int(rows), 1), MOST_STALLS // 2 if held_up else 10**9)
            assert rows * cost[count] < 0.15, "Ctrl-C is seen only between turns"
            governor.report(count, rows, rows * cost[count], held_up)
            spent, done = spent + rows * cost[count], done + rows
        shares.append(done * min(cost.values()) / spent)
    return shares


IDLE, CONTENDED = {1: 2e-4, 2: 1.1e-4}, {1: 2e-4, 2: 5e-3}


@pytest.mark.parametrize(
    "phases",
    [
        [(1, {1: 2e-4})],
        [(1, IDLE)],
        [(1, CONTENDED)],
        [(3, IDLE), (3, CONTENDED), (5, IDLE)],
        [(3, {1: 16e-4, 2: 8e-4, 4: 4e-4, 8: 2e-4, 16: 1e-4})],
        [(3, {1: 16e-4, 2: 8e-4, 4: 4e-4, 8: 2e-3, 16: 5e-3})],
    ],
    ids=["one core", "idle", "contended", "changing", "16 idle", "4 of 16 free"],
)
def test_the_governor_stays_near_the_best_count(phases):
    assert min(simulate(max(phases[0][1]), phases)) > 0.85


def test_greenlets_are_not_taken_for_threads(monkeypatch):
    def spawn(function, arguments):
        raise AssertionError("a greenlet would wait at a barrier for ever")

    spawn.__module__ = "gevent.thread"
    monkeypatch.setattr(threads._thread, "start_new_thread", spawn)
    assert threads.allowed(4, 1) == 1
