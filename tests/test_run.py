"""The epoch loop: history, validation, early stopping, callbacks, divergence and Ctrl-C."""

import _thread
import os
import threading
import time

import numpy as np
import pytest
from scipy import sparse

from fastmlp import MLP, SGD, Adam, Dense, Distortion, DivergenceError, EarlyStopping, reference
from fastmlp.data.splits import folds, hold_out
from fastmlp.model import learner_of
from tests.support import assert_close, assert_same, everything, problem, small

X, y = problem()
VALIDATION = problem(50, seed=1)


def test_history_has_a_value_an_epoch_and_watching_changes_nothing():
    model, plain, seen = small(), small(), []
    history = model.fit(
        X,
        y,
        4,
        validation=VALIDATION,
        metrics={"hits": lambda labels, proba: (proba.argmax(axis=1) == labels).mean()},
        callback=lambda model, _: seen.append(model.evaluate(*VALIDATION)["loss"]),
    )
    assert list(history) == ["loss", "accuracy", "val_loss", "val_accuracy", "val_hits"]
    assert history["val_loss"] == seen
    assert history["val_hits"] == pytest.approx(history["val_accuracy"])
    assert plain.fit(X, y, 4)["loss"] == pytest.approx(history["loss"], rel=1e-12)
    assert_same(everything(model), everything(plain))


@pytest.mark.parametrize(("answer", "epochs"), [(True, 3), (np.True_, 3), (1, 9), (X, 9), ({"loss": 1}, 9)])
def test_a_callback_stops_the_run_with_true_alone(answer, epochs):
    history = small().fit(X, y, 9, callback=lambda _, history: answer if len(history["loss"]) == 3 else None)
    assert len(history["loss"]) == epochs


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs must be at least 1"),
        ({"batch_size": 1.5}, "batch_size must be a whole number"),
        ({"shuffle": "no"}, "shuffle must be True or False"),
        ({"validation": 1.0}, "validation must be in"),
        ({"validation": 0.999}, "leaves none of the 96 rows"),
        ({"validation": X}, r"validation must be \(X, y\)"),
        ({"schedule": "step"}, "schedule must be one of"),
        ({"schedule": lambda progress: -1}, r"schedule\(0\) must be in"),
        ({"warmup": 5}, "warmup must be in"),
        ({"distort": Distortion((2, 2))}, "images with 6 pixels"),
        ({"early_stopping": 5}, "early_stopping"),
        ({"early_stopping": EarlyStopping(metric="val_top_accuracy")}, "metric must be one of"),
        ({"metrics": {"most": max}}, "pass validation="),
        ({"metrics": [max], "validation": 0.2}, "metrics must be a dict"),
        ({"callback": [print]}, "must be a function"),
        ({"checkpoint": "no/such/folder/model"}, "there is no folder"),
        ({"resume": True}, "needs checkpoint="),
    ],
)
def test_bad_options_are_refused_before_training(options, message):
    model = small()
    with pytest.raises((TypeError, ValueError, OSError), match=message):
        model.fit(X, y, **options)
    assert_same(everything(model), everything(small()))


@pytest.mark.parametrize(
    ("scores", "settings", "epochs_run", "best"),
    [
        ([5, 3, 4, 4, 1, 1], {}, 4, 1),
        ([5, 4, 3, 2, 1, 2], {}, 6, 4),  # the epochs run out
        ([1, 3, 2, 2, 9, 9], {"maximize": True}, 4, 1),
        ([5, 4.9, 4.8, 1, 1, 1], {"min_delta": 0.5}, 3, 2),
        ([np.nan, 2, np.nan, np.nan, 1, 1], {}, 4, 1),
    ],
)
def test_early_stopping_restores_the_best_epoch(scores, settings, epochs_run, best):
    model, values, states = small(), iter(scores), []
    history = model.fit(
        X,
        y,
        6,
        metrics={"score": lambda *_: next(values)},
        early_stopping=EarlyStopping(2, "val_score", **{"maximize": False} | settings),
        callback=lambda model, _: states.append(model.state_dict()),
    )
    assert (len(history["loss"]), history.best_epoch) == (epochs_run, best)
    assert_same(model.state_dict(), states[best])


@pytest.mark.parametrize(("metric", "best"), [("val_loss", min), ("val_accuracy", max)])
def test_early_stopping_on_a_model_that_overfits(metric, best):
    model, (X_val, y_val) = small(), VALIDATION
    noisy = np.where(np.arange(96) % 3, y, (y + 1) % 3)
    history = model.fit(X, noisy, 500, validation=(X_val, y_val), early_stopping=EarlyStopping(5, metric))
    assert len(history["loss"]) == history.best_epoch + 6 < 500
    assert model.evaluate(X_val, y_val)[metric.removeprefix("val_")] == best(history[metric])


def test_held_out_rows_are_stratified():
    labels = np.repeat([0, 1, 2], [700, 200, 100])
    kept, held = hold_out(labels, 0.1, np.random.default_rng(0))
    assert np.bincount(labels[held]).tolist() == [70, 20, 10]
    assert sorted([*kept, *held]) == list(range(1000))


def test_a_group_is_never_split():
    groups, rng = np.arange(96) % 24, np.random.default_rng(0)
    for parts in hold_out(y, 0.25, rng, groups), folds(y, 4, rng, groups):
        assert sorted(np.concatenate(parts)) == list(range(96))
        assert sum(len(set(groups[part])) for part in parts) == 24
        assert len(parts[-1]) == 24


@pytest.mark.parametrize("hook", ["callback", "schedule", "metrics"])
def test_editing_labels_or_sparse_structure_in_mid_run_changes_nothing(hook):
    def trained(edits):
        rows, labels, model = sparse.csr_array(X * (X > 1)), y.astype(np.int32), small()

        def edit(given, *_):
            for array in (labels, rows.indices, rows.indptr, given) if edits else ():
                if isinstance(array, np.ndarray):
                    array.fill(2_000_000_000)
            return 1.0

        options = {hook: {"edit": edit} if hook == "metrics" else edit}
        model.fit(rows, labels, 3, validation=(rows, labels), **options)
        return everything(model)

    assert_same(trained(True), trained(False))


def test_held_out_rows_are_never_trained_on():
    model = MLP(50, [Dense(2)], optimizer=SGD(0.1))
    before = model.state_dict()["0.weight"]
    for _ in range(2):
        model.fit(np.eye(50), np.arange(50) % 2, 3, early_stopping=True)
    assert (model.state_dict()["0.weight"] == before).all(axis=1).sum() == 5


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("loss", ["cross_entropy", "squared_error"])
@pytest.mark.parametrize("batch_size", [8, 300])
def test_divergence_names_the_epoch_and_leaves_a_sound_model(cls, activation, batch_norm, loss, batch_size):
    X, y = problem(1500)
    y, states = y if loss == "cross_entropy" else X[:, :3], []
    layers = [Dense(20, activation, batch_norm=batch_norm), Dense(3)]
    model, fresh = (cls(6, layers, loss, SGD(0.01)) for _ in range(2))
    with pytest.raises(DivergenceError, match="diverged in epoch 2"):
        model.fit(
            X,
            y,
            2,
            batch_size,
            schedule=lambda progress: 1 if progress < 0.5 else 1e8,
            callback=lambda model, _: states.append(model.state_dict()),
        )
    assert_same(model.state_dict(), states[0])
    fresh.load_state_dict(states[0])
    assert model.evaluate(X, y) == fresh.evaluate(X, y)
    for each in model, fresh:
        each.fit(X[:-3], y[:-3], 1, batch_size, shuffle=False)
    assert_same(model.state_dict(), fresh.state_dict())


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
def test_divergence_in_the_last_step_cannot_leave_infinite_statistics(cls):
    model = small(cls, optimizer=SGD(1e30))
    with pytest.raises(DivergenceError, match="epoch 1"):
        model.fit(X, y, 1, 96)
    assert_same(model.state_dict(), small().state_dict())


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("batch_norm", [False, True])
@pytest.mark.parametrize("batch_size", [8, 96])
def test_sgd_at_a_rate_of_a_million(activation, batch_norm, batch_size):
    """Behind a bounded activation, or at one step an epoch, the loss is absurd but stays finite."""
    model = MLP(6, [Dense(20, activation, batch_norm=batch_norm), Dense(3)], optimizer=SGD(1e6))
    with pytest.raises(DivergenceError, match=f"diverged in epoch {1 if batch_size == 8 else 2}"):
        model.fit(X, y, 5, batch_size)
    assert all(np.isfinite(array).all() for array in everything(model).values())


def test_large_features_are_no_divergence():
    history = MLP(6, [Dense(20, "relu"), Dense(3)]).fit(X * 1e7, y, 3)
    assert min(history["loss"]) > 1e6


def test_large_targets_are_no_divergence():
    history = MLP(6, [Dense(1)], "squared_error", Adam()).fit(X, X[:, 0] * 1e8, 3)
    assert min(history["loss"]) > 1e15


def running_threads():
    return len(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else _thread._count()


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_inside_an_epoch_on_a_whole_step(threads):
    rng, rows = np.random.default_rng(0), 2_000_000
    X = np.lib.stride_tricks.sliding_window_view(rng.normal(size=rows + 199).astype(np.float32), 200)
    y, layers = rng.integers(3, size=rows), [Dense(256, "relu", dropout=0.1), Dense(256, "relu"), Dense(3)]
    model, twin = (MLP(200, layers, threads=threads) for _ in range(2))
    before, failed = running_threads(), threading.Event()

    def interrupt():
        while not (learner_of(model).backend.steps_taken or failed.wait(0.01)):
            pass
        if not failed.is_set():
            _thread.interrupt_main()

    watcher = threading.Thread(target=interrupt)
    watcher.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, y, 1, 50, shuffle=False)
    finally:
        failed.set()
        watcher.join()
    done = 50 * learner_of(model).backend.steps_taken
    assert 0 < done < rows / 4
    twin.fit(X[:done], y[:done], 1, 50, shuffle=False)
    for each in model, twin:
        each.fit(X[:500], y[:500], 1)
    assert_same(everything(model), everything(twin))
    for _ in range(500):  # a thread that has reported its end may need a moment to leave
        if running_threads() <= before:
            break
        time.sleep(0.01)
    assert running_threads() <= before


def test_an_interrupt_under_early_stopping_keeps_the_best_weights():
    model, losses = small(), []

    def interrupt(_, history):
        losses[:] = history["val_loss"]
        if len(losses) == 5:
            raise KeyboardInterrupt

    wrong = VALIDATION[0], (VALIDATION[1] + 1) % 3
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y, validation=wrong, early_stopping=True, callback=interrupt)
    assert_close(model.evaluate(*wrong)["loss"], min(losses), 0)
    assert min(losses) < losses[-1]


def test_progress_is_silent_off_a_terminal_unless_asked_for(capsys):
    before = threading.active_count()
    small().fit(X, y, 2)
    assert capsys.readouterr() == ("", "")
    small().fit(X, y, 2, validation=VALIDATION, progress=True)
    output, bar = capsys.readouterr()
    assert not output
    assert all(word in bar for word in ("epoch 2/2", "100%", "loss=", "accuracy="))
    assert threading.active_count() <= before


def test_plot_draws_each_measure(tmp_path):
    pytest.importorskip("matplotlib")
    history = small().fit(X, y, 3, early_stopping=True)
    loss, accuracy = history.plot(tmp_path / "curves.png").axes
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (loss.get_title(), accuracy.get_title()) == ("loss", "accuracy")
    assert [list(line.get_ydata()) for line in loss.lines[:2]] == [history["loss"], history["val_loss"]]
