import numpy as np
import pytest

from fastmlp import MLP, Dense
from tests.modern import modern_network


@pytest.fixture
def rows():
    return np.random.default_rng(0).normal(size=(37, 6))


@pytest.fixture
def make_model():
    """Makes a model in which no array of the state has its neutral first value."""

    def make(activation="relu", loss="cross_entropy", dtype="float32", outputs=3, last=None):
        layers = [
            Dense(9, activation, batch_norm=True, dropout=0.2),
            Dense(5, activation),
            Dense(outputs, last, batch_norm=True),
        ]
        model, rng = MLP(6, layers, loss, dtype=dtype, rescale=(0.5, -0.3)), np.random.default_rng(1)
        state = model.state_dict()
        model.load_state_dict({name: a + rng.uniform(-0.3, 0.3, a.shape) for name, a in state.items()})
        return model

    return make


@pytest.fixture
def modern():
    """Makes a model with every kind of layer and embedding, and its rows."""
    return lambda dtype: modern_network(MLP, dtype)[:2]


@pytest.fixture
def shifted(rows):
    """A float32 model that rescales rows far from zero, and such rows."""
    model = MLP(6, [Dense(9, "relu"), Dense(3)], "squared_error", rescale=(0.01, -1e7))
    return model, (1e9 + 200 * rows).astype(np.float32)
