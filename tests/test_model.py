"""Defining a model, and what it computes."""

import re
from dataclasses import replace

import numpy as np
import pytest

from fastmlp import MLP, SGD, Adam, Dense, Distortion, EarlyStopping, Loss, Normal, Uniform, reference
from fastmlp.model import learner_of
from tests.support import ROOT, assert_close, assert_same, everything, problem, small

X, y = problem()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dense(0), "units must be at least 1"),
        (lambda: Dense(2.5), "units must be a whole number"),
        (lambda: Dense(2, "elu"), "activation must be one of"),
        (lambda: Dense(2, dropout=1), r"dropout must be in \[0, 1\)"),
        (lambda: Dense(2, batch_norm="yes"), "True or False"),
        (lambda: Dense(2, init="zeros"), "init must be one of"),
        (lambda: Normal(-1), "scale"),
        (lambda: SGD(float("nan")), "lr must be in"),
        (lambda: SGD(lambda progress: 1), "schedule="),
        (lambda: SGD(0.1, nesterov=True), "needs a momentum"),
        (lambda: Adam(betas=(0.9, 1)), "betas"),
        (lambda: Adam(eps=0), "eps"),
        (lambda: Loss("mse"), "loss must be one of"),
        (lambda: Loss("huber", label_smoothing=0.1), "does not apply"),
        (lambda: Loss("quantile", quantile=1), "quantile must be in"),
        (lambda: EarlyStopping(metric="val_f1"), "maximize="),
        (lambda: EarlyStopping(maximize="no"), "True or False"),
        (lambda: Distortion((28,)), "height, width"),
        (lambda: MLP(3, []), "number of layers"),
        (lambda: MLP(3, [64, 2]), "list of Dense"),
        (lambda: MLP(3, [Dense(1)]), "binary_cross_entropy"),
        (lambda: MLP(3, [Dense(2)], dtype="float16"), "dtype must be one of"),
        (lambda: MLP(3, [Dense(2)], optimizer="adam"), "an SGD or an Adam"),
        (lambda: MLP(3, [Dense(2)], threads=0), "threads must be at least 1"),
        (lambda: MLP(3, [Dense(2)], seed=-1), "seed must be at least 0"),
        (lambda: MLP(3, [Dense(2)], Loss("quantile", quantile=(0.1, 0.5, 0.9))), "3 quantiles"),
        (lambda: small().layer_output(X, 2), "layer must be at most 1"),
        (lambda: small().input_gradients(X), "either y or output="),
        (lambda: small().input_gradients(X, output=3), "output must be at most 2"),
        (lambda: small().gradients(X[:1], y[:1], batch_statistics=True), "two rows"),
        (lambda: small(loss="huber").predict_proba(X), "needs a classification loss"),
    ],
)
def test_bad_settings_name_their_cause(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
def test_a_network_too_large_for_memory(cls):
    with pytest.raises(MemoryError, match=r"parameters needs [\d,.]+ GiB"):
        cls(10**6, [Dense(10**7), Dense(2)])


@pytest.mark.parametrize(
    ("line", "folder", "limit", "unlimited", "stat"),
    [
        ("0::/jobs/own", "jobs", "memory.max", "max", "anon {}\nfile {}\nshmem 0"),
        ("4:memory:/jobs/own", "memory/jobs", "memory.limit_in_bytes", 2**62, "total_rss {}\ntotal_cache {}"),
        ("4:memory:/hidden", "memory", "memory.limit_in_bytes", 2**62, "total_rss {}\ntotal_cache {}"),
    ],
)
def test_a_cgroup_counts_what_it_cannot_reclaim(tmp_path, monkeypatch, line, folder, limit, unlimited, stat):
    monkeypatch.setattr("fastmlp.spec.memory.OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr("fastmlp.spec.memory.CGROUP_ROOT", tmp_path)
    (tmp_path / "cgroup").write_text(f"3:cpu,cpuacct:/other\n{line}\n")
    (tmp_path / folder / "own").mkdir(parents=True)
    (tmp_path / folder / "own" / limit).write_text(f"{unlimited}\n")
    (tmp_path / folder / limit).write_text(f"{2**30}\n")
    spec = replace(learner_of(small()).spec, inputs=600_000)  # 0.3 GiB with its moments
    (tmp_path / folder / "memory.stat").write_text(stat.format(2**20, 1000 * 2**20))
    spec.require_room()
    (tmp_path / folder / "memory.stat").write_text(stat.format(900 * 2**20, 0))
    with pytest.raises(MemoryError, match=r"needs 0\.3 GiB of memory, and 0\.1 GiB"):
        spec.require_room()


def test_a_batch_too_large_for_memory():
    model, rows = MLP(1, [Dense(10**6, batch_norm=True), Dense(2)]), 10**6
    before = everything(model)
    with pytest.raises(MemoryError, match="a batch of 1,000,000 rows"):
        model.fit(np.zeros((rows, 1)), np.zeros(rows), 1, rows)
    assert_same(everything(model), before)


@pytest.mark.parametrize(
    ("layer", "weight_std", "bias_std"),
    [
        (Dense(500, "relu"), (2 / 300) ** 0.5, 0),
        (Dense(500, "tanh"), (2 / 800) ** 0.5, 0),
        (Dense(500, init="he"), (2 / 300) ** 0.5, 0),
        (Dense(500, "relu", init="glorot"), (2 / 800) ** 0.5, 0),
        (Dense(500, init="torch"), 1 / 30, 1 / 30),
        (Dense(500, init=Uniform(1, 0.5)), 3**-0.5, 12**-0.5),
        (Dense(500, init=Normal(0.2, 0.1)), 0.2, 0.1),
    ],
)
def test_initialisation(layer, weight_std, bias_std):
    state = MLP(300, [layer]).state_dict()
    assert state["0.weight"].std() == pytest.approx(weight_std, rel=0.01)
    assert abs(state["0.weight"].mean()) < weight_std / 100
    assert state["0.bias"].std() == pytest.approx(bias_std, rel=0.1)


def test_a_seed_gives_one_network():
    assert_same(small(seed=5).state_dict(), small(reference.MLP, seed=5).state_dict())
    assert_close(small(seed=5).state_dict(), small(seed=5, dtype="float64").state_dict(), 0)
    assert len({small(seed=seed).state_dict()["0.weight"].tobytes() for seed in (0, 1, None, None)}) == 4


def test_state_dict_gives_and_takes_copies():
    model, other = small(), small(seed=1)
    state = model.state_dict()
    assert {name: array.shape for name, array in state.items()} == {
        "0.weight": (6, 20),
        **{f"0.{name}": (20,) for name in ("gamma", "beta", "running_mean", "running_var")},
        "1.weight": (20, 3),
        "1.bias": (3,),
    }
    other.load_state_dict(state)
    for array in state.values():
        array[...] = 7
    assert_same(other.state_dict(), small().state_dict())
    assert_same(model.state_dict(), small().state_dict())


def test_repr_counts_parameters():
    lines = repr(small()).splitlines()
    assert lines[0] == "MLP: 6 inputs, 223 parameters, float32"
    assert " ".join(lines[1].split()) == "0 Dense 6 -> 20, BatchNorm, relu, dropout 0.2 160"
    assert lines[2].split()[-1] == "63"


def test_predictions_agree_with_one_another():
    model = small(dtype="float64")
    model.fit(X, y, 30)
    proba, state = model.predict_proba(X), model.state_dict()
    assert_close(model.layer_output(X), model.layer_output(X, 0) @ state["1.weight"] + state["1.bias"], 1e-12)
    np.testing.assert_array_equal(model.predict(X), proba.argmax(axis=1), strict=True)
    expected = {"loss": -np.log(proba[np.arange(96), y]).mean(), "accuracy": (model.predict(X) == y).mean()}
    assert_close(model.evaluate(X, y), expected, 1e-12)
    assert expected["accuracy"] > 0.9


def test_accuracy_is_an_exact_count():
    for rows in range(1, 96, 5):
        assert small().evaluate(X[:rows], y[:rows])["accuracy"] == (small().predict(X) == y)[:rows].mean()


def test_binary_and_multi_label_classification():
    for labels in X[:, 0] > 0, X[:, :4] > 0:
        model = MLP(6, [Dense(labels.size // 96)], "binary_cross_entropy", Adam(0.1))
        model.fit(X, labels, 30)
        assert model.predict(X).shape == labels.shape
        np.testing.assert_array_equal(model.predict(X).ravel(), model.predict_proba(X).ravel() > 0.5)
        assert model.evaluate(X, labels)["accuracy"] == (model.predict(X) == labels).mean()
        assert (model.predict(X) == labels).mean() > 0.95


@pytest.mark.parametrize(
    ("loss", "statistic"),
    [
        (Loss("squared_error"), np.mean),
        (Loss("poisson"), np.mean),
        (Loss("absolute_error"), np.median),
        (Loss("huber", delta=0.05), np.median),
        (Loss("quantile", quantile=(0.1, 0.9)), lambda values: np.quantile(values, (0.1, 0.9))),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_regression_loss_finds_its_statistic(loss, statistic):
    values = np.random.default_rng(0).exponential(2, 1001)  # an odd count, so that each quantile is one value
    model = MLP(1, [Dense(np.size(statistic(values)))], loss, Adam(0.1, (0.9, 0.9)))
    model.fit(np.zeros((1001, 1)), values, 300, 1001, schedule="cosine")
    assert model.predict([[0]])[0] == pytest.approx(statistic(values), abs=0.03)


def test_rescale_equals_scaling_the_data():
    pixels = np.random.default_rng(0).integers(256, size=(96, 6), dtype=np.uint8)
    raw, scaled = small(dtype="float64", rescale=(1 / 255, -0.5)), small(dtype="float64")
    raw.fit(pixels, y, 2)
    scaled.fit(pixels / 255 - 0.5, y, 2)
    assert_close(raw.predict_proba(pixels), scaled.predict_proba(pixels / 255 - 0.5), 1e-9)


def test_a_new_optimizer_of_the_same_kind_keeps_the_moments():
    model, twin = small(), small()
    for each in model, twin:
        each.partial_fit(X, y)
    model.optimizer = Adam(0.005)
    model.fit(X, y, 1)
    twin.fit(X, y, 1, schedule=lambda progress: 0.5)
    assert_close(everything(model), everything(twin), 1e-6)
    model.optimizer = SGD(0.1, 0.9)
    assert not any(moment.any() for moment in learner_of(model).backend.read(1).values())


def test_asking_questions_does_not_change_training():
    model, twin = small(), small()
    for _ in range(2):
        model.gradients(X, y, batch_statistics=True), model.input_gradients(X, y), model.evaluate(X, y)
        model.partial_fit(X, y), twin.partial_fit(X, y)
    assert_same(everything(model), everything(twin))


def test_every_public_member_is_documented():
    manual = "".join(page.read_text(encoding="utf-8") for page in (ROOT / "docs").glob("*.md"))
    assert [name for name in dir(small()) if name[0] != "_" and not re.search(rf"[`.]{name}\b", manual)] == []
