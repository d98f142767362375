"""`quantize`: its accuracy, its choices, its files, and what a read-only model refuses."""

import copy
import functools
import os
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import fastmlp
from fastmlp import MLP, Dense, MLPClassifier, MLPRegressor, datasets
from fastmlp.io import files
from fastmlp.model import learner_of
from fastmlp.quantization.rounding import Rounded
from tests import support
from tests.modern import modern_network

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
HIDDEN = [Dense(200, "relu", batch_norm=True), Dense(128, "relu", dropout=0.1)]


@functools.cache
def classifier():
    X, y = support.problem(2000, 150, 4)
    model = MLP(150, [*HIDDEN, Dense(4)], threads=1)
    model.fit(X, y, 1, progress=False)
    return model, model.quantize(X), X, y


def change(small, model, X):
    """Of the last layer's output, as a share of its spread."""
    expected = model.layer_output(X)
    return (small.layer_output(X) - expected).std() / expected.std(axis=0).mean()


def rmse(model, X, y):
    return np.sqrt(np.square(model.predict(X) - y).mean())


def test_a_quarter_of_the_size_with_the_same_answers():
    model, small, X, y = classifier()
    assert small.quantization.forms == ("int8", "int8", "float32")
    assert 0 < small.quantization.cost < small.quantization.limit
    assert str(small.quantization) in repr(small)
    assert model.quantization is None
    assert len(pickle.dumps(small)) < 0.33 * sum(array.nbytes for array in model.state_dict().values())
    assert change(small, model, X) < 0.03
    figures, probabilities = small.evaluate(X, y), small.predict_proba(X)
    assert figures["accuracy"] == (small.predict(X) == y).mean()
    assert figures["loss"] == pytest.approx(-np.log(probabilities[np.arange(len(y)), y]).mean(), rel=1e-5)


def test_a_row_depends_on_no_batch_thread_or_form_of_input(monkeypatch):
    support.eager_threads(monkeypatch.setattr)
    small, X = copy.deepcopy(classifier()[1]), classifier()[2][:300].copy()
    X[::7] *= 1000
    together, small.threads = small.layer_output(X), 3
    for size in 1, 2, 7, 50:
        parts = [small.layer_output(X[start : start + size]) for start in range(0, 300, size)]
        np.testing.assert_array_equal(np.vstack(parts), together)
    for form in sparse.csr_array, np.asfortranarray, np.float64:
        np.testing.assert_array_equal(small.layer_output(form(X)), together)
    with pytest.raises(ValueError, match="NaN"):
        small.predict(X * np.nan)


def test_columns_of_any_size_and_rows_beyond_the_sample():
    rng, model = np.random.default_rng(0), MLP(100, [Dense(128, "relu"), Dense(3)])
    sizes, means = 10 ** rng.uniform(-8, 8, 100), rng.choice([0, 500], 100)
    state = model.state_dict()
    state["0.bias"] = -means @ state["0.weight"]
    model.load_state_dict(state | {"0.weight": state["0.weight"] / sizes[:, None]})
    sample, X = rng.normal(size=(2, 500, 100))
    sample[:, :10] = 0  # these come alive later
    sample[:2, 20] = 1e7
    small = model.quantize((sample + means) * sizes)
    assert small.quantization.forms[0] == "int8"
    for reach, bound in (1, 0.025), (30, 0.025), (1e6, 0.025), (1e22, 0.05):  # the last overflows a square
        expected, actual = (
            one.layer_output((X * reach + means) * sizes, 0) / reach for one in (model, small)
        )
        assert (actual - expected).std() < bound * expected.std()


@pytest.mark.parametrize(("noise", "narrow"), [(0.5, True), (0, False)])
@pytest.mark.filterwarnings("ignore:no layer could be narrowed")
def test_a_regression_keeps_its_error(noise, narrow):
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (8000, 4))
    y = 1000 + 50 * (np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + noise * rng.normal(size=len(X)))
    model = MLP(4, [Dense(96, "silu"), Dense(96, "silu"), Dense(1)], "squared_error", standardize=True)
    model.fit(X[2000:], y[2000:], 12, schedule="cosine", progress=False)
    model = pickle.loads(pickle.dumps(model))
    told, remembering = model.quantize(X[2000:], y[2000:]), model.quantize(X[2000:])
    model.load_state_dict(model.state_dict())
    unaware = model.quantize(X[2000:])
    assert [("int8" in one.quantization.forms) for one in (told, remembering, unaware)] == [
        narrow,
        narrow,
        False,
    ]
    assert "Given y" in str(unaware.quantization)
    for small in told, remembering, unaware:
        assert rmse(small, X[:2000], y[:2000]) < 1.01 * rmse(model, X[:2000], y[:2000])


def test_a_model_that_cannot_be_narrowed_says_so():
    X = support.problem(200, 40)[0]
    with pytest.warns(UserWarning, match="no layer could be narrowed.*Given y"):
        MLP(40, [Dense(2)], "squared_error").quantize(X)


def test_sparse_rows_stay_sparse():
    X = sparse.random_array((300, 3000), density=0.01, format="csr", dtype=np.float32, rng=0)
    model = MLP(3000, [Dense(32, "relu"), Dense(3)])
    small = model.quantize(X)
    assert small.quantization.forms == ("int8 weights", "float32")
    assert change(small, model, X) < 0.03


@pytest.mark.parametrize("dtype", support.DTYPES)
def test_every_kind_of_layer_carries_over(dtype):
    model, X, y = modern_network(MLP, dtype, 400)
    small = model.quantize(X, y)
    assert "int8" in small.quantization.forms
    assert change(small, model, X) < 0.05


@pytest.mark.parametrize(
    ("name", "variable"), [("mnist", "FASTMLP_MNIST"), ("fashion-mnist", "FASTMLP_FASHION")]
)
def test_images_lose_at_most_a_tenth_of_a_point(name, variable):
    if variable not in os.environ:
        pytest.skip(f"{variable} is not set")
    X, y, X_test, y_test = datasets.load(name, root=os.environ[variable])
    model = MLP(784, [Dense(128, "relu"), Dense(10)], rescale=(1 / 255, 0))
    model.fit(X, y, 1, 128, progress=False)
    small = model.quantize(X[:2000])
    assert small.quantization.forms[0] == "int8"
    assert small.evaluate(X_test, y_test)["accuracy"] >= model.evaluate(X_test, y_test)["accuracy"] - 0.001


def test_files_and_pickles(tmp_path):
    model, X = copy.deepcopy(classifier()[0]), pd.DataFrame(classifier()[2][:100]).add_prefix("x")
    model.feature_names, model.metadata = list(X), {"note": [1]}
    small = model.quantize(X.iloc[:, ::-1])
    small.save(tmp_path / "small")
    for twin in fastmlp.load(tmp_path / "small"), pickle.loads(pickle.dumps(small)), copy.deepcopy(small):
        assert (twin.quantization, twin.metadata) == (small.quantization, model.metadata)
        np.testing.assert_array_equal(twin.predict_proba(X.iloc[:, ::-1]), small.predict_proba(X.to_numpy()))
        twin.save(tmp_path / "again")
        assert (tmp_path / "again").read_bytes() == (tmp_path / "small").read_bytes()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda header, arrays: arrays.update({"0.weight": np.full((150, 200), 127, np.int8)}), "bounds"),
        (
            lambda header, arrays: arrays.update({"0.weight": np.zeros((150, 200), np.float32)}),
            "must be int8",
        ),
        (lambda header, arrays: arrays.update({"0.factor": np.ones(3)}), "0.factor has shape"),
        (lambda header, arrays: arrays.pop("1.scale"), "missing"),
        (lambda header, arrays: header["quantization"].update(forms=["int8"]), "a form for each layer"),
        (lambda header, arrays: header["quantization"].update(forms=["int4"] * 3), "int4"),
        (lambda header, arrays: header["spec"].update(dtype="float64"), "float32"),
        (lambda header, arrays: header.pop("quantization"), "unexpected"),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    header, arrays = learner_of(classifier()[1]).pack()
    damage(header, arrays)
    files.write(tmp_path / "small", "mlp", header, arrays)
    with pytest.raises(ValueError, match=message):
        fastmlp.load(tmp_path / "small")


def test_what_a_read_only_model_refuses():
    model, small, X, y = classifier()
    before = small.predict_proba(X)
    for refused in (
        lambda: small.fit(X, y),
        lambda: small.partial_fit(X, y),
        lambda: small.partial_fit(X[:4], y[:4]),
        lambda: small.step(X[:4], lambda z: z),
        lambda: small.gradients(X, y),
        lambda: small.input_gradients(X, y),
        lambda: small.jacobian(X[:2]),
        lambda: small.blend(small),
        lambda: model.blend(small),
        lambda: small.state_dict(),
        lambda: small.load_state_dict(model.state_dict()),
        lambda: small.quantize(X),
        lambda: setattr(small, "optimizer", fastmlp.SGD(0.1)),
        lambda: fastmlp.to_onnx(small),
    ):
        with pytest.raises(TypeError, match="quantised model is read-only"):
            refused()
    np.testing.assert_array_equal(small.predict_proba(X), before)


def test_rounding_makes_up_for_itself_where_inputs_go_together():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(2000, 10)) @ rng.normal(size=(10, 200)), rng.normal(size=(200, 30))
    errors = [
        (x[1000:] @ (Rounded.of(weight, np.zeros(30), sample).as_reals()["weight"] - weight)).std()
        for sample in (x[:1000], rng.permuted(x[:1000], axis=0))
    ]
    assert errors[0] < errors[1] / 2


def test_bad_samples():
    model, _, X, _ = classifier()
    for sample, message in (X[:3], "at least 8 rows"), (X[:, :5], "150"), (X * np.nan, "NaN"):
        with pytest.raises(ValueError, match=message):
            model.quantize(sample)
    assert np.isfinite(model.quantize(np.zeros((10, 150))).predict_proba(X)).all()


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_the_estimators(kind, tmp_path):
    X, y = support.problem(1000, 100)
    X, y = pd.DataFrame(X).add_prefix("x"), np.array(list("abc"))[y] if kind is MLPClassifier else y
    full = kind(max_iter=3, random_state=0).fit(X, y)
    assert full.quantization is None
    for small in full.quantize(X, y), full.quantize(X):
        assert small.quantization.forms[0] == "int8"
        assert small.score(X, y) == pytest.approx(full.score(X, y), abs=0.01)
    small.save(tmp_path / "small")
    for twin in fastmlp.load(tmp_path / "small"), pickle.loads(pickle.dumps(small)):
        assert (type(twin), twin.quantization) == (kind, small.quantization)
        np.testing.assert_array_equal(twin.predict(X), small.predict(X))
    assert not hasattr(small, "coefs_")
    with pytest.raises(TypeError, match="read-only"):
        small.partial_fit(X, y)
    assert small.fit(X, y).quantization is None
