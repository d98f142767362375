import numpy as np
import pytest

from fastmlp import MLP, Dense
from fastmlp.distributed import predict, predict_proba

da = pytest.importorskip("dask.array")


@pytest.mark.parametrize("chunks", [-1, (500, 5), ((0, 1, 1199, 0), 12), "unknown"])
def test_predictions_equal_the_local_ones(client, blobs, network, chunks):
    model, X = network(batch_norm=True), blobs[0]
    lazy = da.from_array(X, (400, 6) if chunks == "unknown" else chunks)
    if chunks == "unknown":
        lazy, X = lazy[lazy[:, 0] > 0], X[X[:, 0] > 0]
    labels, shares = client.compute([predict(model, lazy), predict_proba(model, lazy)], sync=True)
    np.testing.assert_array_equal(labels, model.predict(X), strict=True)
    np.testing.assert_allclose(shares, model.predict_proba(X), atol=1e-6, strict=True)


@pytest.mark.parametrize("outputs", [1, 3])
def test_regression_needs_no_cluster_and_keeps_the_weights_of_the_call(blobs, outputs):
    model, X = MLP(12, [Dense(outputs)], "squared_error"), blobs[0]
    lazy, expected = predict(model, da.from_array(X.reshape(-1, 3, 4), (500, 3, 2))), model.predict(X)
    model.fit(X, expected + 1, 1)
    assert (lazy.shape, lazy.dtype, lazy.chunks[0]) == (expected.shape, expected.dtype, (500, 500, 200))
    np.testing.assert_allclose(lazy.compute(scheduler="threads"), expected, atol=1e-5)


def test_rows_are_read_only_on_compute_and_a_bad_one_is_named(blobs, network):
    X = blobs[0].copy()
    X[707, 3] = np.nan
    lazy = predict(network(), da.from_array(X, (300, 12)))
    assert len(lazy[:600].compute(scheduler="sync")) == 600
    with pytest.raises(ValueError, match="NaN at row 707, column 3"):
        lazy.compute(scheduler="sync")


def test_a_wrong_width_or_loss_is_refused_at_once(network):
    with pytest.raises(ValueError, match="11 columns"):
        predict(network(), da.ones((5, 11)))
    with pytest.raises(ValueError, match="classification loss"):
        predict_proba(MLP(2, [Dense(1)], "squared_error"), da.ones((5, 2)))


def test_each_worker_gets_the_model_once_and_uses_one_thread_a_block(client):
    class Witness(MLP):
        def predict(self, X):
            import os

            return np.tile([os.getpid(), id(self), self.threads or 0], (len(X), 1))

    seen = client.compute(predict(Witness(2, [Dense(2)]), da.ones((60, 2), chunks=(1, 2))), sync=True)
    assert len(np.unique(seen, axis=0)) == len(set(seen[:, 0])) and set(seen[:, 2]) == {1}
