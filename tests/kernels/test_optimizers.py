import numpy as np
import pytest

from fastmlp import MLP, SGD, Adam, Dense
from fastmlp.backend import Conventions
from fastmlp.model import learner_of
from tests.support import DTYPES, OPTIMIZERS, WHOLE_RUN, assert_close, everything, features, targets, twins

pytestmark = pytest.mark.parametrize("dtype", DTYPES)

# rows, batch size, BatchNorm, kind of input
PATHS = {
    "one row": (6, 1, False, "zeros"),
    "batches": (70, 16, True, "dense"),
    "shards": (1500, 700, False, "dense"),
    "sparse shards": (1500, 700, False, "background"),
    "zeros": (300, 64, True, "zeros"),
    "offset": (300, 64, False, "constants"),
    "offset under BatchNorm": (300, 64, True, "background"),
    "csr": (70, 16, False, "csr"),
    "csr, one step past two windows": (130, 2, False, "csr"),
    "csr, one row": (32, 1, False, "csr"),
    "csr shards": (1500, 700, False, "csr"),
}


def train_twins(dtype, path, optimizer, prepare=lambda model: None):
    (rows, batch_size, batch_norm, kind), rng = PATHS[path], np.random.default_rng(0)
    layers = [Dense(50, "tanh", batch_norm=batch_norm, dropout=0.1), Dense(19, "silu"), Dense(3)]
    models = twins(67, layers, dtype, optimizer=optimizer)
    X, y = features(rng, rows, 67, kind)[0], targets(rng, rows, models[0])
    results = []
    for model in models:
        prepare(model)
        history = model.fit(X, y, 2, batch_size, schedule="linear")
        results.append({"loss": history["loss"], "held": model.evaluate(X, y)["loss"], **everything(model)})
    assert_close(*results, WHOLE_RUN[dtype])


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=range(len(OPTIMIZERS)))
def test_weights_and_moments(dtype, path, optimizer):
    train_twins(dtype, path, optimizer)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS[::2], ids=range(3))
def test_weights_laid_out_by_row(dtype, path, optimizer):
    train_twins(
        dtype,
        path,
        optimizer,
        lambda model: isinstance(model, MLP) and learner_of(model).backend.live_state(),
    )


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("optimizer", OPTIMIZERS[1::2], ids=range(3))
def test_the_conventions_of_scikit_learn(dtype, path, optimizer):
    conventions = Conventions(penalty=0.3, late_eps=True, loss_cap=1.2)
    train_twins(
        dtype, path, optimizer, lambda model: setattr(learner_of(model).backend, "conventions", conventions)
    )


@pytest.mark.parametrize("optimizer", [Adam(betas=(0.9, 0.92)), SGD(0.01, 0.9)], ids=["adam", "momentum"])
def test_idle_moments_reach_zero_and_do_not_stay_denormal(dtype, optimizer):
    model = MLP(2, [Dense(1)], "squared_error", optimizer, dtype)
    model.partial_fit([[1, 1]], [5])
    assert learner_of(model).backend.read(1)["0.weight"].all()
    model.partial_fit(np.zeros((10_000, 2)), np.zeros(10_000), 1)
    for slot in range(1, 1 + optimizer.moments):
        assert not learner_of(model).backend.read(slot)["0.weight"].any()
    assert np.finfo(dtype).smallest_normal / 2 > 0, "the caller's thread must keep its denormals"
