"""The helper threads: started once, asleep when idle, and never a cause of a hang."""

import _thread
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fastmlp import MLP
from fastmlp.engine.plan import Plan
from fastmlp.engine.pool import POOL
from tests import support
from tests.support import assert_same, random_run


@pytest.fixture
def empty_pool(monkeypatch):
    support.eager_threads(monkeypatch.setattr)
    POOL.close()
    assert POOL.size == 0
    yield
    POOL.close()


def run(threads, seed=3):
    return random_run(seed, MLP, "float32", threads=threads)


def test_helpers_start_once_and_sleep_when_idle(empty_pool, monkeypatch):
    helpers, start = [], _thread.start_new_thread

    def noted(task, arguments):
        return start(lambda: (helpers.append(threading.get_native_id()), task()), arguments)

    monkeypatch.setattr(_thread, "start_new_thread", noted)
    assert_same(run(3), run(3))
    assert len(helpers) == 2
    for _ in range(6000):
        if all(seat.asleep[0] for seat in POOL.seats[:2]):
            break
        time.sleep(0.01)

    def used():
        return [one[1:] for one in psutil.Process().threads() if one.id in helpers]

    before = used()
    time.sleep(0.2)
    assert used() == before


def test_a_system_that_refuses_threads(empty_pool, monkeypatch):
    def refuse(*task):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(_thread, "start_new_thread", refuse)
    assert_same(run(4), run(1))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_helper_that_dies_after_it_is_hired(empty_pool):
    def die(pool, index):
        while not POOL.seats[index].owner[0]:
            time.sleep(0.001)
        raise MemoryError

    expected, model = support.small(threads=1), support.small(threads=3)
    POOL.reserve(2)
    assert POOL._start(1, die)
    POOL.size = 2
    for each in expected, model:
        each.fit(*support.problem(), 2)
    assert POOL.seats[1].gone[0]
    assert_same(model.state_dict(), expected.state_dict())


def test_concurrent_fits_share_the_helpers(empty_pool):
    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(lambda seed: run(3, seed), range(8)))
    for seed, result in enumerate(results):
        assert_same(result, run(1, seed))
    assert POOL.size < max(os.cpu_count(), 3)


def test_a_turn_ends_whatever_the_clock_says(monkeypatch):
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)
    monkeypatch.setattr(time, "time", lambda: 2.0**40)
    turns = []
    turn = Plan.turn
    monkeypatch.setattr(Plan, "turn", lambda plan: (turn(plan), turns.append(plan.job.steps.next)))
    support.small(threads=1).partial_fit(*support.problem(400_000), 2)
    assert 0 < turns[0] < turns[-1] == 200_000


def test_the_process_ends_while_a_daemon_thread_trains():
    code = """
import threading
from tests import support
support.eager_threads(setattr)
model, going = support.small(threads=3), threading.Event()
options = {"callback": lambda *_: going.set()}
threading.Thread(target=model.fit, args=(*support.problem(5000), 10**6), kwargs=options, daemon=True).start()
going.wait()
print("ending")
"""
    assert support.python(code) == "ending"
