"""A PyTorch module's `forward`, traced with `torch.fx`, as a chain of links. This file imports PyTorch."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import fx, nn

from ..data.rows import Array
from .network import Step
from .torch_export import MODULES
from .torch_tables import ADVICE, is_table, pieces_of

LAST_MODULES = ("Softmax", "LogSoftmax")
_IDLE = ("Flatten", "Identity")
_SUPPORTED = ("Linear", "BatchNorm1d", "LayerNorm", *MODULES.values(), "Dropout", *LAST_MODULES, *_IDLE)
_ARITHMETIC = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "truediv", "div": "truediv"}
# Functions and methods, as the modules that do the same.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(nn, module) for name, module in MODULES.items()},
    **dict.fromkeys(("contiguous", "float", "double", "clone"), nn.Identity),
    "dropout": lambda p=0.5, training=True, inplace=False: nn.Dropout(p, inplace),
    "softmax": lambda dim=None, *rest, **more: nn.Softmax(dim),
    "log_softmax": lambda dim=None, *rest, **more: nn.LogSoftmax(dim),
    "flatten": lambda start_dim=0, end_dim=-1: nn.Flatten(start_dim, end_dim),
}


class Link(NamedTuple):
    """One operation on the running value.

    Kind              Content
    a module's class  the module
    "columns"         the pieces that a first `cat` joins
    "arithmetic"      a `Step`
    "reshape"         the width that the value must have
    "fork"            a key for the value, which is used again later
    "skip"            the key of a value that is added
    """

    kind: str
    content: Any
    label: str  # for messages, such as "Linear at [1][0]"

    def refusal(self, reason: str) -> ValueError:
        return _refusal(self.label, reason)


def _refusal(label: str, reason: str) -> ValueError:
    return ValueError(f"cannot convert {label}: {reason}")


def as_array(tensor: Any) -> Array:
    return np.array(torch.as_tensor(tensor, dtype=torch.float64, device="cpu").detach().numpy())


def _label(name: str, path: str) -> str:
    place = "".join(f"[{part}]" if part.isdigit() else f".{part}" for part in path.split(".")[1:])
    return f"{name} at {place.removeprefix('.')}" if place else name


def _kind(module: Any) -> str | None:
    """The supported class whose `forward` a module has. A subclass may differ in all else."""
    if nn.utils.parametrize.is_parametrized(module):
        return None
    for name in _SUPPORTED:
        if isinstance(module, cls := getattr(nn, name)) and type(module).forward is cls.forward:
            return name
    return None


def _trace(root: Any) -> Any:
    """The graph of eval mode."""
    for path, module in root.named_modules():
        if module._forward_hooks or module._forward_pre_hooks:
            reason = "it has forward hooks (pruning and weight_norm add them): remove them"
            raise _refusal(_label(type(module).__name__, path), reason)
    modes = {module: module.training for module in root.modules()}
    try:
        tracer = fx.Tracer()
        standard = tracer.is_leaf_module
        tracer.is_leaf_module = lambda module, path: _kind(module) is not None or standard(module, path)
        return tracer.trace(root.eval())
    except Exception as error:  # whatever the user's forward raises
        raise _refusal(type(root[0]).__name__, f"torch.fx cannot trace its forward: {error}") from error
    finally:
        for module, training in modes.items():
            module.training = training


def _name(node: Any) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _is_size(node: Any) -> bool:
    """Whether a node is a tensor's shape or a part of it."""
    if not isinstance(node, fx.Node) or node.op not in ("call_function", "call_method"):
        return False
    if node.target is operator.getitem:
        return _is_size(node.args[0])
    return node.target == "size" or (node.target is getattr and node.args[1] == "shape")


def chain_of(network: Any) -> list[Link]:
    """What `network` does to rows of numbers, in order."""
    root = nn.Sequential(network)  # tracing stores constants on its root
    current, *nodes = (node for node in _trace(root).nodes if node.op != "get_attr" and not _is_size(node))
    chain: list[Link] = []
    if tables := [node for node in nodes if is_table(root, node)]:
        label = _label("Embedding", tables[0].target)
        joined = next((node for node in nodes if _name(node) in ("cat", "concat")), None)
        if joined is None or (pieces := pieces_of(root, joined, current)) is None:
            raise _refusal(label, ADVICE)
        chain, current, nodes = [Link("columns", pieces, label)], joined, nodes[nodes.index(joined) + 1 :]
    for node in nodes:
        if node.op == "output":
            if node.args[0] is not current:
                raise _refusal(type(network).__name__, "forward must return one tensor, its last result")
            break
        forks = sum(not _is_size(user) for user in current.users) > 1
        if forks:
            chain.append(Link("fork", current, ""))
        link = _link(root, node, current)
        if link.kind == "Flatten" and (link.content.start_dim, link.content.end_dim) != (1, -1):
            raise link.refusal("only start_dim=1 with end_dim=-1 keeps one row a sample")
        if getattr(link.content, "inplace", False) and _is_shared(chain):
            raise link.refusal("with inplace=True it also changes the value that a skip adds")
        if link.kind not in _IDLE:
            chain.append(link)
        current = node
    return chain


def _is_shared(chain: list[Link]) -> bool:
    """Whether the running value is, in eval mode, the very tensor of a fork."""
    kinds = [link.kind for link in chain if link.kind not in ("Dropout", "reshape")]
    return kinds[-1:] == ["fork"]


def _link(root: Any, node: Any, current: Any) -> Link:
    if node.op == "call_module":
        module = root.get_submodule(node.target)
        name, label = _kind(module) or "", _label(type(module).__name__, node.target)
        if not name:
            raise _refusal(label, f"fastmlp takes {', '.join(_SUPPORTED)}")
    else:
        name, owners = _name(node), [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        label = _label(f"{name}()", owners[-1] if owners else "")
        if name in _ARITHMETIC and len(node.args) == 2 and not node.kwargs:
            return _arithmetic(root, _ARITHMETIC[name], node.args, current, label)
        if name not in (*_FUNCTIONS, "view", "reshape", "squeeze"):
            raise _refusal(label, "fastmlp has no such operation")
    if node.args[:1] != (current,):
        raise _refusal(label, "forward must be one chain, in which only skips (x + f(x)) branch off")
    if name in ("view", "reshape", "squeeze"):
        return _reshape(name, node.args[1:], label)
    if node.op != "call_module":
        module = _FUNCTIONS[name](*node.args[1:], **node.kwargs)
    return Link(str(_kind(module)), module, label)


def _arithmetic(root: Any, operation: str, operands: tuple[Any, Any], current: Any, label: str) -> Link:
    first, other = operands
    if other is current and operation in ("add", "mul"):
        first, other = other, first
    constant = not isinstance(other, fx.Node) or other.op == "get_attr"
    if first is current and constant:
        values = operator.attrgetter(other.target)(root) if isinstance(other, fx.Node) else other
        return Link("arithmetic", Step(operation, as_array(values)), label)
    if first is current and operation == "add" and other is not current and not _is_size(other):
        return Link("skip", other, label)
    raise _refusal(label, "only arithmetic with a constant, and adding an earlier value, are possible")


def _reshape(name: str, arguments: tuple[Any, ...], label: str) -> Link:
    shape = arguments[0] if arguments and isinstance(arguments[0], tuple | list) else arguments
    if name == "squeeze" or tuple(shape) == (-1,):
        return Link("reshape", 1, label)
    if len(shape) == 2 and (_is_size(shape[0]) or shape[0] == -1) and isinstance(shape[1], int):
        return Link("reshape", shape[1], label)
    raise _refusal(label, "only the shapes (rows, -1) and (-1, width) keep one row a sample")
