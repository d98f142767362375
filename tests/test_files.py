"""Saving, loading, copying and resuming."""

import copy
import json
import pickle
import signal
import struct
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import fastmlp
from fastmlp import (
    MLP,
    SGD,
    Dense,
    Distortion,
    DivergenceError,
    EarlyStopping,
    Loss,
    Normal,
    Uniform,
    reference,
)
from fastmlp.model import learner_of
from tests import support
from tests.support import OPTIMIZERS, ROOT, assert_close, assert_same, everything, problem, small

X, y = problem()
FIXTURES = ROOT / "tests/fixtures"
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX limits, links and modes")


@pytest.fixture
def path(tmp_path):
    """The file of a trained model."""
    model = small()
    model.fit(X, y, 1)
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def through_a_file(model, folder):
    model.save(folder / "model")
    return fastmlp.load(str(folder / "model"))


COPIES = {
    "file": through_a_file,
    "pickle": lambda model, _: pickle.loads(pickle.dumps(model)),
    "deepcopy": lambda model, _: copy.deepcopy(model),
}


@pytest.mark.parametrize("way", COPIES)
@pytest.mark.parametrize("dtype", support.DTYPES)
@pytest.mark.parametrize("optimizer", OPTIMIZERS[1::2], ids=["sgd", "nesterov", "adam"])
@pytest.mark.parametrize("kind", ["dense", "uint8 shifted", "csr"])
def test_a_copy_trains_on_bit_for_bit(tmp_path, way, dtype, optimizer, kind):
    rng = np.random.default_rng(0)
    X, rescale = support.features(rng, 300, 9000 if kind == "csr" else 72, kind)
    layers = [
        Dense(50, "silu", batch_norm=True, dropout=0.2, init=Normal(0.1)),
        Dense(3, init=Uniform(0.2, 0.1)),
    ]
    settings = Loss("cross_entropy", label_smoothing=0.1), optimizer, dtype, 2**63 + 5, None, rescale
    whole, halted = (MLP(X.shape[1], layers, *settings) for _ in range(2))
    y, options = rng.integers(3, size=300), {"distort": None if kind == "csr" else Distortion((8, 9))}
    whole.fit(X, y, 2, 100, **options)
    halted.fit(X, y, 1, 100, **options)
    before, continued = everything(halted), COPIES[way](halted, tmp_path)
    continued.fit(X, y, 1, 100, **options)
    assert learner_of(continued).spec == learner_of(whole).spec
    assert_same(everything(continued), everything(whole))
    assert_same(everything(halted), before)


@pytest.mark.parametrize("way", COPIES)
def test_names_and_metadata_are_kept(tmp_path, way):
    model = MLP(2, [Dense(2)], Loss("quantile", quantile=(0.1, 0.9)))
    model.feature_names, model.metadata = ["größe", "b"], {"units": ["m", None]}
    other = COPIES[way](model, tmp_path)
    assert (other.feature_names, other.metadata, other.loss) == (["größe", "b"], model.metadata, model.loss)


def test_the_file_holds_plain_arrays_that_need_no_kernels(path):
    model, arrays = fastmlp.load(path), load_file(path)
    assert_same({name: arrays[name] for name in model.state_dict()}, model.state_dict())
    assert_close(reference.MLP.load(path).predict_proba(X), model.predict_proba(X), 1e-6)


def test_a_file_opens_under_another_vector_width(path):
    small(dtype="float64").save(path)
    code = "import sys, fastmlp; print(fastmlp.load(sys.argv[1]).predict_proba([range(6)] * 9).tolist())"
    output = json.loads(support.python(code, path, **support.GENERIC_CPU))
    assert_close(output, fastmlp.load(path).predict_proba([range(6)] * 9), 1e-12)


def test_a_file_of_format_1_still_opens_and_trains():
    """The expected values came from the reference. Never write these two files again."""
    model, expected = fastmlp.load(FIXTURES / "format1.safetensors"), (FIXTURES / "format1.json").read_text()
    expected = json.loads(expected)
    assert_close(model.predict_proba(expected["X"]), expected["proba"], 1e-5)
    assert (model.feature_names, model.metadata) == (list("abcdef"), {"classes": ["x", "y", "z"]})
    model.partial_fit(expected["X"], expected["y"], shuffle=False)
    assert_close(model.predict_proba(expected["X"]), expected["proba after a step"], 1e-5)


@pytest.mark.parametrize("stopping", [None, EarlyStopping(4)])
@pytest.mark.parametrize("crash", [1, 3, 5])
def test_a_resumed_run_equals_one_that_never_stopped(tmp_path, stopping, crash):
    options = {"epochs": 8, "schedule": "cosine", "warmup": 0.2, "early_stopping": stopping}
    options |= {"validation": (X, (y + 1) % 3)}  # gets worse, so an early epoch is the best
    whole, resumed = small(), small()
    expected = whole.fit(X, y, **options)
    options |= {"checkpoint": tmp_path / "run", "resume": True}
    with pytest.raises(ZeroDivisionError):
        small().fit(X, y, callback=lambda _, history: 1 / (len(history["loss"]) - crash) is None, **options)
    for _ in range(2):  # the second time there is nothing left to do
        history = resumed.fit(X, y, **options)
        assert_same(everything(resumed), everything(whole))
        assert (history, history.best_epoch) == (expected, expected.best_epoch)


def test_a_run_that_diverged_resumes_at_a_lower_rate(tmp_path):
    options = {"epochs": 3, "checkpoint": tmp_path / "run", "resume": True}

    def blow_up(model, _):
        model.optimizer = SGD(1e9)

    with pytest.raises(DivergenceError, match="epoch 2"):
        small(optimizer=SGD(0.1)).fit(X, y, callback=blow_up, **options)
    resumed, twin = small(optimizer=SGD(0.01)), small(optimizer=SGD(0.1))
    assert len(resumed.fit(X, y, **options)["loss"]) == 3
    twin.fit(X, y, 1)
    twin.optimizer = SGD(0.01)
    twin.fit(X, y, 2)
    assert_same(everything(resumed), everything(twin))


def test_resuming_from_the_wrong_file_changes_nothing(path):
    run = path.with_name("run")
    small().fit(X, y, 1, checkpoint=run)
    for model, rows, options, message in [
        (small(), 96, {"checkpoint": path}, "no run to resume"),
        (small(seed=1), 96, {}, "another model"),
        (small(optimizer=SGD(0.1)), 96, {}, "another model"),
        (small(), 90, {}, "other data"),
        (small(), 96, {"early_stopping": True, "validation": (X, y)}, "without this early stopping"),
    ]:
        before = everything(model), path.read_bytes(), run.read_bytes()
        with pytest.raises(ValueError, match=message):
            model.fit(X[:rows], y[:rows], **{"checkpoint": run, "resume": True} | options)
        assert_same(everything(model), before[0])
        assert (path.read_bytes(), run.read_bytes()) == before[1:]


def test_truncated_and_foreign_files(path):
    whole = path.read_bytes()
    huge = json.dumps({"a": {"dtype": "F32", "shape": [2**40], "data_offsets": [0, 2**42]}}).encode()
    for content in (
        *(whole[:size] for size in (0, 7, 100, len(whole) - 1)),
        pickle.dumps(small()),
        b"a,b\n1,2\n" * 9,
        struct.pack("<Q", 2**60) + whole[8:],
        struct.pack("<Q", len(huge)) + huge,
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"model\.safetensors: it is truncated or not a fastmlp model"):
            fastmlp.load(path)
    save_file({"weight": X}, path)
    with pytest.raises(ValueError, match="fastmlp did not write it"):
        fastmlp.load(path)
    with pytest.raises(FileNotFoundError):
        fastmlp.load(path.with_name("absent"))


@pytest.mark.parametrize(
    ("part", "change", "message"),
    [
        ("metadata", {"format_version": "3"}, "a newer fastmlp wrote it"),
        ("metadata", {"kind": "forest"}, "kind 'forest'"),
        ("metadata", {"header": "{"}, "cannot load"),
        ("metadata", {"header": "[]"}, "header is inconsistent"),
        ("metadata", {"header": "[" * 100_000}, "header is inconsistent"),
        ("header", {"steps": -1}, "steps must be at least 0"),
        ("header", {"feature_names": ["a"]}, "1 feature names for 6 inputs"),
        ("header", {"feature_names": "abcdef"}, "not a list of strings"),
        ("header", {"spec": {"type": "os.system"}}, "header is inconsistent"),
        ("header", {"optimizer_state": False}, "unexpected"),
        ("spec", {"inputs": 10**7}, r"expected \(10000000, 20\)"),
        ("spec", {"inputs": 10**15}, "0.weight has shape"),
        ("spec", {"layers": [{"type": "Dense", "units": 10**9}] * 900}, "missing"),
        ("spec", {"dtype": "int8"}, "dtype must be one of"),
        ("arrays", {"1.bias": np.zeros(4)}, "1.bias has shape"),
        ("arrays", {"1.bias": np.full(3, np.nan)}, "1.bias has NaN"),
        ("arrays", {"1.bias.moment2": -np.ones(3)}, "at least 0"),
    ],
)
def test_inconsistent_files_allocate_nothing(path, part, change, message):
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    arrays, header, overrides = load_file(path), json.loads(metadata["header"]), {}
    {"metadata": overrides, "header": header, "spec": header["spec"], "arrays": arrays}[part].update(change)
    save_file(arrays, path, metadata | {"header": json.dumps(header)} | overrides)

    def refuse():
        with pytest.raises(ValueError, match=message):
            fastmlp.load(path)

    assert support.peak_bytes(refuse) < 5e6


def test_a_damaged_header_loads_or_raises_value_error(path):
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for place in rng.integers(8 + struct.unpack("<Q", whole[:8])[0], size=500):
        path.write_bytes(whole[:place] + bytes([rng.choice(list(b'019-."e,[x'))]) + whole[place + 1 :])
        try:
            assert fastmlp.load(path).predict(X).shape == (96,)
        except ValueError as error:
            refused += "cannot load" in str(error)
    assert refused > 400


# The system stops the write after 1,000 bytes: by killing the process, or with an error as a full disk does.
SAVE_PAST_A_LIMIT = """
import resource, signal, sys, safetensors.numpy
from fastmlp import Dense
from fastmlp import reference
model = reference.MLP(100, [Dense(100)])
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
try:
    model.save(sys.argv[1])
except OSError:
    print("refused")
"""


@posix
def test_killed_while_saving(path):
    before = path.read_bytes()
    support.finish(support.start_python(SAVE_PAST_A_LIMIT, path, "SIG_DFL"), -signal.SIGXFSZ)
    assert path.read_bytes() == before
    assert sorted(file.stat().st_size for file in path.parent.iterdir()) == [1000, len(before)]


@posix
def test_a_full_disk(path):
    before = path.read_bytes()
    assert support.python(SAVE_PAST_A_LIMIT, path, "SIG_IGN") == "refused"
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == {path: before}


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("metadata", {"classes": {1, 2}}, "JSON"),
        ("metadata", ["cat", "dog"], "not a mapping"),
        ("feature_names", ["a"], "1 feature names for 6 inputs"),
    ],
)
def test_a_model_that_would_not_load_is_not_saved(path, name, value, message):
    model, before = small(), path.read_bytes()
    setattr(model, name, value)
    for call in model.save, lambda path: model.fit(X, y, checkpoint=path):
        with pytest.raises((TypeError, ValueError), match=message):
            call(path)
    assert (path.read_bytes(), learner_of(model).passes) == (before, 0)


def test_a_header_too_large_to_read_back_is_not_saved(path):
    model, before = small(), path.read_bytes()
    model.metadata = {"notes": "x" * 100_000_000}
    with pytest.raises(ValueError, match="metadata and names exceed"):
        model.save(path)
    assert path.read_bytes() == before


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    before = path.read_bytes()
    path.chmod(0o444)
    monkeypatch.setattr("os.access", lambda path, _: path.stat().st_mode & 0o200)  # as for anyone but root
    with pytest.raises(PermissionError, match="the file is read-only"):
        small().save(path)
    assert path.read_bytes() == before


@posix
def test_saving_keeps_links_and_permissions(path):
    path.chmod(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    small(seed=9).save(link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777, fastmlp.load(path).seed) == (True, 0o600, 9)
    with pytest.raises(IsADirectoryError):
        small().save(path.parent)


@pytest.mark.parametrize("refusals", [2, 99])
def test_a_file_that_another_program_holds_is_tried_again(path, monkeypatch, refusals):
    rename, attempts = type(path).replace, iter(range(99))

    def held(draft, target):
        if next(attempts) < refusals:
            raise PermissionError(13, "Access is denied")
        return rename(draft, target)

    monkeypatch.setattr(type(path), "replace", held)
    monkeypatch.setattr("time.sleep", lambda _: None)
    with pytest.raises(PermissionError, match="another program") if refusals == 99 else nullcontext():
        small(seed=9).save(path)
    assert (fastmlp.load(path).seed == 9, list(path.parent.iterdir())) == (refusals == 2, [path])
