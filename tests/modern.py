"""Networks with LayerNorm, GELU, skips, embeddings and learned scaling, for the tests that share them."""

import numpy as np

from fastmlp import Dense
from fastmlp.spec.embeddings import Categorical, Periodic, PiecewiseLinear
from tests.support import unsettle


def modern_network(cls, dtype, rows=40, **settings):
    """A regressor with every kind of layer and embedding, which has learned its scaling; and its data."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 5)) * [1, 30, 1, 0.01, 1] + [0, 1000, 0, 1, 0]
    X[:, 2] = rng.choice([0, 1, 2, 3, 3, -1, 4, 1.5], rows)
    y = rng.normal(size=(rows, 2)) * [1, 50] + [0, 200]
    embeddings = [
        Periodic(1, 3, frequencies=19, scale=0.5),
        Categorical(2, 4, 2),
        PiecewiseLinear(0, (-1, 0, 0.5), 2),
    ]
    layers = [
        Dense(11, "gelu", layer_norm=True, skip=1),
        Dense(20, "leaky_relu", negative_slope=0.3, batch_norm=True),
        Dense(11, "relu", skip=2),
        Dense(11, "tanh", layer_norm=True, skip=3),
        Dense(2),
    ]
    model = cls(5, layers, "huber", dtype=dtype, embeddings=embeddings, standardize=True, **settings)
    X, y = X.astype(np.float32).astype(dtype), y.astype(np.float32).astype(dtype)
    unsettle(model).partial_fit(X, y, batch_size=rows)
    return model, X, y
