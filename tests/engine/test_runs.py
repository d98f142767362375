"""Whole runs against the reference, and the engine's promises about memory."""

import numpy as np
import pytest
from numba.core.runtime import _nrt_python
from scipy import sparse

from fastmlp import MLP, SGD, Adam, Dense
from fastmlp.data import rows as data
from fastmlp.engine import sources
from fastmlp.model import learner_of
from tests import support
from tests.support import DTYPES, WHOLE_RUN, assert_close, everything, features, peak_bytes, targets, twins


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("seed", range(1000, 1120))
def test_random_runs(seed, dtype):
    support.check_random_run(seed, dtype)


@pytest.mark.parametrize("batch_size", [2, 3])
def test_batch_norm_on_tiny_batches(batch_size):
    """Few steps, because such training is chaotic."""
    X, y = support.problem(7)
    models = twins(6, [Dense(17, "relu", batch_norm=True), Dense(3, batch_norm=True)], optimizer=SGD(0.01))
    for model in models:
        model.fit(X, y, 1, batch_size)
    assert_close(*map(everything, models), 1e-9)


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_long_run_with_relu(dtype):
    X, y = support.problem(640, 20)
    layers = [Dense(40, "relu", batch_norm=True), Dense(24, "relu", dropout=0.1), Dense(3)]
    models = twins(20, layers, dtype, optimizer=SGD(0.02, 0.5))
    histories = [model.fit(X, y, 5, validation=0.2) for model in models]
    assert_close(*histories, WHOLE_RUN[dtype])
    assert_close(*map(everything, models), WHOLE_RUN[dtype])
    assert histories[0]["val_accuracy"][-1] > 0.6


@pytest.mark.parametrize("kind", support.KINDS)
def test_a_background_other_than_zero_is_found(kind):
    X, rescale = features(np.random.default_rng(0), 300, 70, kind)
    spec = learner_of(MLP(70, [Dense(64)], rescale=rescale)).spec
    pattern = sources.find_background(data.Data(X), spec)
    assert (pattern is not None) == (kind in ("background", "constants", "uint8 shifted"))


def test_a_sample_that_misleads_changes_nothing():
    rng = np.random.default_rng(0)
    X, models = features(rng, 400, 70, "background")[0], twins(70, [Dense(50, "relu"), Dense(3)])
    X[101:164] = rng.normal(size=(63, 70))  # whole batches without a repeated value
    y = targets(rng, 400, models[0])
    for model in models:
        model.fit(X, y, 1, 16, shuffle=False)
    assert_close(*map(everything, models), 1e-9)


CONVERTED = {
    "fortran": np.asfortranarray,
    "int16": lambda X: X.astype(np.int16),
    "big-endian": lambda X: X.astype(">f8"),
    "full csr": sparse.csr_array,
}


@pytest.mark.parametrize("convert", CONVERTED)
@pytest.mark.parametrize("batch_norm", [False, True])
def test_input_converted_in_pieces(monkeypatch, convert, batch_norm):
    rng = np.random.default_rng(0)
    X, weights = rng.integers(-3, 4, (193, 12)).astype(float), rng.random(193)
    models = twins(12, [Dense(9, "tanh", batch_norm=batch_norm, dropout=0.2), Dense(3)])
    y = targets(rng, 193, models[0])

    def run(model, X):
        history = model.fit(X, y, 2, 16, sample_weight=weights, schedule="cosine", validation=(X, y, weights))
        outputs = {"proba": model.predict_proba(X), "input": model.input_gradients(X, y)}
        return history | everything(model) | outputs | {"gradients": model.gradients(X, y, weights)}

    expected = run(models[1], X)
    monkeypatch.setattr(data, "PIECE_VALUES", 500)
    monkeypatch.setattr("fastmlp.data.checks.PIECE_VALUES", 500)
    assert_close(run(models[0], CONVERTED[convert](X)), expected, 1e-9)


@pytest.mark.parametrize("optimizer", [SGD(0.1), SGD(0.1, weight_decay=0.1), Adam(eps=1e-4)], ids=range(3))
@pytest.mark.parametrize("rescale", [(1, 0), (0.5, 0), (0.5, 0.001)], ids=str)
def test_wide_csr_with_empty_rows_duplicates_and_unsorted_columns(optimizer, rescale):
    rng = np.random.default_rng(0)
    starts = np.cumsum([0, *rng.choice([0, 1, 30], 50)])
    columns = rng.choice([0, 8999, *range(5, 9000, 300)], starts[-1])
    X = sparse.csr_array((rng.normal(size=starts[-1]), columns, starts), (50, 9000))
    models = twins(9000, [Dense(40, "relu"), Dense(3)], optimizer=optimizer, rescale=rescale)
    y, dense = targets(rng, 50, models[0]), X.toarray()
    for model, rows in zip(models, (X, dense), strict=True):
        model.partial_fit(dense, y, 25)  # leaves moments for the change of layout to carry over
        model.fit(rows, y, 2, 16)
    assert_close(*map(everything, models), 1e-9)
    assert_close(models[0].predict_proba(X), models[1].predict_proba(dense), 1e-9)
    np.testing.assert_array_equal(X.indices, columns)


def test_sums_over_more_rows_than_a_step_takes():
    (X, y), models = support.problem(40_000), twins(6, [Dense(5, "tanh", batch_norm=True), Dense(3)])
    weights = np.linspace(0, 1, 40_000)
    assert_close(*(model.evaluate(X, y, weights) | model.gradients(X, y, weights) for model in models), 1e-9)


@pytest.mark.parametrize("kind", ["dense", "background", "csr"])
def test_a_call_that_overflows_leaves_nothing_behind(kind):
    rng, layers = np.random.default_rng(0), [Dense(50, "relu"), Dense(19, "silu"), Dense(3)]
    model, fresh = (MLP(70, layers) for _ in range(2))
    X, y = features(rng, 300, 70, kind)[0], targets(rng, 300, model)
    model.load_state_dict({name: array * 1e30 for name, array in fresh.state_dict().items()})

    def ask(model):
        figures = {"loss": np.array(model.evaluate(X, y)["loss"]), "input": model.input_gradients(X, y)}
        return (
            figures | model.gradients(X, y) | {"all": model.layer_output(X), "one": model.layer_output(X[:1])}
        )

    assert not np.isfinite(ask(model)["all"]).all()
    model.load_state_dict(fresh.state_dict())
    support.assert_same(ask(model), ask(fresh))


def test_a_step_allocates_nothing():
    model = support.small(threads=1)
    rows = learner_of(model).checked(*support.problem(80_000))

    def train(count):
        some = data.Data(rows.X[: 4 * count], rows.y[: 4 * count])
        for _ in learner_of(model).backend.train(some, data.Steps(4, count)):
            pass

    train(10)
    _nrt_python.memsys_enable_stats()
    try:
        before = _nrt_python.memsys_get_stats_alloc()
        assert peak_bytes(lambda: train(20_000)) < 20_000
        assert _nrt_python.memsys_get_stats_alloc() == before
    finally:
        _nrt_python.memsys_disable_stats()
    assert learner_of(model).backend.steps_taken == 20_010


@pytest.mark.parametrize("form", ["uint8", "float32", "float64", "int16", "fortran", "csr"])
def test_large_input_is_never_converted_whole(form):
    rows, columns = 30_000, 500
    if form == "csr":
        X = sparse.random_array((rows, columns), density=0.01, format="csr", rng=0)
    else:
        X = (
            np.zeros((rows, columns), np.float32, "F")
            if form == "fortran"
            else np.zeros((rows, columns), form)
        )
    model, y = MLP(columns, [Dense(4, batch_norm=True), Dense(2)]), np.arange(rows) % 2
    model.fit(X[:100], y[:100], 1)
    model.predict(X[:100])
    assert peak_bytes(lambda: (model.fit(X, y, 2, 200), model.predict(X))) < rows * columns * 4 / 2
