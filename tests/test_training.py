"""One pass: batches, weights, schedules and BatchNorm's statistics."""

import numpy as np
import pytest

from fastmlp import MLP, SGD, Adam, Dense, reference
from fastmlp.model import learner_of
from fastmlp.training.schedules import Schedule
from tests.support import assert_close, assert_same, everything, problem, small

X, y = problem()


def linear(optimizer=None):
    return MLP(6, [Dense(3)], optimizer=optimizer or SGD(0.1), dtype="float64")


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("rows", "batch_size"), [(65, 64), (65, 1), (65, 1000), (64, 32), (3, 2), (1, 32)])
def test_every_row_is_used_once(rows, batch_size, shuffle):
    """Row i alone has input i, so it alone can move weight i."""
    model = MLP(rows, [Dense(1, init="torch")], "absolute_error", SGD(1), "float64")
    before = model.state_dict()["0.weight"]
    model.partial_fit(np.eye(rows), np.full(rows, 1e3), batch_size, shuffle=shuffle)
    shares = (model.state_dict()["0.weight"] - before).ravel()
    assert shares.min() > 0
    assert shares.sum() == pytest.approx(-(-rows // batch_size))


def test_a_last_lone_row_joins_the_batch_before_it():
    model, twin = small(), small()
    model.fit(X[:65], y[:65], 3, 64)
    twin.fit(X[:65], y[:65], 3, 65)
    assert_same(everything(model), everything(twin))
    assert learner_of(model).backend.steps_taken == 3
    assert np.isfinite(model.predict_proba(X)).all()


def test_partial_fit_on_one_row_trains_under_the_running_statistics():
    model = small()
    before, start = model.evaluate(X[:1], y[:1])["loss"], model.state_dict()
    for _ in range(20):
        model.partial_fit(X[:1], y[:1])
    assert model.evaluate(X[:1], y[:1])["loss"] < before / 2
    for name, array in model.state_dict().items():
        assert np.array_equal(array, start[name]) == ("running" in name)


@pytest.mark.parametrize(("rows", "batch_size"), [(96, 1), (1, 32)])
def test_fit_refuses_batch_norm_on_single_rows(rows, batch_size):
    with pytest.raises(ValueError, match="no variance"):
        small().fit(X[:rows], y[:rows], 1, batch_size)


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
@pytest.mark.parametrize(("rows", "bound"), [(96, 1e-9), (3000, 1e-9), (9000, 0.1)])
def test_a_fit_of_three_steps_leaves_the_statistics_of_its_weights(cls, rows, bound):
    (X, y), model = problem(rows), small(cls, dtype="float64")
    model.fit(3 * X + 5, y, 1, rows // 3, sample_weight=y + 0.1)
    state = model.state_dict()
    z = (3 * X + 5) @ state["0.weight"]
    assert_close(state["0.running_mean"], z.mean(axis=0), bound)
    assert_close(state["0.running_var"], z.var(axis=0, ddof=1), bound)


@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
def test_a_rare_huge_value_does_not_spoil_the_final_statistics(loss):
    X = np.random.default_rng(0).normal(size=(4000, 3))
    X[:, 2] = (np.arange(4000) == 5) * 1e5
    y = X[:, 0] > 0 if loss == "cross_entropy" else X[:, :2]
    model, running = (MLP(3, [Dense(16, "relu", batch_norm=True), Dense(2)], loss) for _ in range(2))
    model.fit(X, y, 1, 8, shuffle=False)
    running.partial_fit(X, y, 8, shuffle=False)
    assert model.evaluate(X[9:], y[9:])["loss"] <= running.evaluate(X[9:], y[9:])["loss"] < 0.4


def test_statistics_of_a_later_layer_are_taken_without_dropout():
    model = MLP(6, [Dense(9, dropout=0.5), Dense(3, batch_norm=True)], dtype="float64")
    model.fit(X, y, 1)
    state = model.state_dict()
    z = model.layer_output(X, 0) @ state["1.weight"]
    assert_close(state["1.running_var"], z.var(axis=0, ddof=1), 1e-9)


@pytest.mark.parametrize("columns", [6, 80])
def test_features_near_ten_thousand_and_a_constant_column(columns):
    X, y = problem(600, columns)
    X[:, 5:] = 3
    model = MLP(columns, [Dense(64, "relu", batch_norm=True), Dense(3)], optimizer=Adam(0.01))
    model.fit(X + 1e4, y, 10)
    assert model.evaluate(X + 1e4, y)["accuracy"] > 0.9


def test_shuffles_differ_between_epochs_and_follow_the_seed():
    model, twin, ordered = small(), small(), small()
    model.fit(X, y, 3)
    for _ in range(3):
        twin.fit(X, y, 1)
    assert_same(everything(model), everything(twin))
    ordered.fit(X, y, 3, shuffle=False)
    assert not np.allclose(ordered.state_dict()["0.weight"], model.state_dict()["0.weight"])
    still = MLP(6, [Dense(3, batch_norm=True)], optimizer=SGD(0))  # its loss depends on the batches alone
    assert len(set(np.round(still.fit(X, y, 4, 8)["loss"], 5))) == 4


@pytest.mark.parametrize("scale", [1, 1e-300, 1e300])
def test_weights_equal_repeated_rows_at_any_scale(scale):
    counts, weighted, repeated = np.arange(96) % 4, linear(), linear()
    history = weighted.fit(X, y, 3, 1000, sample_weight=counts * scale)
    assert_close(history, repeated.fit(X.repeat(counts, 0), y.repeat(counts), 3, 1000), 1e-9)
    assert_close(everything(weighted), everything(repeated), 1e-9)
    assert_close(
        weighted.evaluate(X, y, counts), weighted.evaluate(X.repeat(counts, 0), y.repeat(counts)), 1e-9
    )


@pytest.mark.parametrize(
    ("class_weight", "table"), [({0: 5, 2: 0.5}, np.array([5, 1, 0.5])), ("balanced", 1 / np.bincount(y))]
)
def test_class_weights_are_sample_weights(class_weight, table):
    by_class, by_row = linear(), linear()
    by_class.fit(X, y, 2, class_weight=class_weight)
    by_row.fit(X, y, 2, sample_weight=table[y])
    assert_close(everything(by_class), everything(by_row), 1e-9)


def test_weights_count_at_batch_size_one():
    weighted, plain = linear(), linear()
    weighted.partial_fit(X[:2], y[:2], 1, shuffle=False, sample_weight=[3, 1])
    for row, factor in enumerate((1.5, 0.5)):
        plain.optimizer = SGD(0.1 * factor)
        plain.partial_fit(X[row : row + 1], y[row : row + 1])
    assert_close(weighted.state_dict(), plain.state_dict(), 1e-9)


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
def test_a_batch_without_weight_has_no_gradient(cls):
    model, twin = (cls(6, [Dense(5, batch_norm=True), Dense(3)], optimizer=SGD(0.1)) for _ in range(2))
    history = model.partial_fit(X, y, 32, shuffle=False, sample_weight=np.arange(96) >= 32)
    twin.partial_fit(X[32:], y[32:], 32, shuffle=False)
    assert np.isfinite(history["loss"]).all()
    assert_close(model.state_dict()["0.weight"], twin.state_dict()["0.weight"], 1e-6)


@pytest.mark.parametrize(
    ("shape", "warmup", "factors"),
    [
        ("linear", 0, [1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]),
        ("constant", 0.5, [0.25, 0.5, 0.75, 1, 1, 1]),
        ("cosine", 0.5, [0.25, 0.5, 0.75, 1, 0.75, 0.25]),
        (lambda progress: 2 if progress < 0.5 else 0.1, 0, [2, 2, 2, 0.1, 0.1, 0.1]),
    ],
)
def test_schedules_set_each_step_across_epochs(shape, warmup, factors):
    assert Schedule(shape, warmup).factors(0, 6, 6) == pytest.approx(factors)
    model, stepped = linear(), linear()
    model.fit(X, y, 2, 32, shuffle=False, schedule=shape, warmup=warmup)
    for step, factor in enumerate(factors):
        stepped.optimizer, rows = SGD(0.1 * factor), slice(step % 3 * 32, step % 3 * 32 + 32)
        stepped.partial_fit(X[rows], y[rows])
    assert_close(model.state_dict(), stepped.state_dict(), 1e-9)
