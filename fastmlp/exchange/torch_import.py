"""A `torch.nn.Sequential` as a model that predicts what it does in eval mode."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..data.rows import Array, State
from ..model import MLP
from ..optional import require
from ..reference import EPS, LEAK
from ..spec.layers import Dense
from ..spec.losses import Loss
from ..spec.network import from_json, require_memory
from .network import Layer, affine_of
from .torch_export import MODULES

_ACTIVATIONS = {module: name for name, module in MODULES.items()}
_LINKS = ("Softmax", "LogSoftmax")
_SUPPORTED = ("Linear", "BatchNorm1d", *_ACTIVATIONS, "Dropout", "Flatten", "Identity", *_LINKS)


def from_torch(sequential: Any, loss: str | Loss | None = None, **options: Any) -> MLP:
    """An `MLP` with a copy of the weights. `options` are `MLP`'s, such as `optimizer` and `threads`.

    Without `loss`, a last Sigmoid means binary cross-entropy, one output squared error, and several
    outputs cross-entropy. A network from `to_torch` keeps its loss.
    """
    torch = require("torch", "torch")
    if not isinstance(sequential, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Sequential, not {type(sequential).__name__}")
    modules = list(_leaves(torch.nn, sequential, ""))
    linears = [module for _, module in modules if _kind(module) == "Linear"]
    if not linears:
        raise ValueError("the network has no Linear module")
    loss, modules = _settle_loss(sequential, loss, modules, linears[-1].out_features)
    builder = _Builder(linears[0].in_features)
    for place, module in modules:
        builder.add(place, module)
    builder.flush()
    layers = builder.layers
    model = MLP(
        linears[0].in_features,
        [Dense(one.units, one.activation, batch_norm=one.batch_norm, dropout=one.dropout) for one in layers],
        loss,
        **{"dtype": "float64" if linears[0].weight.dtype == torch.float64 else "float32", **options},
    )
    model.load_state_dict(
        {f"{i}.{name}": array for i, layer in enumerate(layers) for name, array in layer.state.items()}
    )
    return model


def _kind(module: Any) -> str:
    return type(module).__name__


def _refuse(place: str, module: Any, reason: str) -> ValueError:
    return ValueError(f"cannot convert {_kind(module)}{place and f' at {place}'}: {reason}")


def _leaves(nn: Any, module: Any, place: str) -> Iterator[tuple[str, Any]]:
    """The modules that do something to rows of numbers, in order, each with its index such as [1][0]."""
    if module._forward_hooks or module._forward_pre_hooks:
        raise _refuse(place, module, "it has forward hooks (pruning and weight_norm add them): remove them")
    if type(module).forward is nn.Sequential.forward:
        for index, child in enumerate(module):
            yield from _leaves(nn, child, f"{place}[{index}]")
    elif _kind(module) not in _SUPPORTED or type(module) is not getattr(nn, _kind(module)):
        raise _refuse(place, module, f"fastmlp takes a Sequential of {', '.join(_SUPPORTED)}")
    elif _kind(module) == "Flatten" and (module.start_dim, module.end_dim) != (1, -1):
        raise _refuse(place, module, "only start_dim=1 with end_dim=-1 keeps one row a sample")
    elif _kind(module) not in ("Flatten", "Identity"):
        yield place, module


def _settle_loss(
    sequential: Any, loss: str | Loss | None, modules: list[tuple[str, Any]], outputs: int
) -> tuple[str | Loss, list[tuple[str, Any]]]:
    """The loss, and the modules without a last one that the loss itself applies."""
    (place, last), name = modules[-1], loss.name if isinstance(loss, Loss) else loss
    if _kind(last) in _LINKS:
        if last.dim not in (None, 1, -1) or name not in (None, "cross_entropy"):
            raise _refuse(place, last, 'it needs dim=1 and the loss "cross_entropy"')
        return loss or "cross_entropy", modules[:-1]
    origin = getattr(sequential, "fastmlp_origin", {})
    if loss is None and origin.get("modules") == len(modules):
        return from_json(origin["loss"]), modules
    if _kind(last) == "Sigmoid" and name in (None, "binary_cross_entropy"):
        return loss or "binary_cross_entropy", modules[:-1]
    return loss or ("squared_error" if outputs == 1 else "cross_entropy"), modules


def _array(tensor: Any, default: float, size: int) -> Array:
    return np.full(size, default) if tensor is None else np.array(tensor.detach().cpu().double().numpy())


class _Builder:
    """Gathers modules into layers of matmul -> BatchNorm -> activation -> dropout."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.layers: list[Layer] = []
        self.waiting: State | None = None  # a BatchNorm that follows no Linear, and so joins the next one

    def add(self, place: str, module: Any) -> None:
        kind = _kind(module)
        width = getattr(module, "in_features", getattr(module, "num_features", self.width))
        if width != self.width:
            raise _refuse(place, module, f"it takes {width} features where there are {self.width}")
        if kind == "Linear":
            self._linear(module)
        elif kind == "BatchNorm1d":
            if module.running_mean is None:
                raise _refuse(place, module, "with track_running_stats=False a row depends on its batch")
            self._batch_norm(module)
        elif kind == "Dropout":
            self._dropout(place, module)
        elif kind in _LINKS:
            raise _refuse(place, module, "it can only be the last module")
        elif kind == "LeakyReLU" and module.negative_slope not in (0, LEAK):
            raise _refuse(place, module, f"negative_slope is {module.negative_slope}, and must be {LEAK}")
        else:
            self.flush()
            if not self._open():
                self._pass_through({"bias": np.zeros(self.width)})
            flat = getattr(module, "negative_slope", None) == 0
            self.layers[-1].activation = "relu" if flat else _ACTIVATIONS[kind]

    def flush(self) -> None:
        """Give a waiting BatchNorm a layer of its own."""
        if self.waiting is not None:
            self._pass_through(self.waiting)
            self.waiting = None

    def _open(self) -> bool:
        return bool(self.layers) and self.layers[-1].activation is None

    def _pass_through(self, vectors: State) -> None:
        require_memory(8 * self.width**2, f"an identity layer of {self.width:,} units")
        self.layers.append(Layer({"weight": np.eye(self.width), **vectors}))

    def _linear(self, module: Any) -> None:
        self.width = module.out_features
        layer = Layer({"weight": _array(module.weight, 0, 0).T, "bias": _array(module.bias, 0.0, self.width)})
        if self.waiting is not None:
            layer.absorb(*affine_of(self.waiting))
            self.waiting = None
        self.layers.append(layer)

    def _batch_norm(self, module: Any) -> None:
        mean, variance = (_array(tensor, 0, 0) for tensor in (module.running_mean, module.running_var))
        gamma = _array(module.weight, 1.0, self.width) * np.sqrt((variance + EPS) / (variance + module.eps))
        beta = _array(module.bias, 0.0, self.width)
        norm = {"gamma": gamma, "beta": beta, "running_mean": mean, "running_var": variance}
        self.flush()
        if self._open() and not self.layers[-1].batch_norm:
            state = self.layers[-1].state
            state |= norm | {"running_mean": mean - state.pop("bias")}
        else:
            self.waiting = norm

    def _dropout(self, place: str, module: Any) -> None:
        if module.p == 1:
            raise _refuse(place, module, "p must be below 1")
        if self.layers:
            before = self.layers[-1].dropout
            self.layers[-1].dropout = before + module.p - before * module.p
        elif module.p:
            warnings.warn(
                f"the Dropout on the inputs, at {place}, is left out: predictions are the same, "
                "but further training will not drop inputs",
                stacklevel=4,
            )
