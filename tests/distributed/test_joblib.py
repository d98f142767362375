import joblib
import numpy as np
from sklearn.model_selection import GridSearchCV, cross_validate

from fastmlp import MLPClassifier


def test_a_search_scores_as_it_does_locally(client, blobs):
    def scores():
        grid = {"alpha": [1e-4, 10], "hidden_layer_sizes": [(4,), (16,)]}
        search = GridSearchCV(
            MLPClassifier(tol=0.01, random_state=0), grid, scoring="neg_log_loss", cv=2, n_jobs=-1
        )
        return search.fit(*blobs).cv_results_["mean_test_score"]

    with joblib.parallel_config("sequential"):
        expected = scores()
    with joblib.parallel_config("dask", client=client):
        np.testing.assert_array_equal(scores(), expected)


def test_a_worker_with_several_threads_gives_each_fit_one(client, blobs):
    def most_threads(estimator, X, y):
        from distributed import get_worker

        from fastmlp.engine.threads import allowed

        return {"engine": allowed(estimator.threads, 60), "worker": get_worker().state.nthreads}

    with joblib.parallel_config("dask", client=client):
        found = cross_validate(MLPClassifier(tol=0.1), *blobs, scoring=most_threads, cv=4, n_jobs=-1)
    assert (set(found["test_engine"]), set(found["test_worker"])) == ({1}, {2})
