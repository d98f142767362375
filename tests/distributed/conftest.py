import contextlib
import os
from unittest import mock

import numpy as np
import pytest

from fastmlp import MLP, Dense


@contextlib.contextmanager
def _cluster(workers, threads):
    distributed = pytest.importorskip("distributed")
    with (
        mock.patch.dict(os.environ),  # Dask sets its workers' thread limits in this process too
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="package")
def client():
    """Two worker processes of two threads each."""
    with _cluster(2, 2) as client:
        yield client


@pytest.fixture(scope="package")
def blobs():
    """Four overlapping classes, stored sorted by label."""
    rng = np.random.default_rng(0)
    y = np.repeat(np.arange(4), 300)
    return (rng.normal(size=(4, 12))[y] + rng.normal(size=(1200, 12))).astype(np.float32), y


@pytest.fixture
def network():
    def make(batch_norm=False, dropout=0.0, **settings):
        return MLP(12, [Dense(16, "relu", batch_norm=batch_norm, dropout=dropout), Dense(4)], **settings)

    return make
