import json
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import neural_network
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

import fastmlp
from fastmlp.kernels.layout import ACTIVATIONS
from fastmlp.spec.losses import NAMES
from tests.support import assert_close

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TOLERANCE = {"float32": 2e-5, "float64": 1e-12}


def run(source, X, tmp_path):
    path = tmp_path / "model.onnx"
    fastmlp.to_onnx(source, path)
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    (output,) = session.run(None, {"X": X})
    np.testing.assert_allclose(session.run(None, {"X": X[:1]})[0], output[:1], 1e-5, 1e-5)
    return output


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(make_model, rows, tmp_path, activation, dtype):
    model, X = make_model(activation, dtype=dtype, last=activation), rows.astype(dtype)
    np.testing.assert_allclose(run(model, X, tmp_path), model.predict_proba(X), 0, TOLERANCE[dtype])


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("loss", NAMES)
def test_every_loss(make_model, rows, tmp_path, loss, dtype):
    model, X = make_model("tanh", loss, dtype), rows.astype(dtype)
    expected = model.predict_proba(X) if model.loss.classifies else model.predict(X)
    np.testing.assert_allclose(run(model, X, tmp_path), expected, TOLERANCE[dtype], TOLERANCE[dtype])


def test_batch_norm_costs_no_node():
    model = fastmlp.MLP(6, [fastmlp.Dense(5, "relu", batch_norm=True), fastmlp.Dense(3)])
    assert [node.op_type for node in fastmlp.to_onnx(model).graph.node] == ["Gemm", "Relu", "Gemm", "Softmax"]


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_modern_layers(modern, tmp_path, dtype):
    model, X = modern(dtype)
    assert_close(run(model, X, tmp_path), model.predict(X), TOLERANCE[dtype])


def test_a_large_shift_is_not_folded(shifted, tmp_path):
    model, X = shifted
    assert_close(run(model, X, tmp_path), model.predict(X), 1e-5)


@pytest.mark.parametrize("scaler", [StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler])
def test_a_float32_pipeline_with_large_columns(rows, tmp_path, scaler):
    X = (rows * [1, 1, 0, 1e3, 1e-4, 1] + [0, 1e5, 1e9, -1.7e9, 1, 0]).astype(np.float32)
    pipeline = make_pipeline(scaler(), fastmlp.MLPClassifier((7,), max_iter=3, random_state=0))
    pipeline.fit(X, rows[:, 0] > 0)
    assert_close(run(pipeline, X, tmp_path), pipeline.predict_proba(X), 1e-5)


@pytest.mark.parametrize("library", [fastmlp, neural_network], ids=["fastmlp", "sklearn"])
@pytest.mark.parametrize("task", ["two", "three", "multilabel", "regression", "poisson"])
def test_estimators(rows, tmp_path, library, task):
    y = {
        "two": np.where(rows[:, 0] > 0, "yes", "no"),
        "three": rows[:, :3].argmax(axis=1) * 10,
        "multilabel": rows[:, :3] > 0,
        "regression": rows[:, :2],
        "poisson": rows[:, 0] ** 2,
    }[task]
    settings = {"hidden_layer_sizes": (7,), "max_iter": 3, "random_state": 0}
    if task in ("regression", "poisson"):
        fitted = library.MLPRegressor("poisson" if task == "poisson" else "squared_error", **settings)
        expected = fitted.fit(rows, y).predict(rows).reshape(len(rows), -1)
    else:
        fitted = library.MLPClassifier(**settings)
        expected = fitted.fit(rows, y).predict_proba(rows)
    np.testing.assert_allclose(run(fitted, rows, tmp_path), expected, atol=1e-12, strict=True)


def test_the_file_names_classes_and_columns(rows):
    frame = pd.DataFrame(rows, columns=list("abcdef"))
    fitted = fastmlp.MLPClassifier((4,), max_iter=1).fit(frame, np.where(rows[:, 0] > 0, "yes", "no"))
    names = {entry.key: json.loads(entry.value) for entry in fastmlp.to_onnx(fitted).metadata_props}
    assert names == {"classes": ["no", "yes"], "feature_names": list("abcdef")}


def fitted_after(step):
    return make_pipeline(step, fastmlp.MLPRegressor(max_iter=1)).fit([[0.0], [1.0]], [0, 1])


@pytest.mark.parametrize(
    "steps",
    [
        [StandardScaler()],
        [StandardScaler(with_mean=False)],
        [StandardScaler(with_std=False)],
        [RobustScaler(), "passthrough"],
        [RobustScaler(with_centering=False)],
        [MaxAbsScaler()],
        [make_pipeline(StandardScaler(), MinMaxScaler((-1, 2)))],
    ],
    ids=str,
)
@pytest.mark.parametrize("batch_norm", [False, True])
def test_a_pipeline_takes_raw_rows(rows, tmp_path, steps, batch_norm):
    frame = pd.DataFrame(rows * [1, 10, 0.1, 3, 0, 1] + 5, columns=list("abcdef"))
    last = fastmlp.MLPClassifier((7,), max_iter=3, random_state=0, batch_norm=batch_norm)
    pipeline = make_pipeline(*steps, last).fit(frame, np.where(rows[:, 0] > 0, "yes", "no"))
    np.testing.assert_allclose(
        run(pipeline, frame.to_numpy(), tmp_path), pipeline.predict_proba(frame), 0, 1e-10
    )
    names = {entry.key: json.loads(entry.value) for entry in fastmlp.to_onnx(pipeline).metadata_props}
    assert names == {"classes": ["no", "yes"], "feature_names": list("abcdef")}


def test_from_sklearn(rows):
    fitted = neural_network.MLPClassifier((4,), max_iter=2, random_state=0).fit(rows, rows[:, 0] > 0)
    converted = fastmlp.from_sklearn(fitted)
    assert type(converted) is fastmlp.MLPClassifier
    np.testing.assert_allclose(converted.predict_proba(rows), fitted.predict_proba(rows), atol=1e-12)
    with pytest.raises(TypeError, match="not StandardScaler"):
        fastmlp.from_sklearn(StandardScaler())


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: fitted_after(Normalizer()), TypeError, r"Normalizer.*\[-1\]"),
        (lambda: fitted_after(MinMaxScaler(clip=True)), TypeError, "MinMaxScaler.*clip"),
        (lambda: make_pipeline(StandardScaler(), fastmlp.MLPRegressor()), NotFittedError, "not fitted"),
        (lambda: GridSearchCV(fastmlp.MLPRegressor(), {}), TypeError, "GridSearchCV.*best_estimator_"),
        (lambda: fastmlp.TabularClassifier(), NotFittedError, "not fitted"),
        (lambda: "model", TypeError, "str"),
        (lambda: fastmlp.MLPClassifier(), NotFittedError, "not fitted"),
        (lambda: neural_network.MLPRegressor(), NotFittedError, "not fitted"),
    ],
)
def test_a_refusal_leaves_the_file(tmp_path, make, error, message):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"before")
    with pytest.raises(error, match=message):
        fastmlp.to_onnx(make(), path)
    assert path.read_bytes() == b"before"


@pytest.mark.parametrize(("package", "export"), [("onnx", "to_onnx"), ("torch", "to_torch")])
def test_a_missing_package_gives_the_command(make_model, monkeypatch, package, export):
    model = make_model()
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ImportError, match=f"pip install {package}"):
        getattr(fastmlp, export)(model)
