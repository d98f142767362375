"""The oracle itself, against finite differences and PyTorch."""

import numpy as np
import pytest

from fastmlp import MLP, SGD, Adam, Dense, reference
from fastmlp.model import learner_of
from tests.support import ACTIVATIONS, LOSSES, OPTIMIZERS, assert_close, problem, targets, unsettle

CASES = [
    *((activation, LOSSES[0], OPTIMIZERS[0]) for activation in ACTIVATIONS),
    *(("tanh", loss, OPTIMIZERS[4]) for loss in LOSSES),
    *(("relu", LOSSES[0], optimizer) for optimizer in (*OPTIMIZERS, Adam())),
]
IDS = [f"{activation}-{loss.name}-{type(optimizer).__name__}" for activation, loss, optimizer in CASES]


def network(activation, loss, optimizer, cls=reference.MLP):
    layers = [Dense(7, activation, batch_norm=True), Dense(5, activation), Dense(3)]
    model, rng = (
        unsettle(cls(6, layers, loss, optimizer, "float64", rescale=(0.5, 0.25))),
        np.random.default_rng(0),
    )
    return model, problem(12)[0].astype(float), targets(rng, 12, model), rng.random(12)


def finite_differences(function, array):
    """The slope of `function()` in each element of `array`, which it reads."""
    slopes = np.empty(array.shape)
    for place, value in np.ndenumerate(array.copy()):
        array[place] = value + 1e-6
        above = function()
        array[place] = value - 1e-6
        slopes[place], array[place] = (above - function()) / 2e-6, value
    return slopes


@pytest.mark.parametrize("case", CASES[:15], ids=IDS[:15])
def test_gradients_equal_finite_differences(case):
    model, X, y, weights = network(*case)
    backend, data = learner_of(model).backend, learner_of(model).checked(X, y, weights)
    for batch_statistics, loss in [
        (False, lambda: model.evaluate(X, y, weights)["loss"]),
        (True, lambda: backend.gradients(data, True)[0]),
    ]:
        for name, gradient in model.gradients(X, y, weights, batch_statistics=batch_statistics).items():
            assert_close(gradient, finite_differences(loss, backend.state[name]), 1e-7, name)
    expected = finite_differences(lambda: model.evaluate(X, y)["loss"] * len(X), X)
    assert_close(model.input_gradients(X, y), expected, 1e-7)


@pytest.mark.parametrize("cls", [reference.MLP, MLP])
def test_the_gradient_of_one_output(cls):
    model, X, _, _ = network(*CASES[3], cls)
    expected = finite_differences(lambda: model.layer_output(X)[:, 1].sum(), X)
    assert_close(model.input_gradients(X, output=1), expected, 1e-7)


def test_the_gradient_under_dropout_equals_finite_differences():
    model = reference.MLP(6, [Dense(9, "tanh", dropout=0.4), Dense(3)], optimizer=SGD(1), dtype="float64")
    (X, y), start = problem(12), model.state_dict()

    def step():
        model.load_state_dict(start)
        learner_of(model).backend.reset_optimizer()  # the same mask every time
        return model.partial_fit(X, y, shuffle=False)["loss"][0]

    expected = finite_differences(step, start["0.weight"])
    step()
    assert_close(start["0.weight"] - model.state_dict()["0.weight"], expected, 1e-7)


def torch_losses(torch, loss, z, y):
    """Each row's loss."""
    F = torch.nn.functional
    if loss.name == "cross_entropy":
        return F.cross_entropy(z, y.long(), label_smoothing=loss.label_smoothing, reduction="none")
    y, each = y.double(), {"reduction": "none"}
    return {
        "binary_cross_entropy": F.binary_cross_entropy_with_logits(
            z, y + loss.label_smoothing * (0.5 - y), **each
        ),
        "squared_error": F.mse_loss(z, y, **each) / 2,
        "absolute_error": F.l1_loss(z, y, **each),
        "huber": F.huber_loss(z, y, delta=loss.delta, **each),
        "quantile": torch.maximum(loss.quantile * (y - z), (loss.quantile - 1) * (y - z)),
        "poisson": F.poisson_nll_loss(z, y, **each) - y + torch.xlogy(y, y),
    }[loss.name].sum(dim=1)


def torch_optimizer(torch, optimizer, tensors):
    groups = [
        {
            "params": [tensor],
            "weight_decay": optimizer.weight_decay * name.endswith("weight"),
            "lr": (name.endswith(("gamma", "beta")) and optimizer.norm_lr) or optimizer.lr,
        }
        for name, tensor in tensors.items()
        if tensor.requires_grad
    ]
    if isinstance(optimizer, Adam):
        return torch.optim.AdamW(groups, betas=optimizer.betas, eps=optimizer.eps)
    return torch.optim.SGD(groups, momentum=optimizer.momentum, nesterov=optimizer.nesterov)


@pytest.mark.parametrize("case", CASES, ids=IDS)
def test_ten_steps_equal_pytorch(case):
    torch = pytest.importorskip("torch")
    F, (activation, loss, optimizer), (model, X, y, weights) = torch.nn.functional, case, network(*case)
    t = {name: torch.tensor(a, requires_grad="running" not in name) for name, a in model.state_dict().items()}
    activate = getattr(F, activation) if activation else torch.clone

    def forward(training):
        z = (torch.tensor(X) * 0.5 + 0.25) @ t["0.weight"]
        z = F.batch_norm(z, t["0.running_mean"], t["0.running_var"], t["0.gamma"], t["0.beta"], training)
        return activate(activate(z) @ t["1.weight"] + t["1.bias"]) @ t["2.weight"] + t["2.bias"]

    stepper, curve = torch_optimizer(torch, optimizer, t), []
    for _ in range(10):
        stepper.zero_grad()
        value = torch_losses(torch, loss, forward(True), torch.tensor(y)) @ torch.tensor(
            weights / weights.sum()
        )
        value.backward()
        stepper.step()
        curve.append(value.item())
    assert_close([model.partial_fit(X, y, sample_weight=weights)["loss"][0] for _ in range(10)], curve, 1e-9)
    assert_close(model.state_dict(), {name: tensor.detach().numpy() for name, tensor in t.items()}, 1e-9)
    assert_close(model.layer_output(X), forward(False).detach().numpy(), 1e-9)
