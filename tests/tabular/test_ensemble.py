"""The members beyond the networks: means of levels and neighbours, in the model, its file and ONNX."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import log_loss, roc_auc_score

import fastmlp
from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.io import files
from fastmlp.reference.network import Reference
from fastmlp.tabular import folds, kriging, neighbours, portfolio
from fastmlp.tabular.means import Tallies
from fastmlp.tabular.selection import Selection
from fastmlp.tabular.storage import Saved


def test_no_rows_means_depend_on_its_own_target_or_on_the_held_fold():
    rng = np.random.default_rng(0)
    levels, y, rows = rng.integers(80, size=(600, 1)), rng.normal(size=(600, 1)), np.arange(600)
    split = folds.make([rows], y, None, None, rng)

    def inputs(changed):
        swapped = y.copy()
        swapped[changed] = y[changed][::-1]
        return Tallies(levels, swapped, split, np.random.default_rng(0)).inputs(rows, 0)

    before, part = inputs([]), split.parts == split.parts.max()
    assert inputs(split.of == 0) == pytest.approx(before, abs=1e-5)
    assert np.corrcoef(inputs(part)[part, 1], before[part, 1])[0, 1] == pytest.approx(1)
    assert np.corrcoef(inputs(part)[~part, 1], before[~part, 1])[0, 1] < 0.99


def test_categories_that_matter_only_in_pairs():
    rng = np.random.default_rng(0)
    user = rng.zipf(1.05, 4000) % 300
    item = (user * 7 + rng.integers(2, size=4000)) % 100  # each user has two items
    y = rng.random((300, 100))[user, item] < 0.5
    X = pd.DataFrame({"user": user, "item": item, "other": rng.integers(90, size=4000)}).astype("category")
    model = TabularClassifier().fit(X[:3000], y[:3000])
    assert [0, 1] in model._predictor.ensemble.encoding.means.crosses.tolist()
    assert roc_auc_score(y[3000:], model.predict_proba(X[3000:])[:, 1]) > 0.97


def test_a_cell_predicts_each_fold_as_a_regression_without_it_would():
    rng = np.random.default_rng(0)
    points, weights, targets = rng.normal(size=(60, 3)), rng.uniform(1, 3, 60), rng.normal(size=(60, 2))
    fold_of = np.arange(60) % 5
    predicted = kriging._Cells(points, weights, targets, fold_of, 60).solve(0, 0.3, lambda _: None)[-1]
    distances = np.sqrt(cdist(points, points, "sqeuclidean") + neighbours.SOFTNESS)
    covariance, mean, held = 8 * distances.max() - distances, weights @ targets / weights.sum(), fold_of == 2
    factors = np.linalg.solve((covariance + np.diag(0.3 / weights))[~held][:, ~held], targets[~held] - mean)
    assert predicted[held] == pytest.approx(mean + covariance[held][:, ~held] @ factors)


def test_cases_that_recur_are_remembered_and_new_ones_are_not_harmed(full_effort, brief):
    rng = np.random.default_rng(0)
    X, y, picked = rng.normal(size=(600, 4)), rng.integers(2, size=600), rng.integers(200, size=500)
    model = TabularClassifier().fit(X[picked], y[picked])
    assert log_loss(y[picked], model.predict_proba(X[picked])) < 0.1
    assert log_loss(y[200:], model.predict_proba(X[200:])) < np.log(2) + 0.05


def test_a_learnt_space_is_judged_only_on_rows_that_its_network_did_not_see(monkeypatch):
    """A network that has memorised random labels draws the rows of each label together."""
    rng, entered = np.random.default_rng(0), []
    X, y = rng.normal(size=(300, 12)), rng.integers(2, size=300)
    locality = portfolio.Locality(300, 10**7, learnt=True)
    memoriser = replace(portfolio.SMOOTH, units=(16,), least_steps=400, ramps=1)
    effort = replace(portfolio.EFFORTS["fast"], recipes=(memoriser,), localities=(locality,))
    monkeypatch.setitem(portfolio.EFFORTS, "best", effort)
    enter = Selection._enter
    monkeypatch.setattr(Selection, "_enter", lambda *args: (entered.append(args), enter(*args)))
    TabularClassifier(effort="best").fit(X, y)
    selection, source, _, logits = entered[-1]
    assert isinstance(source, neighbours.Neighbours)
    assert roc_auc_score(y[selection.held], logits[:, 1] - logits[:, 0]) < 0.6


@pytest.mark.parametrize("rows", [4, 301])
def test_the_best_effort_trains_and_saves_on_small_tables(rows, brief, tmp_path):
    X = np.random.default_rng(0).normal(size=(rows, 3))
    model = TabularRegressor(effort="best").fit(X, X[:, 0])
    model.save(tmp_path / "model")
    assert np.array_equal(fastmlp.load(tmp_path / "model").predict(X), model.predict(X))
    assert model.score(X, X[:, 0]) > 0.9 * (rows > 4)


@pytest.fixture(scope="module", params=["classes", "targets"])
def served(request):
    """A model with every kind of member and input, and rows with gaps, new levels and repeats."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(700, 3)) * [1, 1, 1e6], columns=list("abc"))
    X["shop"], X["colour"] = pd.Categorical(rng.integers(90, size=700)), rng.choice(list("xyz"), 700)
    signal = (np.sin(3 * X.a) * np.cos(3 * X.b) + rng.normal(size=700) / 10).to_numpy()
    X.loc[::9, "c"] = np.nan
    rows = rng.integers(600, size=800)
    norm = {"batch_norm" if request.param == "classes" else "layer_norm": True, "activation": "gelu"}
    recipes = (replace(portfolio.WAVY, units=(16,), epochs=4, least_steps=0, **norm),)
    locality = portfolio.Locality(128, 10**7, learnt=request.param == "classes")
    effort = replace(portfolio.EFFORTS["fast"], recipes=recipes, localities=(locality,))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(portfolio.EFFORTS, "best", effort)
        if request.param == "classes":
            model = TabularClassifier(effort="best").fit(X.iloc[rows], np.digitize(signal, [-0.3, 0.3])[rows])
        else:
            model = TabularRegressor(effort="best").fit(X.iloc[rows], np.c_[signal, np.exp(2 * X.a)][rows])
    (member,) = model._predictor.ensemble.neighbours
    assert len(member.centers) > 1
    assert member.trust.max() > 0.5
    return model, X[550:].assign(shop=X.shop[550:].astype(int) + 1)


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def test_a_record_gets_the_answer_of_the_batch(served):
    model, X = served
    alone = np.concatenate([outputs(model, record) for record in X.to_dict("records")])
    assert alone == pytest.approx(outputs(model, X), rel=1e-6, abs=1e-7)


def test_the_kernels_agree_with_numpy(served, tmp_path):
    model, X = served
    model.save(tmp_path / "model")
    twin, table = Saved.load(tmp_path / "model", Reference).predictor, model._schema.read(X)
    table.measures[:4, 0] = np.inf, -1e308, 1e-300, 1e9
    assert not twin.ensemble.neighbours[0].compiled
    assert twin.predict(table) == pytest.approx(model._predictor.predict(table), rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("name", ["members", "inputs", "crosses", "values", "slopes"])
def test_a_file_with_damaged_members_is_refused(name, served, tmp_path):
    served[0].save(tmp_path / "model")
    with files.reading(tmp_path / "model", "tabular") as (header, arrays):
        key = next(key for key in arrays if key.endswith(f"/{name}"))
        arrays[key] = arrays[key] + 10**6 if arrays[key].dtype.kind == "i" else arrays[key][1:]
    files.write(tmp_path / "model", "tabular", header, arrays)
    with pytest.raises(ValueError, match="do not fit together"):
        fastmlp.load(tmp_path / "model")


def test_files_and_pickles_hold_everything(served, tmp_path):
    model, X = served
    model.save(tmp_path / "model")
    assert b"fastmlp.tabular" not in pickle.dumps(model)
    for copy in (fastmlp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        assert np.array_equal(outputs(copy, X), outputs(model, X))
        assert copy.explain(X[:2], 1).equals(model.explain(X[:2], 1))
        if hasattr(model, "predict_interval"):
            assert np.array_equal(copy.predict_interval(X), model.predict_interval(X))


def test_onnx_runtime_computes_the_same_ensemble(served):
    runtime = pytest.importorskip("onnxruntime")
    from fastmlp.exchange.onnx_ensemble import add_predictor
    from fastmlp.exchange.onnx_graph import Graph

    model, X = served
    table, graph, expected = model._schema.read(X).dense(), Graph("float32"), outputs(model, X)
    feed = {"m": table.measures, "f": table.flags.astype(np.float32), "l": table.levels.astype(np.int64)}
    result = graph.port(add_predictor(graph, model._predictor, *feed), expected.shape[1], np.float64)
    ports = [graph.port(name, array.shape[1], array.dtype) for name, array in feed.items()]
    session = runtime.InferenceSession(
        graph.model(ports, [result], {}, **{"ai.onnx.ml": 2}).SerializeToString()
    )
    assert session.run(None, feed)[0] == pytest.approx(expected, rel=1e-5, abs=1e-5)
