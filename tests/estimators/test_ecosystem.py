"""The estimators inside scikit-learn's checks and tools."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, neural_network
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import BaggingRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

import fastmlp
from fastmlp import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

WINE, KINDS = load_wine(return_X_y=True)
SMALL = {"hidden_layer_sizes": 8, "max_iter": 10, "learning_rate_init": 0.02, "random_state": 0}


@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("cls", [MLPClassifier, MLPRegressor])
def test_column_names(cls):
    check_dataframe_column_names_consistency(cls.__name__, cls(max_iter=2))


def test_grid_search_over_a_pipeline_in_two_processes():
    ours, theirs = (
        GridSearchCV(
            make_pipeline(StandardScaler(), library.MLPClassifier(**SMALL)),
            {"mlpclassifier__alpha": [0, 30]},
            scoring="neg_log_loss",
            cv=2,
            n_jobs=jobs,
        ).fit(WINE, KINDS)
        for library, jobs in ((fastmlp, 2), (neural_network, 1))
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_allclose(ours.predict_proba(WINE), theirs.predict_proba(WINE))


def test_calibration():
    X = scale(WINE)
    ours, theirs = (
        CalibratedClassifierCV(library.MLPClassifier(**SMALL), cv=2).fit(X, KINDS).predict_proba(X)
        for library in (fastmlp, neural_network)
    )
    assert_allclose(ours, theirs, atol=1e-6)


def test_bagging():
    X, y = map(scale, load_diabetes(return_X_y=True))
    ours, theirs = (
        BaggingRegressor(library.MLPRegressor(**SMALL), 3, random_state=0).fit(X, y).predict(X)
        for library in (fastmlp, neural_network)
    )
    assert_allclose(ours, theirs, atol=1e-7)


def test_a_pipeline_transforms_the_validation_rows():
    rows = np.arange(len(WINE)) % 3 > 0
    with config_context(enable_metadata_routing=True):
        estimator = MLPClassifier(**SMALL, early_stopping=True).set_fit_request(X_val=True, y_val=True)
        pipeline = make_pipeline(StandardScaler(), estimator, transform_input=["X_val"])
        pipeline.fit(WINE[rows], KINDS[rows], X_val=WINE[~rows], y_val=KINDS[~rows])
        assert estimator.best_validation_score_ == pipeline.score(WINE[~rows], KINDS[~rows])
