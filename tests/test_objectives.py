"""Your own objective: loss functions, `step`, soft targets, masks, clipping, Jacobians and blending."""

import copy
import math
import pickle

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.special import softmax

import fastmlp
from fastmlp import MLP, SGD, Adam, Dense, DivergenceError, Loss, reference
from tests.support import assert_close, assert_same, everything, small, twins

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(600, 6)), RNG.normal(size=(600, 19))
PLAIN = [Dense(20, "tanh"), Dense(19)]
NOISY = [
    Dense(20, "silu", batch_norm=True, dropout=0.2),
    Dense(20, "gelu", layer_norm=True, skip=1),
    Dense(19),
]
MASK = RNG.random(Y.shape) * (RNG.random(Y.shape) < 0.7) * (np.arange(600) != 3)[:, None]


def log_cosh(z, y, grad):
    total = 0.0
    for i in range(len(z)):
        total += y[-1] * math.log(math.cosh(z[i] - y[i]))
        grad[i] = y[-1] * math.tanh(z[i] - y[i])
    return total


OBJECTIVES = {
    "function": (log_cosh, np.c_[Y, MASK[:, 0]], MASK[:, 1]),
    "soft": (Loss("cross_entropy", label_smoothing=0.1), softmax(2 * Y, axis=1), MASK[:, 0]),
    "masked": ("huber", np.where(MASK > 0, Y, np.nan), MASK),
    "masked labels": ("binary_cross_entropy", Y > 0, MASK),
}


@pytest.mark.parametrize(("layers", "batch_size"), [(NOISY, 33), (PLAIN, 300), (PLAIN, 1)])
@pytest.mark.parametrize("clip_norm", [None, 0.8])
@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_kernels_train_as_the_reference_does(name, clip_norm, layers, batch_size):
    (loss, y, weights), rows, results = OBJECTIVES[name], 40 if batch_size == 1 else 600, []
    for model in twins(6, layers, loss=loss, optimizer=Adam(0.01, clip_norm=clip_norm), standardize=True):
        history = model.fit(X[:rows], y[:rows], 1, batch_size, sample_weight=weights[:rows], validation=0.1)
        lone = model.partial_fit(X[:9], y[:9], sample_weight=weights[:9])
        results.append(everything(model) | history | model.evaluate(X, y, weights) | {"lone": lone["loss"]})
        results[-1] |= {"slopes": model.input_gradients(X[:5], np.nan_to_num(y[:5]))}
    assert_close(*results, 1e-9)


@pytest.mark.parametrize("name", OBJECTIVES)
def test_a_clipped_step_is_pytorchs(name):
    torch = pytest.importorskip("torch")
    (loss, y, weights), F = OBJECTIVES[name], torch.nn.functional
    model = MLP(6, PLAIN, loss, SGD(0.1, weight_decay=0.1, clip_norm=0.05), "float64")
    state = {name: torch.tensor(array, requires_grad=True) for name, array in model.state_dict().items()}
    z = (
        torch.tanh(torch.tensor(X) @ state["0.weight"] + state["0.bias"]) @ state["1.weight"]
        + state["1.bias"]
    )
    t, w = torch.tensor(np.nan_to_num(y), dtype=z.dtype), torch.tensor(weights).reshape(600, -1)
    terms = {
        "function": lambda: t[:, -1:] * (z - t[:, :-1]).cosh().log(),
        "soft": lambda: F.cross_entropy(z, t, reduction="none", label_smoothing=0.1)[:, None],
        "masked": lambda: F.huber_loss(z, t, reduction="none"),
        "masked labels": lambda: F.binary_cross_entropy_with_logits(z, t, reduction="none"),
    }[name]()
    (value := (terms * w).sum() / w.mean(axis=1).sum()).backward()
    assert torch.nn.utils.clip_grad_norm_(state.values(), 0.05) > 0.05
    assert_close(model.fit(X, y, 1, 600, sample_weight=weights)["loss"], [value.item()], 1e-9)
    expected = {name: p - 0.1 * (p.grad + 0.1 * p * ("weight" in name)) for name, p in state.items()}
    assert_close(model.state_dict(), {name: p.detach().numpy() for name, p in expected.items()}, 1e-9)


@pytest.mark.parametrize("batch_size", [48, 600])
def test_threads_change_no_bit(batch_size):
    def trained(threads):
        layers = [Dense(256, "relu"), Dense(256, "relu"), Dense(19)]
        model = MLP(6, layers, log_cosh, Adam(clip_norm=0.1), "float64", threads=threads)
        model.fit(X, OBJECTIVES["function"][1], 2, batch_size)
        for _ in range(5):
            model.step(X[:batch_size], lambda z: z / 7)
        return everything(model)

    assert_same(trained(2), trained(1))


def test_clipping_sparse_rows():
    rows = sparse.csr_array(X * (X > 1))
    models = twins(6, PLAIN, loss="huber", optimizer=SGD(0.1, 0.9, clip_norm=0.1))
    for model in models:
        model.fit(rows, Y, 1)
    assert_close(*map(everything, models), 1e-9)


def wrong_far_away(z, y, grad):
    error = z[0] - y[0]
    grad[0] = error
    return error**2 / 2 if abs(error) < 2 else 2 * abs(error) - 2


def reads_too_far(z, y, grad):
    return z[0] * y[5]


def uses_an_object(z, y, grad):
    return float(str(object()).count("?"))


def goes_unchecked(z, y, grad):
    return z.flat[int(y[0])]


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (wrong_far_away, r"gradient is wrong.*grad\[0\]"),
        (reads_too_far, "IndexError"),
        (uses_an_object, "cannot compile the loss uses_an_object"),
        (goes_unchecked, r"\.flat cannot be checked"),
        (print, "not a plain function"),
    ],
)
def test_a_bad_function_is_refused(function, message):
    model = MLP(6, [Dense(1)], function, dtype="float64")
    before = everything(model)
    with pytest.raises((TypeError, ValueError), match=message):
        model.fit(X, Y[:, 0])
    assert_same(everything(model), before)


@numba.njit
def unchecked_pick(values, index):
    return values[int(index)]


def picks_an_output(z, y, grad):
    value = unchecked_pick(z, y[0])
    grad[int(y[0])] = np.sign(value)
    return abs(value)


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
def test_an_index_that_goes_out_of_range_later_is_an_error(cls):
    function = picks_an_output if cls is MLP else lambda z, y, grad: 0 * z[int(y[0])]
    model, y = cls(6, PLAIN, function, dtype="float64"), np.where(np.arange(600) == 500, 1e12, 2)
    before = model.state_dict()
    for call in model.fit, model.evaluate, lambda X, y: model.partial_fit(X[499:502], y[499:502]):
        with pytest.raises(ValueError, match=r"failed on a row with the targets \[1.e\+12\]"):
            call(X, y)
    assert_same(model.state_dict(), before)
    assert np.isfinite(model.fit(X[:500], y[:500], 1, class_weight="balanced")["loss"]).all()


def square(z, y, grad):
    grad[0] = 2 * z[0]
    return np.square(z[0])


def test_a_function_may_share_its_name_with_an_attribute():
    model = MLP(6, [Dense(1)], square, dtype="float64")
    assert model.evaluate(X, Y)["loss"] == pytest.approx(np.square(model.predict(X)).mean())


def test_a_function_sees_the_present_value_of_what_it_uses():
    def scaled(z, y, grad):
        grad[0] = factor * z[0]
        return factor * z[0] ** 2 / 2

    model, losses = MLP(6, [Dense(1)], scaled, dtype="float64"), []
    for factor in 1.0, 3.0:  # noqa: B007
        losses.append(model.evaluate(X, Y)["loss"])
    assert losses[1] == pytest.approx(3 * losses[0])


def test_a_saved_model_predicts_without_its_function_and_asks_for_it(tmp_path):
    model, y = MLP(6, PLAIN, log_cosh, dtype="float64"), OBJECTIVES["function"][1]
    model.save(tmp_path / "model")
    twin = copy.deepcopy(model)
    twin.fit(X, y, 1)
    for loaded in fastmlp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(loaded.predict(X), model.predict(X))
        with pytest.raises(ValueError, match=r"model\.loss = function"):
            loaded.fit(X, y)
        loaded.loss = log_cosh
        loaded.fit(X, y, 1)
        assert_same(everything(loaded), everything(twin))


def test_another_loss_takes_effect():
    model, expected = (MLP(6, PLAIN, Loss("huber", delta=delta), dtype="float64") for delta in (1, 0.1))
    model.evaluate(X, Y)
    model.loss = expected.loss
    assert model.evaluate(X, Y) == expected.evaluate(X, Y)


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
@pytest.mark.parametrize(
    "rows", [X[:1], X, sparse.csr_array(X[:40] * (X[:40] > 1))], ids=["one", "all", "csr"]
)
@pytest.mark.parametrize("standardize", [False, True])
def test_step_equals_the_built_in_loss(cls, rows, standardize):
    stepped, fitted = (
        cls(6, NOISY, "squared_error", Adam(0.01), "float64", standardize=standardize) for _ in "ab"
    )
    y = 5 * Y[: rows.shape[0]]
    for model in stepped, fitted:
        model.partial_fit(X[:50], 5 * Y[:50])
    variance = stepped.state_dict().get("target.spread", 1) ** 2
    for _ in range(3):
        outputs = stepped.step(rows, lambda z: np.subtract(z, y, out=z) / variance / len(y))
        loss = fitted.partial_fit(rows, y, 600)["loss"]
        assert_close([((outputs - y) ** 2 / variance).sum() / 2 / len(y)], loss, 1e-9)
    assert_close(stepped.state_dict(), fitted.state_dict(), 1e-9)


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
@pytest.mark.parametrize("clip_norm", [None, 1])
def test_a_step_that_fails_changes_nothing(cls, clip_norm):
    model, twin = (small(cls, dtype="float64", optimizer=Adam(clip_norm=clip_norm)) for _ in range(2))
    for gradient, error in [
        (lambda z: 1 / 0, ZeroDivisionError),
        (lambda z: z[:, 0], ValueError),
        (lambda z: z * np.nan, ValueError),
        (lambda z: model.step(X, np.sign), RuntimeError),
        (lambda z: model.load_state_dict(twin.state_dict()), RuntimeError),
    ]:
        for each in model, twin:
            each.step(X[:20], lambda z, each=each: z - each.predict_proba(X[:20]))
        with pytest.raises(error):
            model.step(X[:20], gradient)
        assert_same(everything(model), everything(twin))
    with pytest.raises(DivergenceError):
        model.step(X[:20], lambda z: np.full_like(z, 1e308))
    assert_same(model.state_dict(), twin.state_dict())


def test_the_gradient_function_keeps_its_denormals():
    seen = []
    small(dtype="float64").step(X[:4], lambda z: seen.append(np.float64(1e-300) * 1e-10) or z)
    assert seen[0] > 0


@pytest.mark.parametrize(
    ("loss", "y", "weights", "message"),
    [
        ("cross_entropy", abs(Y) / 99, None, "probabilities that sum to 1"),
        ("cross_entropy", Y, None, "probability from 0 to 1"),
        ("cross_entropy", Y.argmax(axis=1), MASK, "not a sum over outputs"),
        ("huber", Y, -MASK, "at least 0"),
        ("huber", Y * np.nan, MASK, "NaN"),
    ],
)
def test_bad_targets_and_masks(loss, y, weights, message):
    with pytest.raises(ValueError, match=message):
        MLP(6, PLAIN, loss).fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("settings", [{"rescale": (0.5, 1)}, {"standardize": True}])
def test_the_jacobian_is_that_of_finite_differences(settings):
    model = MLP(6, NOISY, "squared_error", dtype="float64", **settings)
    model.fit(X, 9 * Y, 1)
    slopes = [model.predict(X[:7] + step) - model.predict(X[:7] - step) for step in 1e-6 * np.eye(6)]
    assert_close(model.jacobian(X[:7]), np.stack(slopes, axis=2) / 2e-6, 1e-7)


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
def test_blending(cls):
    own, other = (small(cls, dtype="float64", seed=seed) for seed in (0, 1))
    other.fit(sparse.csr_array(X * (X > 1)), np.arange(600) % 3, 1)  # which rearranges its weights
    own.predict(X)
    before, theirs = own.state_dict(), other.state_dict()
    own.blend(other, 0.25)
    assert_close(
        own.state_dict(), {name: 0.75 * before[name] + 0.25 * theirs[name] for name in before}, 1e-15
    )
    own.blend(other)
    assert_same(own.state_dict(), theirs)
    assert_close(own.predict_proba(X), other.predict_proba(X), 1e-15)
    with pytest.raises(ValueError, match="same inputs, layers"):
        own.blend(cls(6, [Dense(20, "tanh", batch_norm=True), Dense(3)], dtype="float64"))
