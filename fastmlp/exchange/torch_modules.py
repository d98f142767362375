"""The parts of a network that `torch.nn` has no module for. This file imports PyTorch."""

import math
import operator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..data.rows import State
from ..spec.embeddings import Categorical, Embedding, Periodic
from ..spec.network import part_of
from .network import Network, Step

if TYPE_CHECKING:

    class Module:  # the type checker does not read PyTorch
        def __getattr__(self, name: str) -> Any: ...

else:
    Module = nn.Module


class Scale(Module):
    def __init__(self, steps: list[Step], dtype: Any) -> None:
        super().__init__()
        self.operations = {f"{step.operation}{i}": step.operation for i, step in enumerate(steps)}
        for name, step in zip(self.operations, steps, strict=True):
            self.register_buffer(name, torch.tensor(step.values, dtype=dtype))

    def forward(self, x: Tensor) -> Tensor:
        for name, operation in self.operations.items():
            x = getattr(operator, operation)(x, getattr(self, name))
        return x


class Embed(Module):
    """One column, of the shape (batch, 1), to its embedding."""

    def __init__(self, embedding: Embedding, state: State, dtype: Any) -> None:
        super().__init__()
        self.embedding = embedding
        for name, array in state.items():
            self.register_parameter(name, nn.Parameter(torch.tensor(array, dtype=dtype)))
        if not isinstance(embedding, Categorical | Periodic):
            edges = torch.tensor(embedding.edges, dtype=dtype)
            self.register_buffer("left", edges[:-1].clone())
            self.register_buffer("width", edges.diff())

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.embedding, Periodic):
            turns = x * self.frequency + self.phase
            return torch.sin((turns - turns.round()) * (2 * math.pi)) @ self.weight.T
        if isinstance(self.embedding, Categorical):
            code = x.clamp(0, self.embedding.levels - 1).long()
            return self.weight[code[:, 0]] * (code == x)
        return ((x - self.left) / self.width).clamp(0, 1) @ self.weight


class Encode(Module):
    """The plain columns, scaled, and then each embedding."""

    def __init__(self, network: Network, dtype: Any) -> None:
        super().__init__()
        self.embeddings, self.input = network.spec.embeddings, Scale(network.scaling, dtype)
        self.register_buffer("plain", torch.tensor(network.spec.plain_columns))
        for k, embedding in enumerate(self.embeddings):
            self.add_module(f"embedding{k}", Embed(embedding, part_of(network.state, f"embedding{k}"), dtype))

    def forward(self, x: Tensor) -> Tensor:
        scaled = self.input.forward(x)
        features = [scaled.index_select(1, self.plain)]
        for k, embedding in enumerate(self.embeddings):
            source = scaled if isinstance(embedding, Periodic) else x
            features.append(getattr(self, f"embedding{k}")(source.narrow(1, embedding.column, 1)))
        return torch.cat(features, 1)


class Residual(Module):
    """Layers, each a list of modules, and for each its `skip`."""

    def __init__(self, layers: list[list[Any]], skips: list[int]) -> None:
        super().__init__()
        self.layers, self.skips = nn.ModuleList(nn.Sequential(*modules) for modules in layers), skips

    def forward(self, x: Tensor) -> Tensor:
        values = [x]
        for layer, skip in zip(self.layers, self.skips, strict=True):
            output = layer(values[-1])
            values.append(output + values[-skip] if skip else output)
        return values[-1]
