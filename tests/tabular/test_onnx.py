"""Table models in plain ONNX Runtime."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import fastmlp
from fastmlp import TabularClassifier, TabularRegressor

pytestmark = pytest.mark.filterwarnings("ignore:the column")


def shops(rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "id": np.arange(rows),
            "price": np.where(rng.random(rows) < 0.2, np.nan, rng.lognormal(0, 2, rows)),
            "stamp": 1.7e12 + rng.random(rows),
            "store": rng.integers(40, size=rows),
            "size": [str(n) if n < 30 else "30+" for n in rng.integers(1, 35, rows)],
            "gift": rng.random(rows) < 0.5,
            "colour": rng.choice(["Dark red", "dark RED", "blue", None], rows),
            "concat_0": [f"t{n}" for n in rng.integers(100, size=rows)],  # like a name within the graph
        }
    )
    effects = np.random.default_rng(0).normal(size=40)
    return X, 2 * effects[X.store] + X.price.isna() + X.stamp % 1 + X.gift + (X.colour == "blue")


def run(model, X):
    proto = fastmlp.to_onnx(model)
    onnx.checker.check_model(proto, full_check=True)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    feed = {
        port.name: (
            X[[port.name]].fillna("").to_numpy(object)
            if "string" in port.type
            else X[[port.name]].to_numpy(float)
        )
        for port in session.get_inputs()
    }
    assert list(feed) == [name for name, phrase in model.columns_.items() if "ignored" not in phrase]
    return session.get_outputs()[0].name, session.run(None, feed)[0]


@pytest.mark.parametrize("classes", [0, 3])
def test_the_export_predicts_what_the_model_does(classes):
    X, y = shops(600, 0)
    model = TabularClassifier(effort="fast") if classes else TabularRegressor()
    model.fit(X, pd.qcut(y, classes, labels=False) if classes else y)
    assert model.columns_["store"].startswith("number, and category")
    X = shops(60, 1)[0].assign(size=np.arange(60.0)).astype({"store": float, "gift": float})
    X.loc[:5, "store"] = np.nan, 77, 1.5, -1, 1e300, np.inf
    X.loc[6:9, "colour"] = "mauve", "BLUE", "dark red", "None"
    X.loc[10, ["stamp", "gift", "size", "concat_0"]] = None
    name, found = run(model, X)
    assert name == ("probabilities" if classes else "predictions")
    np.testing.assert_allclose(
        found, model.predict_proba(X) if classes else model.predict(X)[:, None], atol=1e-4
    )


@pytest.mark.parametrize("column", ["price", "colour"])
def test_one_column_and_two_targets(column):
    X, y = shops(80, 0)
    model = TabularRegressor(effort="fast").fit(X[[column]], np.c_[y, -y])
    np.testing.assert_allclose(run(model, X)[1], model.predict(X), atol=1e-4)


def test_columns_that_onnx_cannot_read_are_named():
    model = fastmlp.load(Path(__file__).parents[1] / "fixtures" / "tabular1_kinds.safetensors")
    with pytest.raises(
        ValueError, match=r"'day' \(date\), 'when' \(date\), 'at' \(time of day\), 'note' \(text"
    ):
        fastmlp.to_onnx(model)
