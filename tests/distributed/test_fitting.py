import contextlib
import math
import os

import numpy as np
import psutil
import pytest
from scipy import sparse

import fastmlp
from fastmlp import MLP, SGD, Adam, Dense, DivergenceError, EarlyStopping
from fastmlp.distributed import averaging, blocks, fit, portions, tasks
from fastmlp.learner import make_engine
from fastmlp.model import learner_of
from fastmlp.training.passes import Course

da = pytest.importorskip("dask.array")


def lazy(*arrays, chunks=300):
    return [da.from_array(array, (chunks, *array.shape[1:])) for array in arrays]


def twice(*arrays):
    return [np.repeat(array, 2, axis=0) for array in arrays]


def assert_same(model, other, tolerance=0):
    expected = learner_of(other).pack()[1]
    for name, array in learner_of(model).pack()[1].items():
        np.testing.assert_allclose(array, expected[name], rtol=tolerance, atol=tolerance, err_msg=name)


LAYOUTS = {
    "one chunk": lambda X, y: lazy(X, y, chunks=-1),
    "chunked differently": lambda X, y: (da.from_array(X, (500, 5)), da.from_array(y, 170)),
    "empty and one-row chunks": lambda X, y: lazy(X, y, chunks=(0, 1, 0, 1100, 1, 98, 0)),
    "unknown sizes": lambda X, y: [a[da.arange(2400, chunks=300) % 2 == 0] for a in lazy(*twice(X, y))],
    "uint8 images": lambda X, y: lazy((X * 8 + 64).astype(np.uint8).reshape(-1, 3, 4), y),
    "sparse": lambda X, y: (lazy(X)[0].map_blocks(sparse.csr_array), y),
    "numpy": lambda X, y: (X, list(y)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_sorted_rows_train_however_they_are_chunked(client, blobs, network, layout):
    rescale = (1 / 8, -8) if "uint8" in layout else (1, 0)
    model = network(batch_norm=True, optimizer=Adam(0.01), rescale=rescale)
    history = fit(model, *LAYOUTS[layout](*blobs), 2, 16, client=client)
    assert list(history) == ["loss", "accuracy"] and history["loss"][1] < history["loss"][0]
    X = (blobs[0] - rescale[1]) / rescale[0]
    assert model.evaluate(X, blobs[1])["accuracy"] > 0.9
    assert (learner_of(model).passes, learner_of(model).backend.steps_taken) == (2, 2 * math.ceil(600 / 16))


def test_data_frames_keep_their_column_names(client, blobs, network):
    dd, pd = pytest.importorskip("dask.dataframe"), pytest.importorskip("pandas")
    frame = dd.from_pandas(pd.DataFrame(blobs[0], columns=list("abcdefghijkl")).assign(y=blobs[1]), 3)
    model, X = network(optimizer=Adam(0.01)), frame.drop(columns="y")
    validation = X[list(X.columns)[::-1]], frame["y"]
    history = fit(model, X, frame["y"], 2, client=client, validation=validation)
    assert model.feature_names == list(X.columns)
    assert history["val_loss"][-1] == pytest.approx(model.evaluate(*blobs)["loss"], rel=1e-5)


@pytest.mark.parametrize("class_weight", [None, "balanced", {1: 5.0}])
def test_weights_and_schedule_match_a_local_fit(client, blobs, network, class_weight):
    weights = np.repeat([0, 1, 100, 3], 300) * np.linspace(1, 2, 1200)
    settings = {"class_weight": class_weight, "schedule": lambda p: 1 - p, "warmup": 0.4}
    model, local = (network(optimizer=SGD(0.1, 0.9), dtype="float64") for _ in range(2))
    expected = local.fit(*blobs, 3, 1200, sample_weight=weights, **settings)
    history = fit(model, *lazy(*blobs), 3, 1200, client=client, sample_weight=lazy(weights)[0], **settings)
    assert history["loss"] == pytest.approx(expected["loss"])
    assert_same(model, local, 1e-9)


def test_uneven_chunks_count_by_their_rows(client):
    X, y = np.zeros((2000, 1)), np.repeat([0.0, 1.0], [1900, 100])
    model = MLP(1, [Dense(1)], "squared_error", SGD(0.1))
    fit(model, *lazy(X, y, chunks=(1900, 100)), 2, 20, client=client, schedule="linear")
    assert model.predict(X[:1])[0] == pytest.approx(0.05, abs=0.015)


@pytest.mark.parametrize("portion_bytes", [2**28, 9000])
def test_dealing_keeps_each_row_once_and_mixes_the_labels(client, blobs, network, monkeypatch, portion_bytes):
    monkeypatch.setattr(portions, "PORTION_BYTES", portion_bytes)
    (X, y), model, replicas = blobs, network(optimizer=Adam(0.01)), portions.Replicas(client, 2)
    spec, arrays = learner_of(model).spec, lazy(X, y, chunks=(7, 293, 1, 500, 399))
    dealt = portions.deal(replicas, blocks.checked(client, spec, *arrays), spec)
    assert [len(own) for own in dealt] == [1 if portion_bytes > 9000 else 4] * 2
    parts = [(portion.rows, *portion.part.result()) for own in dealt for portion in own]
    for rows, _, labels, _ in parts:
        assert rows == len(labels) == 1200 // len(parts)
        assert np.bincount(labels, minlength=4).min() > rows / 8
    found = np.concatenate([np.c_[part[1], part[2]] for part in parts])
    assert sorted(map(tuple, found)) == sorted(map(tuple, np.c_[X, y]))
    for own, worker in zip(dealt, replicas.workers, strict=True):
        assert all(worker in holders for holders in client.who_has([s.part for s in own]).values())
    fit(model, *arrays, 2, 15, client=client)
    assert learner_of(model).backend.steps_taken == 80 and model.evaluate(X, y)["accuracy"] > 0.9


def test_a_tree_of_replicas_gives_the_flat_mean(client, blobs, network, monkeypatch):
    workers, models = sorted(client.nthreads()), []
    monkeypatch.setattr(averaging, "most_replicas", lambda *_: 7)
    monkeypatch.setattr(client, "nthreads", lambda: (workers * 4)[:7])
    weights = np.arange(1200) % 150 == 0  # so few that some replicas have nothing to add
    for fan in (2, 7):
        monkeypatch.setattr(averaging, "FAN", fan)
        models.append(network(optimizer=SGD(0.1)))
        fit(models[-1], *lazy(*blobs, chunks=-1), 1, 16, client=client, sample_weight=weights)
    assert_same(*models, 1e-6)
    assert models[0].evaluate(*blobs)["loss"] < network().evaluate(*blobs)["loss"]


def test_batch_norm_statistics_are_those_of_all_rows(client, blobs, network):
    model = network(batch_norm=True)
    fit(model, *lazy(*blobs), 1, client=client)
    state = model.state_dict()
    values = blobs[0] @ state["0.weight"]
    np.testing.assert_allclose(state["0.running_mean"], values.mean(0), atol=1e-4)
    np.testing.assert_allclose(state["0.running_var"], values.var(0, ddof=1), rtol=1e-4)


def test_replicas_drop_different_units(client, blobs, network):
    model = network(dropout=0.5)
    assignment = tasks.Assignment(make_engine, 1, Course(1, 32, False))
    start, part = (
        (*learner_of(model).pack(), fastmlp.backend.Totals(0, 0, 0)),
        (blobs[0], blobs[1].astype("i4"), None),
    )
    now = tasks.Round(0, 0, 0, 1, 0, 1, 0)
    losses = [
        client.submit(
            lambda replica: tasks.train(assignment, now, replica, start, part)[2].loss, replica, pure=False
        ).result()
        for replica in (0, 0, 1)
    ]
    assert losses[0] == losses[1] != losses[2]


@pytest.mark.parametrize(("threads", "expected"), [(None, 2), (1, 1), (8, 2)])
def test_a_task_keeps_to_its_workers_threads(client, network, threads, expected):
    model = network()
    assignment, packed = (
        tasks.Assignment(make_engine, threads, None),
        learner_of(model).pack(),
    )
    assert client.submit(lambda: assignment.learner(*packed).threads, pure=False).result() == expected


@pytest.mark.parametrize("wrap", [tuple, lambda arrays: lazy(*arrays, chunks=70)], ids=["numpy", "dask"])
def test_validation_and_progress(client, blobs, network, wrap, capsys):
    held = blobs[0][::5], blobs[1][::5], np.repeat([0.0, 1, 9], 80)
    model, metrics = network(batch_norm=True), {"hits": lambda y, p: (p.argmax(1) == y).sum()}
    history = fit(
        model, *lazy(*blobs), 2, client=client, validation=wrap(held), metrics=metrics, progress=True
    )
    expected = model.evaluate(*held) | {"hits": (model.predict(held[0]) == held[1]).sum()}
    assert {name: history[f"val_{name}"][1] for name in expected} == pytest.approx(expected, rel=1e-5)
    shown = capsys.readouterr().err
    assert "epoch 2/2" in shown and "100%" in shown and "val_loss" in shown


def test_early_stopping_holds_out_rows_and_restores_the_best(client, blobs, network):
    model, seen = network(), []
    history = fit(
        model,
        *lazy(*blobs),
        50,
        client=client,
        early_stopping=EarlyStopping(2, maximize=True),
        callback=lambda model, _: seen.append(model.state_dict()),
    )
    assert (len(history["val_loss"]), history.best_epoch) == (3, 0)
    assert learner_of(model).backend.steps_taken == 3 * math.ceil(540 / 32)
    np.testing.assert_array_equal(model.state_dict()["0.weight"], seen[0]["0.weight"])


def test_a_checkpoint_resumes(client, blobs, network, tmp_path):
    settings = {"client": client, "checkpoint": tmp_path / "run.safetensors", "resume": True}
    first = fit(network(), *lazy(*blobs), 3, callback=lambda *_: True, **settings)
    history = fit(model := network(), *lazy(*blobs), 3, **settings)
    assert history["loss"][:1] == first["loss"] and history["loss"] == sorted(history["loss"], reverse=True)
    assert learner_of(model).passes == 3


def spoil(array, value):
    array = array.astype(float)
    array[[707, 1100]] = value
    return lazy(array)[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: {"X": spoil(X, np.nan)}, "X has NaN at row 707, column 0"),
        (lambda X, y: {"X": spoil(X, 1e300)}, "at row 707, column 0, which is too large"),
        (lambda X, y: {"y": spoil(y, 4)}, "y has 4.0 at row 707"),
        (lambda X, y: {"sample_weight": spoil(y, -1)}, "sample_weight has -1.0 at row 707"),
        (lambda X, y: {"sample_weight": y * 0}, "all weights are zero"),
        (lambda X, y: {"validation": (spoil(X, np.inf), y)}, "validation X has infinity at row 707"),
        (lambda X, y: {"validation": 1.5}, "validation"),
        (lambda X, y: {"y": y[1:]}, "y has 1199 rows, but X has 1200"),
        (lambda X, y: {"X": X[:, 1:]}, "X has 11 columns"),
        (lambda X, y: {"X": lazy(X)[0][:0]}, "X has no rows"),
        (lambda X, y: {"X": X[:, 0]}, r"shape \(1200,\)"),
        (lambda X, y: {"batch_size": 1}, "cannot train BatchNorm"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(client, blobs, network, change, message):
    model = network(batch_norm=True)
    with pytest.raises(ValueError, match=message):
        fit(model, client=client, **dict(zip("Xy", lazy(*blobs), strict=True)) | change(*blobs))
    assert_same(model, network(batch_norm=True))


@pytest.mark.parametrize(("loss", "lr"), [("squared_error", 100), ("cross_entropy", 1e9)])
def test_divergence_keeps_the_weights(client, blobs, loss, lr):
    model, fresh = (MLP(12, [Dense(4)], loss, SGD(lr)) for _ in range(2))
    y = np.eye(4)[blobs[1]] if loss == "squared_error" else blobs[1]
    with pytest.raises(DivergenceError, match="epoch 1"):
        fit(model, *lazy(blobs[0], y), client=client)
    assert_same(model, fresh)


@pytest.mark.parametrize(
    ("optimizer", "batch_norm"),
    [(Adam(), False), (SGD(0.01), False), (SGD(0.01), True), (SGD(0.05, 0.9), False)],
)
def test_sorted_mnist_is_as_accurate_as_a_local_fit(client, shared_data, optimizer, batch_norm):
    X, y, X_test, y_test = fastmlp.datasets.load("mnist", shared_data / "mnist")
    layers, order = [Dense(64, "relu", batch_norm=batch_norm), Dense(10)], np.argsort(y, kind="stable")
    model, local = (MLP(784, layers, optimizer=optimizer, rescale=(1 / 255, 0), threads=1) for _ in range(2))
    local.fit(X, y, 4)
    with pytest.warns(UserWarning, match="large graph"):
        fit(model, *lazy(X[order], y[order], chunks=7000), 4, client=client)
    assert model.evaluate(X_test, y_test)["accuracy"] > local.evaluate(X_test, y_test)["accuracy"] - 0.003


def test_epochs_started_early_give_the_same_result(client, blobs, network):
    model, watched = (network(batch_norm=True, dropout=0.2) for _ in range(2))
    settings = {"client": client, "validation": blobs, "schedule": "cosine"}
    expected = fit(watched, *lazy(*blobs), 18, callback=lambda *_: None, **settings)
    assert fit(model, *lazy(*blobs), 18, **settings) == expected
    assert_same(model, watched)


@pytest.mark.parametrize("batch_size", [4, 32], ids=["several rounds an epoch", "one"])
def test_a_worker_killed_in_a_round_changes_nothing(client, blobs, network, tmp_path, batch_size):
    def schedule(progress):  # runs on the workers
        with contextlib.suppress(FileNotFoundError):
            if progress > 0.45:
                os.remove(tmp_path / "armed")
                psutil.Process().kill()
        return 1.0

    model, calm = (network(batch_norm=True, dropout=0.2) for _ in range(2))
    settings = {"client": client, "schedule": schedule, "validation": 0.2}
    expected, workers = fit(calm, *lazy(*blobs), 3, batch_size, **settings), set(client.nthreads())
    (tmp_path / "armed").touch()
    assert fit(model, *lazy(*blobs), 3, batch_size, **settings) == expected
    assert_same(model, calm)
    client.wait_for_workers(2)
    assert len(workers - set(client.nthreads())) == 1


@pytest.mark.parametrize("rows", [2, 9, 1200])
def test_held_out_rows_are_a_fair_share(client, blobs, network, rows):
    X, y = (array[:rows] for array in blobs)
    whole = blocks.checked(
        client, learner_of(network()).spec, *lazy(X, y, chunks=(1, rows // 2, rows - rows // 2 - 1))
    )
    sides = [client.gather(side.parts) for side in blocks.hold_out(client, whole, 0.1, 0)]
    found = np.concatenate([part[0] for side in sides for part in side])
    assert sorted(map(tuple, found)) == sorted(map(tuple, X))
    held = np.concatenate([part[1] for part in sides[1]])
    assert len(held) == max(rows // 10, 1) and np.abs(np.bincount(held) - np.bincount(y) / 10).max() <= 1
    assert (
        len(fit(network(), *lazy(X, y, chunks=rows // 2), 1, 1, client=client, validation=0.1)["val_loss"])
        == 1
    )


def test_distorted_images_train(client, blobs, network):
    plain, warped = (
        fit(network(batch_norm=True), *lazy(*blobs), 1, client=client, distort=distort)["loss"]
        for distort in (None, fastmlp.Distortion((3, 4)))
    )
    assert plain != warped


def test_a_checkpoint_knows_its_data_in_any_blocks(client, blobs, network, tmp_path):
    (X, y), options = blobs, {"checkpoint": tmp_path / "run", "resume": True}
    network().fit(X, y, 1, **options)
    assert len(fit(network(), *lazy(X, y, chunks=170), 2, client=client, **options)["loss"]) == 2
    with pytest.raises(ValueError, match="other data"):
        fit(network(), *lazy(X, y[::-1], chunks=170), 3, client=client, **options)


def squared_error(z, y, grad):
    grad[0], grad[1] = z[0] - y[0], z[1] - y[1]
    return (grad[0] ** 2 + grad[1] ** 2) / 2


def test_a_loss_function_and_masks_train_like_the_built_in_loss(client, blobs):
    X, Y, results = blobs[0], blobs[0][:, :2], []
    masked = np.where(np.arange(len(X))[:, None] % 7, np.ones_like(Y), 0)
    for loss, y, weights in [
        ("squared_error", Y, masked[:, 0]),
        (squared_error, Y, masked[:, 0]),
        ("squared_error", np.where(masked, Y, np.nan), masked),
    ]:
        optimizer = fastmlp.SGD(0.01, clip_norm=1)
        model = fastmlp.MLP(X.shape[1], [fastmlp.Dense(2)], loss, optimizer, "float64", precision="fast")
        options = {"sample_weight": weights, "validation": 0.2, "metrics": {"width": lambda y, _: y.shape[1]}}
        results.append(fit(model, *lazy(X, y, chunks=500), 2, client=client, **options))
    for history in results[1:]:
        assert history["val_loss"] == pytest.approx(results[0]["val_loss"], rel=1e-9)
        assert history["val_width"] == [2, 2]
