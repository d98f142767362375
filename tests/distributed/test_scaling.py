import numpy as np

from fastmlp import MLP, Adam, Categorical, Dense
from fastmlp.distributed import fit


def test_scaling_and_embeddings_are_learned_from_all_the_workers(client):
    rng = np.random.default_rng(0)
    X = np.c_[1e6 + np.sort(rng.normal(size=2001)), rng.integers(5, size=2001)].astype(np.float32)
    y = 1000 * (X[:, 0] - 1e6 + X[:, 1] % 2)
    layers = [Dense(16, "gelu", layer_norm=True), Dense(16, "gelu", skip=1), Dense(1)]
    model = MLP(2, layers, "squared_error", Adam(0.01), embeddings=[Categorical(1, 5, 2)], standardize=True)
    fit(model, X, y, 4, 16, client=client, schedule="cosine")
    state = model.state_dict()
    assert state["input.mean"].tolist() == [1e6, 0]
    np.testing.assert_allclose(state["input.spread"], [X[:, 0].std(dtype=float), 1], 1e-6)
    assert np.abs(model.predict(X) - y).mean() < 100
