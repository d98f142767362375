"""LayerNorm, GELU, skips, embeddings and learned scaling, as a user meets them."""

import pickle

import numpy as np
import pytest
from scipy import sparse

import fastmlp
from fastmlp import MLP, Adam, Categorical, Dense, Periodic, PiecewiseLinear, reference
from tests.modern import modern_network
from tests.support import assert_close, assert_same


@pytest.mark.parametrize("cls", [reference.MLP, MLP])
def test_ten_steps_equal_pytorch(cls):
    torch = pytest.importorskip("torch")
    model, X, y = modern_network(cls, "float64", optimizer=Adam(0))
    model.optimizer = fastmlp.SGD(0.05)
    network, spread = fastmlp.to_torch(model).train(), torch.tensor(model.state_dict()["target.spread"])
    rows, stepper = torch.tensor(X, requires_grad=True), torch.optim.SGD(network.parameters(), 0.05)
    for _ in range(10):
        stepper.zero_grad()
        loss = torch.nn.functional.huber_loss(network(rows) / spread, torch.tensor(y) / spread) * 2
        loss.backward()
        stepper.step()
        assert model.partial_fit(X, y, len(X))["loss"][0] == pytest.approx(loss.item(), rel=1e-9)
    assert_close(model.state_dict(), fastmlp.from_torch(network).state_dict(), 1e-9)
    (slopes,) = torch.autograd.grad(network.eval()(rows)[:, 1].sum(), rows)
    assert_close(model.input_gradients(X, output=1), slopes.numpy(), 1e-9)


def regressor(inputs=3, loss="squared_error", **settings):
    return MLP(inputs, [Dense(8, "gelu"), Dense(1)], loss, **{"standardize": True} | settings)


def table(rows=200):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 3)) * [1e-6, 1e4, 0] + [0, 1.7e9, 0.1]
    return X, 5e8 * X[:, 0] + 1e4


def test_standardize_equals_scaling_by_hand():
    X, y = table()
    model, plain = regressor(dtype="float64"), regressor(dtype="float64", standardize=False)
    scaled = (X - X.mean(axis=0)) / [*X.std(axis=0)[:2], 1]
    assert_close(model.fit(X, y, 2)["loss"], plain.fit(scaled, (y - y.mean()) / y.std(), 2)["loss"], 1e-8)
    assert_close(model.predict(X), plain.predict(scaled) * y.std() + y.mean(), 1e-8)


def test_the_first_training_rows_decide_the_scaling():
    (X, y), model = table(), regressor()
    weights = np.arange(200) % 3
    model.fit(X, np.where(weights, y, 1e20), 1, sample_weight=weights, validation=(X + 1, y))
    model.fit(X * 1.0000001, y + 1, 1)
    state, repeated = model.state_dict(), X.repeat(weights, axis=0)
    np.testing.assert_allclose(state["input.mean"], repeated.mean(axis=0), 1e-6)
    np.testing.assert_allclose(state["input.spread"], [*repeated.std(axis=0)[:2], 1], 1e-6)
    np.testing.assert_allclose(state["target.spread"], y.repeat(weights).std(), 1e-6)


def test_sparse_rows_and_counts():
    X = np.random.default_rng(0).poisson(0.1, (3000, 60)).astype(float)
    models = [regressor(60, "poisson") for _ in range(2)]
    for model, rows in zip(models, (X, sparse.csr_array(X)), strict=True):
        model.fit(rows, X[:, 0], 1)
    assert_same(*(model.state_dict() for model in models))
    np.testing.assert_allclose(models[0].state_dict()["input.spread"], X.std(axis=0), 1e-6)
    np.testing.assert_array_equal(models[0].predict(sparse.csr_array(X)), models[0].predict(X))
    assert "target.mean" not in models[0].state_dict()


def test_a_column_that_float32_would_erase_is_refused():
    (X, y), model = table(), regressor()
    before = model.state_dict()
    with pytest.raises(ValueError, match=r"column 1 of X.*float64"):
        model.fit(X * [1, 1e-4, 1] + [0, 1e9, 0], y)
    assert_same(model.state_dict(), before)


def test_it_saves_and_resumes(tmp_path):
    (model, X, y), path = modern_network(MLP, "float32"), tmp_path / "model.safetensors"
    stopped, fresh = pickle.loads(pickle.dumps(model)), pickle.loads(pickle.dumps(model))
    model.fit(X, y, 4, 8)
    stopped.fit(X, y, 4, 8, checkpoint=path, callback=lambda _, history: len(history["loss"]) == 2)
    fresh.fit(X, y, 4, 8, checkpoint=path, resume=True)
    assert_same(fresh.state_dict(), model.state_dict())
    np.testing.assert_array_equal(fastmlp.load(path).predict(X), model.predict(X))
    assert fastmlp.load(path).embeddings == model.embeddings
    assert "Dense 11 -> 11, LayerNorm, gelu, skip 1" in repr(model)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dense(2, batch_norm=True, layer_norm=True), "not both"),
        (lambda: Dense(2, "relu", negative_slope=0.2), "does not apply"),
        (lambda: MLP(3, [Dense(3, skip=2)]), "past the first layer"),
        (lambda: MLP(3, [Dense(4), Dense(4, skip=2)]), "4 units, and skip=2 adds 3"),
        (lambda: regressor(rescale=(2, 0)), "rescale"),
        (lambda: regressor(embeddings=Periodic(0, 2)), "must be a list"),
        (lambda: regressor(embeddings=[Periodic(3, 2)]), "at most 2"),
        (lambda: regressor(embeddings=[Periodic(0, 2), Categorical(0, 5, 2)]), "two embeddings"),
        (lambda: regressor(embeddings=[PiecewiseLinear(0, [1e9, 1e9 + 1], 2)]), "the same in float32"),
        (lambda: PiecewiseLinear(0, [1, 1], 2), "each above"),
        (lambda: PiecewiseLinear(0, 10, 2), "list of numbers"),
        (lambda: Categorical(0, 0, 2), "levels"),
        (lambda: regressor().load_state_dict(regressor().state_dict() | {"target.spread": [0]}), "spread"),
    ],
)
def test_bad_settings_name_their_cause(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
