"""Pickles, those of release 0.1 among them, and the estimators' files."""

import copy
import pickle
import pickletools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

import fastmlp
from fastmlp import (
    MLP,
    SGD,
    Adam,
    Dense,
    Distortion,
    DivergenceError,
    EarlyStopping,
    Loss,
    MLPClassifier,
    MLPRegressor,
    Normal,
    Uniform,
)
from tests.support import ROOT, assert_close, assert_same, small

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::sklearn.exceptions.InconsistentVersionWarning"
)

# Release 0.1 wrote these two files, with the expected values. Never write them again.
OLD = pickle.loads((ROOT / "tests/fixtures/pickles1.pkl").read_bytes())
OLD_CHECKPOINT = ROOT / "tests/fixtures/checkpoint1.safetensors"
X, y = np.array(OLD["X"]), np.arange(24) % 3
LAYERS = [Dense(4, "relu", batch_norm=True, dropout=0.1, init=Normal(0.5)), Dense(3, init=Uniform(0.3, 0.1))]


def outputs(model, X=X):
    return getattr(model, "predict_proba", model.predict)(X)


@pytest.mark.parametrize("name", OLD["models"])
def test_an_old_model_opens_and_trains_on(name):
    content, targets, before, after = OLD["models"][name]
    model = pickle.loads(pickle.dumps(pickle.loads(content)))
    assert_close(outputs(model), before, 1e-9)
    assert sparse.issparse(model.predict(X)) == (name == "multilabel")
    model.partial_fit(X, np.array(targets), **({"batch_size": 8} if name in ("mlp", "reference") else {}))
    assert_close(outputs(model), after, 1e-9)


def test_old_settings_open():
    *settings, history, error, unfitted = pickle.loads(OLD["settings"])
    loss = Loss("cross_entropy", label_smoothing=0.1)
    assert settings == [LAYERS, loss, Adam(0.01), SGD(0.1, 0.9), Distortion((2, 2)), EarlyStopping(3)]
    assert history.best_epoch == np.argmin(history["val_loss"])
    assert isinstance(error, DivergenceError)
    assert unfitted.get_params() == MLPClassifier(alpha=0.5).get_params()


def test_an_old_checkpoint_resumes(tmp_path):
    (tmp_path / "run").write_bytes(OLD_CHECKPOINT.read_bytes())
    resumed, whole = (MLP(3, LAYERS, dtype="float64") for _ in range(2))
    options = {"early_stopping": True, "validation": (X, y)}
    history = resumed.fit(X, y, 4, 8, checkpoint=tmp_path / "run", resume=True, **options)
    assert_close(history["val_loss"], whole.fit(X, y, 4, 8, **options)["val_loss"], 1e-9)
    assert resumed.feature_names == list("abc")


def test_a_pickle_names_only_public_classes():
    model = small()
    fitted = MLPClassifier(4, max_iter=2).fit(X, y), MLPRegressor(hidden_layer_sizes=4, max_iter=2).fit(X, y)
    content = pickle.dumps([model, model.layers, model.loss, model.optimizer, *fitted], 2)
    names = {name for code, name, _ in pickletools.genops(content) if code.name == "GLOBAL"}
    ours = {name for name in names if not name.startswith(("numpy", "_codecs", "__builtin__"))}
    assert "fastmlp MLPClassifier" in ours
    assert ours <= {f"fastmlp {name}" for name in fastmlp.__all__}


@pytest.mark.parametrize(
    ("kind", "targets", "settings"),
    [
        (MLPClassifier, np.array(["é", "no", "yes"])[y], {"class_weight": {"no": 2.0}, "batch_norm": True}),
        (MLPClassifier, pd.Series(["a", "b"] * 12), {"random_state": np.random.RandomState(3)}),
        (MLPClassifier, y > 0, {"n_iter_no_change": np.inf}),
        (MLPClassifier, (X > 0).astype(int), {}),
        (MLPRegressor, pd.DataFrame(X[:, :2]), {"solver": "sgd", "learning_rate": "invscaling"}),
    ],
)
def test_a_saved_estimator_trains_on_bit_for_bit(tmp_path, kind, targets, settings):
    frame = pd.DataFrame(X, columns=list("abc"))
    saved = kind(**{"hidden_layer_sizes": (4, 3), "max_iter": 2, "random_state": 0} | settings)
    saved.fit(frame, targets).save(tmp_path / "model")
    loaded = fastmlp.load(tmp_path / "model")
    assert (type(loaded), vars(loaded).keys()) == (kind, vars(saved).keys())
    assert loaded.hidden_layer_sizes == (4, 3)
    assert_array_equal(loaded.predict(frame), saved.predict(frame), strict=True)
    for each in saved, loaded:
        each.partial_fit(frame, targets)
    assert loaded.loss_curve_ == saved.loss_curve_
    assert_array_equal(outputs(loaded, frame), outputs(saved, frame))


def test_an_estimator_that_a_file_cannot_hold_is_refused(tmp_path):
    with pytest.raises(ValueError, match="not fitted"):
        MLPRegressor().save(tmp_path / "model")
    fitted = MLPRegressor(hidden_layer_sizes=4, max_iter=1).fit(X, y)
    fitted.hook = print
    with pytest.raises(TypeError, match="cannot save <built-in function print>"):
        fitted.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("make", [small, lambda: MLPClassifier(4, max_iter=2).fit(X, y)])
def test_a_model_is_always_saved_as_the_same_bytes(tmp_path, make):
    model, contents = make(), set()
    for _ in range(5):
        model.save(tmp_path / "model")
        contents.add((tmp_path / "model").read_bytes())
        model = fastmlp.load(tmp_path / "model")
    assert len(contents) == 1


def test_a_deep_copy_shares_nothing():
    model = small()
    model.metadata["notes"] = []
    twin, before = copy.deepcopy(model), model.state_dict()
    twin.metadata["notes"].append(1)
    twin.fit(np.tile(X, 2), y, 1)
    assert model.metadata == {"notes": []}
    assert_same(model.state_dict(), before)
