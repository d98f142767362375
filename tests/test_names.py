"""Labelled columns are matched by label, and a checkpoint knows its data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from fastmlp import MLP, Dense, MLPRegressor
from fastmlp.data.fingerprints import fingerprint
from fastmlp.data.rows import Data
from tests.support import assert_same, everything

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(40, 3))
Y = X * [1, 2, 3]
TABLES = {
    "text": lambda columns: pd.DataFrame({"abc"[i]: values for i, values in columns.items()}),
    "numbered": pd.DataFrame,
    "years": lambda columns: pd.DataFrame({2020 + i: values for i, values in columns.items()}),
    "pairs": lambda columns: pd.DataFrame({("x", i): values for i, values in columns.items()}),
    "arrow": lambda columns: pytest.importorskip("pyarrow").table(TABLES["text"](columns)),
    "polars": lambda columns: pytest.importorskip("polars").DataFrame(dict(TABLES["text"](columns).items())),
}


def table(kind, values, order=(0, 1, 2)):
    return TABLES[kind]({i: values[:, i] for i in order})


def network():
    return MLP(3, [Dense(3)], "squared_error")


@pytest.mark.parametrize("kind", TABLES)
def test_reordered_inputs_and_targets(kind):
    model, twin, other = network(), network(), (table(kind, X, (2, 0, 1)), table(kind, Y, (1, 0, 2)))
    history = model.fit(table(kind, X), table(kind, Y), 1, validation=other)
    assert history == twin.fit(X, Y, 1, validation=(X, Y))
    assert model.partial_fit(*other) == twin.partial_fit(X, Y)
    assert model.evaluate(*other) == twin.evaluate(X, Y)
    assert_array_equal(model.predict(other[0]), twin.predict(X))


@pytest.mark.parametrize("kind", TABLES)
def test_an_estimator_matches_or_refuses_reordered_columns(kind):
    fitted = MLPRegressor(hidden_layer_sizes=4, max_iter=2).fit(table(kind, X), table(kind, Y))
    expected = fitted.score(table(kind, X), Y)
    assert fitted.score(table(kind, X), table(kind, Y, (1, 0, 2))) == pytest.approx(expected)
    if hasattr(fitted, "feature_names_in_"):
        with pytest.raises(ValueError, match="same order"):
            fitted.predict(table(kind, X, (2, 0, 1)))
    else:
        assert fitted.score(table(kind, X, (2, 0, 1)), Y) == pytest.approx(expected)


def test_other_names_are_refused_and_no_names_go_by_position():
    model = network()
    model.fit(table("numbered", X), Y, 1)
    model.fit(table("text", X), table("years", Y), 1)
    assert (model.feature_names, model.target_names) == (list("abc"), ["2020", "2021", "2022"])
    assert_array_equal(model.predict(table("numbered", X)), model.predict(X))
    for wrong in table("years", X), table("text", X).set_axis(list("aab"), axis=1):
        with pytest.raises(ValueError, match="X has the columns"):
            model.predict(wrong)
    with pytest.raises(ValueError, match="y has the columns"):
        model.evaluate(X, table("text", Y))


def test_a_resumed_run_matches_columns_to_the_checkpoint(tmp_path):
    resumed, whole, options = network(), network(), {"checkpoint": tmp_path / "run", "resume": True}
    network().fit(table("text", X), table("years", Y), 1, **options)
    resumed.fit(table("text", X, (2, 0, 1)), table("years", Y, (1, 0, 2)), 3, **options)
    whole.fit(X, Y, 3)
    assert_same(everything(resumed), everything(whole))


@pytest.mark.parametrize(
    "change",
    [
        {"X": np.where(np.arange(120).reshape(40, 3) == 77, 0, X)},
        {"X": -X},
        {"X": X[:, ::-1]},
        {"y": Y[::-1]},
        {"sample_weight": np.arange(40)},
        {"validation": (X, -Y)},
    ],
)
def test_a_checkpoint_of_other_data_is_refused(tmp_path, change):
    options = {"X": X, "y": Y, "validation": (X, Y), "checkpoint": tmp_path / "run", "resume": True}
    network().fit(epochs=1, **options)
    with pytest.raises(ValueError, match="other data"):
        network().fit(**options | change)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fingerprint_ignores_the_container(dtype):
    counts = (3 * abs(X)).astype(np.uint8)
    expected = fingerprint(Data(counts, Y), dtype)
    for rows in np.asfortranarray(counts, float), sparse.csr_array(counts):
        assert fingerprint(Data(rows, Y), dtype) == expected
    parts = fingerprint(Data(counts[:9], Y[:9]), dtype), fingerprint(Data(counts[9:], Y[9:]), dtype, 9)
    assert sum(parts) % 2**64 == expected


def test_a_column_may_be_called_column_names():
    frame, model = pd.DataFrame(X, columns=["column_names", "b", "c"]), MLP(3, [Dense(3)], "squared_error")
    model.fit(frame, Y, 1)
    assert_array_equal(model.predict(frame[["c", "b", "column_names"]]), model.predict(X))


@pytest.mark.parametrize("flags", [bool, "uint8", "int64", "boolean", "Int8"])
def test_a_short_frame_of_mixed_types_predicts_as_it_does_within_a_long_one(flags):
    frame = pd.DataFrame(np.tile(X, (100, 1)), columns=list("abc"), dtype="float32")
    frame["b"] = (frame["b"] > 0).astype(flags)
    y, network = frame["a"].to_numpy(), MLP(3, [Dense(1)], "squared_error")
    network.fit(frame, y, 1)
    for model in network, MLPRegressor(max_iter=1).fit(frame, y):
        assert_array_equal(model.predict(frame[:2]), model.predict(frame)[:2], strict=True)
