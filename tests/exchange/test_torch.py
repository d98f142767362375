import pickle
import warnings

import numpy as np
import pytest

import fastmlp
from fastmlp import Loss
from fastmlp.kernels.layout import ACTIVATIONS
from tests.support import assert_close

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional


def run(network, X):
    with torch.no_grad():
        return network(torch.from_numpy(X)).numpy()


def trained(*modules):
    """A float64 Sequential in eval mode, with every parameter and statistic random."""
    torch.manual_seed(0)
    network = nn.Sequential(*modules).double().eval()
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(*((1e-4, 2) if "running_var" in name else (-1, 1)))
    return network


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_there_and_back(make_model, rows, activation, dtype, tolerance):
    model, X = make_model(activation, dtype=dtype, last=activation), rows.astype(dtype)
    network = fastmlp.to_torch(model)
    np.testing.assert_allclose(run(network, X), model.layer_output(X), tolerance, tolerance, strict=True)
    back = fastmlp.from_torch(network)
    assert (back.layers, back.loss, back.dtype) == (model.layers, model.loss, dtype)
    np.testing.assert_allclose(back.predict_proba(X), model.predict_proba(X), 0, tolerance)


def test_a_round_trip_keeps_the_loss(make_model):
    loss = Loss("quantile", quantile=(0.1, 0.5, 0.9))
    assert fastmlp.from_torch(fastmlp.to_torch(make_model(loss=loss, last="sigmoid"))).loss == loss


def test_export_leaves_the_model_and_the_random_stream(make_model, rows):
    model, stream = make_model(dtype="float64"), torch.get_rng_state()
    before = model.predict_proba(rows)
    for parameter in fastmlp.to_torch(model).parameters():
        parameter.data.zero_()
    assert torch.equal(stream, torch.get_rng_state())
    np.testing.assert_array_equal(model.predict_proba(rows), before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_two_class_estimator_has_two_logits(rows):
    fitted = fastmlp.MLPClassifier((5,), max_iter=3, random_state=0).fit(rows, rows[:, 0] > 0)
    network = fastmlp.to_torch(fitted).append(nn.Softmax(1))
    np.testing.assert_allclose(run(network, rows), fitted.predict_proba(rows), atol=1e-12)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x)


class Ordinary(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.blocks = nn.Linear(6, 5), nn.ModuleList(nn.Linear(5, 5) for _ in range(2))
        self.register_buffer("mean", torch.zeros(6))
        self.register_buffer("std", torch.ones(1, 6))

    def forward(self, x, noise=1.0):
        x = (x.view(x.size(0), -1) / 2 - self.mean) / (self.std + 2)
        x = F.leaky_relu(self.first(torch.flatten(x, 1)), 0.3, inplace=True)
        for block in self.blocks:
            x = 0.5 * F.dropout(F.gelu(block(x)), 0.1, self.training) + x
        return (x + noise if self.training else x).reshape(-1, 5).tanh() * self.std[0, 0] + 3


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear = function, nn.Linear(4, 4)

    def forward(self, x):
        return self.function(self.linear, x)


Linear, Norm, relu = nn.Linear, nn.BatchNorm1d, nn.ReLU()
NETWORKS = {
    "bias before norm": [Linear(6, 5), Norm(5), relu, nn.Dropout(0.3), Linear(5, 3)],
    "no bias": [Linear(6, 5, bias=False), Norm(5), relu, Linear(5, 3, bias=False)],
    "other eps": [Linear(6, 5), Norm(5, eps=0.1), nn.SiLU(), Linear(5, 3), Norm(3, eps=1e-9)],
    "not affine": [Linear(6, 5), Norm(5, affine=False), nn.LeakyReLU(), Linear(5, 3)],
    "norm after activation": [Linear(6, 5), relu, Norm(5), nn.Dropout(), Linear(5, 3), Norm(3)],
    "norm first and last": [Norm(6), Linear(6, 3), nn.Tanh(), Norm(3)],
    "norm before activation": [Norm(6), relu, Linear(6, 3), Norm(3), Norm(3), Norm(3), nn.Tanh()],
    "activations in a row": [nn.Tanh(), Linear(6, 3), nn.LeakyReLU(0), nn.Sigmoid(), nn.Tanh()],
    "nested": [nn.Flatten(), nn.Sequential(Linear(6, 5), nn.Sequential(relu)), Linear(5, 3), relu],
    "layer norm": [nn.LayerNorm(6), Linear(6, 5), nn.LayerNorm(5, 0.1, bias=False), nn.GELU(), Linear(5, 3)],
    "any slope": [Linear(6, 5), nn.LeakyReLU(0.2), Linear(5, 3), nn.LeakyReLU(-1.5)],
    "skips": [Residual(Linear(6, 6), relu), Residual(Linear(6, 4), Norm(4), nn.GELU(), Linear(4, 6)), relu],
    "norm before": [Linear(6, 4), Residual(nn.LayerNorm(4), Linear(4, 9), nn.GELU(), Linear(9, 4))],
    "norm after": [Linear(6, 4), Residual(Linear(4, 4), nn.Dropout()), nn.LayerNorm(4), Linear(4, 2)],
    "nested skips": [Residual(Residual(Norm(6), Linear(6, 6)), Residual(nn.Tanh(), Norm(6)))],
    "subclass": [type("Initialised", (Linear,), {})(6, 3)],
    "own forward": [Ordinary()],
    "dropouts": [Linear(6, 5), nn.Dropout(), Norm(5), nn.Identity(), nn.Dropout(), Linear(5, 3)],
}


@pytest.mark.parametrize("modules", NETWORKS.values(), ids=NETWORKS)
def test_import_predicts_the_same(rows, modules):
    network = trained(*modules)
    expected = run(network, rows)
    model = fastmlp.from_torch(network.train(), loss="squared_error")
    np.testing.assert_allclose(model.predict(rows), expected, 1e-10, 1e-10)
    assert network.training


@pytest.mark.parametrize(
    ("last", "outputs", "loss", "link"),
    [
        (nn.Softmax(1), 3, "cross_entropy", lambda z: z),
        (nn.LogSoftmax(-1), 3, "cross_entropy", np.exp),
        (nn.Sigmoid(), 1, "binary_cross_entropy", lambda z: z),
        (nn.Identity(), 1, "squared_error", np.ravel),
    ],
)
def test_the_end_of_the_network_chooses_the_loss(rows, last, outputs, loss, link):
    network = trained(Linear(6, outputs), last)
    model = fastmlp.from_torch(network)
    assert model.loss.name == loss
    result = model.predict_proba(rows) if model.loss.classifies else model.predict(rows)
    np.testing.assert_allclose(result, link(run(network, rows)), atol=1e-12)


class Shops(nn.Module):
    def __init__(self, rest=slice(2, 5)):
        super().__init__()
        self.day, self.shop, self.linear = nn.Embedding(7, 2), nn.Embedding(4, 3), Linear(9, 2)
        self.rest = rest

    def forward(self, x):
        pieces = [x[:, self.rest], self.shop(x[:, -1].long()), x[:, [0]], self.day(x[..., 1].int())]
        return self.linear(torch.cat(pieces, dim=1))


def test_tables_of_columns(rows):
    rows[:, 1], rows[:, 5] = np.arange(37) % 7, np.arange(37) % 4
    network = trained(Shops(), nn.Tanh())
    model = fastmlp.from_torch(network, "squared_error")
    assert model.embeddings == (fastmlp.Categorical(5, 4, 3), fastmlp.Categorical(1, 7, 2))
    assert_close(model.predict(rows), run(network, rows), 1e-12)
    for refused in Shops(slice(1, 4)), nn.Sequential(nn.Embedding(4, 3), Linear(3, 2)):
        with pytest.raises(ValueError, match="each column of one input once"):
            fastmlp.from_torch(refused, "squared_error")


def test_options_reach_the_model(rows):
    network = trained(Norm(6), Linear(6, 1))
    model = fastmlp.from_torch(network, rescale=(0.5, 1))
    assert_close(model.predict(rows), run(network, rows / 2 + 1)[:, 0], 1e-12)
    with pytest.raises(TypeError, match="no standardize="):
        fastmlp.from_torch(network, standardize=True)


def test_several_outputs_need_a_loss():
    with pytest.raises(TypeError, match="loss="):
        fastmlp.from_torch(nn.Sequential(Linear(6, 3)))


def test_an_imported_scaler_centres_first(rows):
    network, offset = trained(Norm(6), Linear(6, 3)), 2.0**22
    network[0].running_mean += offset
    X = (rows + offset).astype(np.float32)
    model = fastmlp.from_torch(network.float(), "squared_error")
    np.testing.assert_allclose(model.predict(X), run(network.double(), X.astype(float)), atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
def test_modern_layers_there_and_back(modern, dtype, tolerance):
    model, X = modern(dtype)
    network = pickle.loads(saved := pickle.dumps(fastmlp.to_torch(model)))
    assert b"fastmlp." not in saved
    assert_close(run(network, X), model.predict(X), tolerance)
    with warnings.catch_warnings(action="ignore"):
        assert_close(run(torch.jit.script(network), X), model.predict(X), tolerance)
    back = fastmlp.from_torch(network)
    assert back.layers == model.layers
    assert_close(back.state_dict(), model.state_dict(), tolerance)


def test_export_is_on_the_cpu_whatever_the_default(modern, make_model):
    with torch.device("meta"):
        networks = fastmlp.to_torch(modern("float32")[0]), fastmlp.to_torch(make_model())
    assert {tensor.device.type for one in networks for tensor in one.state_dict().values()} == {"cpu"}


def test_a_large_shift_is_not_folded(shifted):
    model, X = shifted
    network = fastmlp.to_torch(model)
    assert_close(run(network, X), model.predict(X), 1e-5)
    assert_close(fastmlp.from_torch(network).predict(X), model.predict(X), 1e-5)


def test_dropout_on_the_inputs_warns():
    with pytest.warns(UserWarning, match="Dropout on the inputs"):
        fastmlp.from_torch(nn.Sequential(nn.Dropout(), Linear(6, 3)), "squared_error")


def hooked():
    module = nn.ReLU()
    module.register_forward_hook(lambda *arguments: 2 * arguments[-1])
    return module


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.GELU("tanh"), r"GELU at \[1\].*exact"),
        (nn.Sequential(nn.ELU()), r"ELU at \[1\]\[0\]"),
        (nn.LayerNorm((1, 4)), "LayerNorm.*one dimension"),
        (Residual(nn.ReLU(inplace=True), Linear(4, 4)), "inplace"),
        (Calls(lambda linear, x: linear(x) * x), r"mul\(\) at \[1\]"),
        (Calls(lambda linear, x: 1 - linear(x)), r"sub\(\)"),
        (Calls(lambda linear, x: linear(x) + linear(x)), r"Linear at \[1\].linear.*one chain"),
        (Calls(lambda linear, x: linear(x).sin()), r"sin\(\)"),
        (Calls(lambda linear, x: x if x.sum() > 0 else linear(x)), "cannot trace"),
        (Calls(lambda linear, x: linear(x).view(-1, 2)), "2 features where there are 4"),
        (Norm(4, track_running_stats=False), "BatchNorm1d.*track_running_stats"),
        (nn.Softmax(1), "Softmax.*last"),
        (nn.Flatten(0), "Flatten"),
        (nn.Dropout(1), "Dropout"),
        (Norm(5), "5 features where there are 4"),
        (hooked(), "hooks"),
    ],
)
def test_what_cannot_be_converted_is_named(module, message):
    with pytest.raises(ValueError, match=message):
        fastmlp.from_torch(nn.Sequential(Linear(6, 4), module, Linear(4, 2)), "squared_error")
