"""A model as a `torch.nn.Sequential`."""

from typing import Any

from ..optional import require
from ..spec.network import to_json
from .sources import network_of

MODULES = {"relu": "ReLU", "sigmoid": "Sigmoid", "tanh": "Tanh", "leaky_relu": "LeakyReLU", "silu": "SiLU"}
NORM_NAMES = {"gamma": "weight", "beta": "bias", "running_mean": "running_mean", "running_var": "running_var"}


def to_torch(model: Any) -> Any:
    """A `Sequential` in eval mode with a copy of the weights of a model or a fitted estimator.

    Like most PyTorch networks it ends before the softmax, so a classifier's outputs are logits.
    """
    torch, network = require("torch", "torch"), network_of(model)
    nn, dtype, modules = torch.nn, getattr(torch, network.dtype), []
    for layer in network.layers:
        state = {name: torch.from_numpy(array) for name, array in layer.state.items()}
        # skip_init leaves PyTorch's random stream where it was.
        linear = nn.utils.skip_init(nn.Linear, *state["weight"].shape, not layer.batch_norm, dtype=dtype)
        modules.append(linear)
        with torch.no_grad():
            linear.weight.copy_(state["weight"].T)
            if layer.batch_norm:
                modules.append(nn.BatchNorm1d(layer.units, dtype=dtype))
                for ours, theirs in NORM_NAMES.items():
                    getattr(modules[-1], theirs).copy_(state[ours])
            else:
                linear.bias.copy_(state["bias"])
        if layer.activation is not None:
            modules.append(getattr(nn, MODULES[layer.activation])())
        if layer.dropout:
            modules.append(nn.Dropout(layer.dropout))
    sequential = nn.Sequential(*modules).eval()
    # For from_torch, as plain data, so that a pickle of the network opens without fastmlp.
    sequential.fastmlp_origin = {"modules": len(modules), "loss": to_json(network.loss)}
    return sequential
