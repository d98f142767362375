"""The same settings and seed give scikit-learn's model."""

import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning

import fastmlp

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::RuntimeWarning"
)

rng = np.random.default_rng(0)
X = rng.normal(size=(230, 7))
Z = X @ rng.normal(size=(7, 3)) / 2
WEIGHTS = rng.uniform(0, 5, len(X))
TARGETS = {
    "binary": ("MLPClassifier", Z[:, 0] > 0.5, {}),
    "multiclass": ("MLPClassifier", Z.argmax(1) * 3 - 1, {}),
    "multilabel": ("MLPClassifier", (Z > 0).astype(int), {}),
    "real": ("MLPRegressor", Z[:, 0], {}),
    "multioutput": ("MLPRegressor", Z, {}),
    "poisson": ("MLPRegressor", rng.poisson(np.exp(Z[:, :2] / 2)), {"loss": "poisson"}),
}
SETTINGS = {
    "adam": {},
    "adam-tuned": {"beta_1": 0.5, "beta_2": 0.9, "epsilon": 1e-3, "activation": "tanh", "shuffle": False},
    "nesterov": {"solver": "sgd", "activation": "logistic", "batch_size": "auto"},
    "momentum": {"solver": "sgd", "nesterovs_momentum": False, "activation": "identity"},
    "plain": {"solver": "sgd", "momentum": 0, "alpha": 0, "hidden_layer_sizes": ()},
    "invscaling": {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
    "adaptive": {"solver": "sgd", "learning_rate": "adaptive", "tol": 1, "n_iter_no_change": 1},
    "stalls": {"tol": 1, "n_iter_no_change": 2, "hidden_layer_sizes": 5},
    "early": {"early_stopping": True, "n_iter_no_change": 2, "tol": 0.02, "validation_fraction": 0.2},
    "lbfgs": {"solver": "lbfgs"},
}


def pair(task, **settings):
    name, y, extra = TARGETS[task]
    base = {"hidden_layer_sizes": (17, 5), "alpha": 0.1, "batch_size": 32, "max_iter": 10, "random_state": 3}
    settings = base | {"learning_rate_init": 0.01} | extra | settings
    return getattr(fastmlp, name)(**settings), getattr(neural_network, name)(**settings), y


def assert_same(ours, theirs, rows=X, tolerance=1e-7):
    for method in ("predict", "predict_proba", "predict_log_proba"):
        if hasattr(theirs, method):
            got, expected = getattr(ours, method)(rows), getattr(theirs, method)(rows)
            assert_allclose(got, expected, atol=tolerance, strict=True)
    for name, expected in vars(theirs).items():
        if name in ("coefs_", "intercepts_"):
            for got, layer in zip(getattr(ours, name), expected, strict=True):
                assert_allclose(got, layer, atol=tolerance, strict=True)
        elif name.endswith("_") and (expected is None or isinstance(expected, str)):
            assert getattr(ours, name) == expected
        elif name.endswith("_"):
            assert_allclose(getattr(ours, name), expected, atol=tolerance, err_msg=name)


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_signatures_extend_scikit_learns(name):
    ours, theirs = getattr(fastmlp, name), getattr(neural_network, name)
    for method in ("__init__", "fit", "partial_fit"):
        got, expected = (
            [(p.name, p.kind, p.default) for p in inspect.signature(getattr(cls, method)).parameters.values()]
            for cls in (ours, theirs)
        )
        assert got[: len(expected)] == expected
    assert {name for name in dir(theirs()) if name[0] != "_"} <= set(dir(ours()))


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["unweighted", "weighted"])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("task", TARGETS)
def test_fit(task, setting, weights):
    ours, theirs, y = pair(task, **SETTINGS[setting])
    tolerance = 1e-5 if setting == "lbfgs" else 1e-7  # a line search amplifies rounding
    assert_same(ours.fit(X, y, weights), theirs.fit(X, y, weights), X, tolerance)


@pytest.mark.parametrize("setting", ["adam", "invscaling", "early", "lbfgs"])
@pytest.mark.parametrize("task", ["binary", "multioutput"])
def test_warm_start(task, setting):
    ours, theirs, y = pair(task, warm_start=True, **SETTINGS[setting] | {"max_iter": 4})
    for alpha in (0.1, 0.5, 0.0):
        assert_same(ours.set_params(alpha=alpha).fit(X, y), theirs.set_params(alpha=alpha).fit(X, y))


def test_partial_fit_follows_a_new_activation():
    ours, theirs, y = pair("binary")
    assert_same(*(est.fit(X, y).set_params(activation="tanh").partial_fit(X, y) for est in (ours, theirs)))


def test_early_stopping_keeps_the_best_weights_of_a_diverging_fit():
    settings = {"solver": "sgd", "activation": "identity", "learning_rate_init": 3, "batch_size": "auto"}
    ours, theirs, y = pair("real", early_stopping=True, max_iter=20, hidden_layer_sizes=9, **settings)
    with pytest.warns(ConvergenceWarning, match="diverged"):
        ours.fit(X, y)
    assert_allclose(ours.predict(X), theirs.fit(X, y).predict(X))
    assert np.isnan([ours.validation_scores_[-1], theirs.validation_scores_[-1]]).all()


@pytest.mark.parametrize("numbered", [True, False])
@pytest.mark.parametrize("setting", ["adam", "invscaling", "adaptive"])
@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.filterwarnings("ignore:Got `batch_size`")
def test_partial_fit_through_pickles(task, setting, numbered):
    ours, theirs, y = pair(task, **SETTINGS[setting])
    if not numbered:
        ours.random_state, theirs.random_state = np.random.RandomState(1), np.random.RandomState(1)
    classes = {"classes": np.unique(y) if y.ndim == 1 else range(3)} if hasattr(ours, "predict_proba") else {}
    for rows in (slice(100), slice(100, 101), slice(101, 104), slice(104, 230), slice(70)):
        ours = pickle.loads(pickle.dumps(ours.partial_fit(X[rows], y[rows], **classes)))
        theirs.partial_fit(X[rows], y[rows], **classes)
    assert_same(ours, theirs)


@pytest.mark.parametrize("setting", ["adam", "early", "lbfgs"])
@pytest.mark.parametrize(
    "rows",
    [
        sparse.csr_matrix(X * (X > 1)),
        sparse.csc_array(X),
        sparse.lil_matrix(X * (X > 1)),
        np.asfortranarray(X),
        (X > 0).astype(np.uint8),
        X.round().astype(np.int16),
        X > 0,
        X.tolist(),
    ],
    ids=["csr", "full-csc", "lil", "fortran", "uint8", "int16", "bool", "list"],
)
def test_kinds_of_rows(rows, setting):
    ours, theirs, y = pair("multioutput", **SETTINGS[setting] | {"max_iter": 4})
    assert_same(ours.fit(rows, y), theirs.fit(rows, y), rows)


@pytest.mark.parametrize("asked", ["float32", "float64", "uint8", "int64"])
@pytest.mark.parametrize("trained", ["float32", "float64"])
@pytest.mark.parametrize("task", ["binary", "multiclass", "real"])
def test_result_types(task, trained, asked):
    ours, theirs, y = pair(task, max_iter=2)
    rows = abs(X).astype(asked)
    assert_same(ours.fit(X.astype(trained), y), theirs.fit(X.astype(trained), y), rows, 1e-4)
    if task != "real":
        probabilities = ours.predict_proba(rows)
        assert_allclose(probabilities.sum(1), 1, rtol=4 * np.finfo(probabilities.dtype).eps)


def test_sparse_labels_give_sparse_predictions():
    ours, theirs, y = pair("multilabel")
    got = ours.fit(X, sparse.csr_matrix(y)).predict(X)
    expected = theirs.fit(X, sparse.csr_matrix(y)).predict(X)
    assert type(got) is type(expected)
    assert_array_equal(got.toarray(), expected.toarray())


def test_one_class():
    ours, theirs, _ = pair("binary", max_iter=1)
    assert_same(ours.fit(X, np.full(len(X), 7)), theirs.fit(X, np.full(len(X), 7)))


@pytest.mark.parametrize("setting", ["adam", "adaptive", "early", "stalls", "lbfgs"])
def test_printing_and_warnings(setting, capsys, recwarn):
    *both, y = pair("multiclass", verbose=True, batch_size=500, max_iter=20, **SETTINGS[setting])
    seen = []
    for estimator in both:
        recwarn.clear()
        estimator.fit(X, y)
        seen.append((capsys.readouterr().out, [(w.category, str(w.message)) for w in recwarn]))
    assert seen[0] == seen[1]


@pytest.mark.parametrize("task", TARGETS)
def test_from_sklearn(task):
    ours, theirs, y = pair(task, warm_start=True)
    ours = type(ours).from_sklearn(theirs.fit(X, y))
    assert_same(ours, theirs)
    assert_same(ours.fit(X, y), theirs.fit(X, y))


@pytest.mark.parametrize(
    "call",
    [
        lambda est, y: est.predict(X[:, :3]),
        lambda est, y: est.predict(X[0]),
        lambda est, y: est.predict(X[:0]),
        lambda est, y: est.predict(X * np.nan),
        lambda est, y: est.predict(X[:1] * np.inf),
        lambda est, y: est.predict(X + 1j),
        lambda est, y: est.predict(X[:, :, None]),
        lambda est, y: est.predict([["a"] * 7]),
        lambda est, y: est.predict(sparse.csr_array(X * np.nan)),
        lambda est, y: est.fit(X[:, :3] * np.nan, y),
        lambda est, y: est.fit(X[:, :3], Z[:, 0]),
        lambda est, y: est.fit(X, None),
        lambda est, y: est.partial_fit(X[:1] * np.nan, y[:1]),
        lambda est, y: est.partial_fit(X, y[:5]),
        lambda est, y: est.partial_fit(X, y * np.nan),
        lambda est, y: est.partial_fit(X, y + 1),
        lambda est, y: est.partial_fit(X, y + 0.5),
        lambda est, y: est.partial_fit(X, y, classes=[0, 1]),
        lambda est, y: est.set_params(early_stopping=True).partial_fit(X, y),
        lambda est, y: est.set_params(warm_start=True).fit(X, y > 0),
        lambda est, y: est.set_params(hidden_layer_sizes=(3, 0)).fit(X, y),
        lambda est, y: est.set_params(momentum=2).fit(X, y),
    ],
)
def test_errors_are_scikit_learns_and_change_nothing(call):
    ours, theirs, y = pair("multiclass", max_iter=2)
    untouched = pickle.loads(pickle.dumps(theirs.fit(X, y)))
    with pytest.raises(ValueError) as expected:
        call(theirs, y)
    ours.fit(X, y)
    with pytest.raises(expected.type) as got:
        call(ours, y)
    assert str(got.value) == str(expected.value)
    ours.set_params(**untouched.get_params())
    assert_same(ours.partial_fit(X, y), untouched.partial_fit(X, y))
