"""One batch a call, through `partial_fit` and `step`."""

import copy
import multiprocessing
import os

import numpy as np
import pytest
from scipy import sparse

from fastmlp import MLP, SGD, Adam, Dense, DivergenceError, reference
from fastmlp.engine import stepper
from fastmlp.model import learner_of
from tests.support import assert_close, assert_same, everything, twins
from tests.test_objectives import MASK, NOISY, PLAIN, X, Y


@pytest.mark.parametrize("optimizer", [SGD(0.1), SGD(0.1, 0.9, weight_decay=0.01), Adam(0.01)])
def test_one_sparse_batch_a_call(optimizer):
    """The updates of absent inputs are put off across calls, until the model is next looked at."""
    rows = sparse.random_array((400, 3000), density=0.004, format="csr", rng=0)
    labels, models = np.arange(400) % 19, twins(3000, PLAIN, optimizer=optimizer)
    for start in range(0, 400, 5):
        for model in models:
            model.partial_fit(rows[start : start + 5], labels[start : start + 5])
        if start in (30, 250):
            assert_close(*(model.predict_proba(rows) for model in models), 1e-9)
    assert_close(*map(everything, map(copy.deepcopy, models)), 1e-9)


@pytest.mark.parametrize("optimizer", [SGD(0.1), SGD(0.1, 0.9), Adam(0.01)])
def test_a_sparse_batch_that_diverges_is_undone(optimizer):
    rows = sparse.random_array((5, 3000), density=0.004, format="csr", rng=0)
    models = twins(3000, [Dense(20), Dense(19)], loss="squared_error", optimizer=optimizer)
    for model in models:
        for shift in range(4):
            model.partial_fit(rows[:, np.roll(np.arange(3000), shift)], Y[:5])
        with pytest.raises(DivergenceError):
            model.partial_fit(rows * 1e200, Y[:5])
        model.partial_fit(rows, Y[:5])
    assert_close(*map(everything, models), 1e-9)


def spoilt(array, place, value):
    array = array.copy()
    array[place] = value
    return array


def spoilt_csr(part, place, value):
    rows = WORDS.copy()
    getattr(rows, part)[place] = value
    return rows


WORDS, LABELS = sparse.csr_array(X[:8] * (X[:8] > 1)), np.arange(8)


@pytest.mark.parametrize(
    ("loss", "good", "bad"),
    [
        ("cross_entropy", (X[:8], LABELS), (spoilt(X[:8], (7, 5), np.nan), LABELS)),
        *(("cross_entropy", (X[:8], LABELS), (X[:8], spoilt(LABELS, 7, v))) for v in (-1, 19, 2**32)),
        ("cross_entropy", (X[:8], LABELS), (X[:8], LABELS + 0.5)),
        ("huber", (X[:8], Y[:8]), (X[:8], spoilt(Y[:8], (7, 18), np.inf))),
        ("poisson", (X[:8], abs(Y[:8])), (X[:8], Y[:8])),
        ("binary_cross_entropy", (X[:8], Y[:8] > 0), (X[:8], abs(Y[:8]))),
        *(
            ("cross_entropy", (WORDS, LABELS), (spoilt_csr(*edit), LABELS))
            for edit in [("indices", -1, 6), ("indices", 0, -1), ("indptr", 3, 99), ("data", -1, np.nan)]
        ),
    ],
)
def test_a_bad_batch_after_good_ones_is_refused(loss, good, bad):
    model, twin = (MLP(6, PLAIN, loss, dtype="float64") for _ in range(2))
    for each in model, model, twin, twin:
        each.partial_fit(*good)
    with pytest.raises(ValueError, match=r"at row|not a valid sparse"):
        model.partial_fit(*bad)
    assert model.partial_fit(*good) == twin.partial_fit(*good)
    assert_same(everything(model), everything(twin))


def test_a_batch_a_call_equals_a_pass():
    calls, whole = (MLP(6, NOISY, "squared_error", dtype="float64") for _ in range(2))
    for start in range(0, 120, 12):
        calls.partial_fit(X[start : start + 12], Y[start : start + 12])
    whole.partial_fit(X[:120], Y[:120], 12, shuffle=False)
    assert_same(calls.state_dict(), whole.state_dict())


def test_a_lone_masked_target_may_be_nan():
    model, y = MLP(6, [Dense(1)], "huber", dtype="float64"), np.where(MASK > 0, Y, np.nan)[:, :1]
    assert model.evaluate(X, y, MASK[:, :1]) == model.evaluate(X, Y[:, 0], MASK[:, 0])


def test_a_lone_step_after_a_fit_reports_its_own_loss():
    model = MLP(6, PLAIN, "squared_error", dtype="float64", threads=1)
    model.fit(X[:20], Y[:20], 1)
    expected = model.evaluate(X[:20], Y[:20])["loss"]
    assert model.partial_fit(X[:20], Y[:20])["loss"] == [pytest.approx(expected)]


def test_the_moments_of_an_assigned_optimizer_are_watched():
    model = MLP(6, PLAIN, optimizer=SGD(0.1), dtype="float64")
    model.optimizer = Adam()
    with pytest.raises(DivergenceError):
        model.step(X[:20], lambda z: np.full_like(z, 1e200))  # only its square overflows
    assert all(np.isfinite(array).all() for array in everything(model).values())


def test_nobody_predicts_while_owed_updates_are_applied(monkeypatch):
    rows = sparse.random_array((5, 3000), density=0.004, format="csr", rng=0)
    model, compiled, seen = MLP(3000, PLAIN, dtype="float64"), stepper.compiled, []
    model.partial_fit(rows, LABELS[:5])

    def watched(*entry):
        def kernel(*arguments):
            seen.append(learner_of(model).backend.outputs(rows, 1, "identity"))  # as another thread would
            compiled(*entry)(*arguments)

        return kernel

    monkeypatch.setattr(stepper, "compiled", watched)
    model.predict(rows)
    assert seen == [None]


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
def test_a_first_training_that_fails_learns_no_scaling(cls):
    model = cls(6, PLAIN, "poisson", SGD(1e9), "float64", standardize=True)
    before = model.state_dict()
    for call in lambda: model.fit(X, abs(Y)), lambda: model.step(X, lambda z: z * np.nan):
        with pytest.raises(ValueError, match=r"diverged in epoch 1|NaN"):
            call()
        assert_same(model.state_dict(), before)


def test_an_optimizer_assigned_before_each_step_takes_effect():
    rows = sparse.random_array((5, 3000), density=0.004, format="csr", rng=0)
    models = twins(3000, PLAIN)
    plain = SGD(0.1), SGD(0.2), SGD(0.2, weight_decay=0.5), SGD(0.1, 0.9), SGD(0.1, 0.5, nesterov=True)
    for optimizer in *plain, Adam(0.01), Adam(0.03), Adam(clip_norm=0.1), Adam(clip_norm=0.01), Adam():
        for model in models:
            model.optimizer = optimizer
            model.partial_fit(rows, LABELS[:5])
    assert_close(*map(everything, models), 1e-9)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_while_a_gradient_is_awaited_can_train():
    model = MLP(6, PLAIN, "squared_error", dtype="float64")
    child = multiprocessing.get_context("fork").Process(target=model.fit, args=(X, Y, 1), daemon=True)
    model.step(X, lambda z: child.start() or z)
    child.join(120)
    assert child.exitcode == 0
