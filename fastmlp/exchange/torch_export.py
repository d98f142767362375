"""A model as a `torch.nn.Sequential`."""

import itertools
from typing import Any

from ..data.rows import State
from ..optional import require
from ..spec.layers import Dense
from ..spec.network import part_of, to_json
from .network import Network
from .sources import network_of

MODULES = {
    "relu": "ReLU",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "leaky_relu": "LeakyReLU",
    "silu": "SiLU",
    "gelu": "GELU",
}
_NORM_NAMES = {"gamma": "weight", "beta": "bias"}  # the running statistics keep theirs


def to_torch(model: Any) -> Any:
    """A `Sequential` on the CPU, in eval mode, with a copy of the weights of a model or a fitted estimator.

    Like most PyTorch networks it ends before the softmax, so a classifier's outputs are logits.
    """
    torch, network = require("torch", "torch"), network_of(model)
    spec = network.spec
    with torch.device("cpu"):
        sequential = torch.nn.Sequential(*_modules(torch, network)).eval()
    # For from_torch, as plain data, so that a pickle of the network opens without fastmlp.
    sequential.fastmlp_origin = {
        "modules": len(sequential),
        "loss": to_json(spec.loss),
        "embeddings": to_json(spec.embeddings),
    }
    return sequential


def _modules(torch: Any, network: Network) -> list[Any]:
    from .torch_modules import Encode, Residual, Scale

    traced = torch.fx.symbolic_trace  # gives a module that needs PyTorch alone
    spec, dtype = network.spec, getattr(torch, network.spec.dtype)
    layers = [_layer(torch, layer, part_of(network.state, i), dtype) for i, layer in enumerate(spec.layers)]
    skips = [layer.skip for layer in spec.layers]
    modules = [traced(Residual(layers, skips))] if any(skips) else list(itertools.chain(*layers))
    if spec.embeddings:
        modules.insert(0, traced(Encode(network, dtype)))
    elif network.scaling:
        modules.insert(0, traced(Scale(network.scaling, dtype)))
    if network.unscaling:
        modules.append(traced(Scale(network.unscaling, dtype)))
    return modules


def _layer(torch: Any, layer: Dense, state: State, dtype: Any) -> list[Any]:
    nn, tensors = torch.nn, {name: torch.from_numpy(array) for name, array in state.items()}
    # skip_init leaves PyTorch's random stream where it was.
    modules = [nn.utils.skip_init(nn.Linear, *state["weight"].shape, "bias" in state, dtype=dtype)]
    if layer.batch_norm or layer.layer_norm:
        modules.append((nn.BatchNorm1d if layer.batch_norm else nn.LayerNorm)(layer.units, dtype=dtype))
    with torch.no_grad():
        modules[0].weight.copy_(tensors.pop("weight").T)
        for name, tensor in tensors.items():
            owner = modules[0] if name == "bias" else modules[1]
            getattr(owner, _NORM_NAMES.get(name, name)).copy_(tensor)
    if layer.activation is not None:
        settings = (layer.negative_slope,) if layer.activation == "leaky_relu" else ()
        modules.append(getattr(nn, MODULES[layer.activation])(*settings))
    if layer.dropout:
        modules.append(nn.Dropout(layer.dropout))
    return modules
