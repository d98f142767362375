"""Everything that defines a model, apart from its state; and that definition as JSON."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import options
from .embeddings import Categorical, Embedding, Periodic, PiecewiseLinear, check_embeddings
from .layers import MAX_UNITS, Dense, Normal, Uniform
from .losses import Loss
from .memory import require_memory
from .optimizers import SGD, Adam, Optimizer

MAX_LAYERS = 1000
PRECISIONS = ("full", "fast")
SCALE_FREE_LOSSES = ("squared_error", "absolute_error", "huber", "quantile")  # targets may be standardised


@dataclass(frozen=True)
class Spec:
    inputs: int
    layers: tuple[Dense, ...]
    loss: Loss
    optimizer: Optimizer
    dtype: str
    seed: int
    rescale: tuple[float, float] = (1.0, 0.0)  # the network sees x * rescale[0] + rescale[1]
    embeddings: tuple[Embedding, ...] = ()
    standardize: bool = False
    precision: str = "full"

    def __post_init__(self) -> None:
        layers = self.layers
        if not isinstance(layers, list | tuple) or not all(isinstance(layer, Dense) for layer in layers):
            raise TypeError(f"layers must be a list of Dense, not {layers!r}")
        options.whole("the number of layers", len(layers), 1, MAX_LAYERS)
        if not isinstance(self.optimizer, SGD | Adam):
            raise TypeError(f"optimizer must be an SGD or an Adam, not {self.optimizer!r}")
        if not isinstance(self.rescale, list | tuple) or len(self.rescale) != 2:
            raise TypeError(f"rescale must be (scale, shift), not {self.rescale!r}")
        options.settle(
            self,
            inputs=options.whole("inputs", self.inputs),
            layers=tuple(layers),
            dtype=options.one_of("dtype", np.dtype(self.dtype).name, ("float32", "float64")),
            seed=options.whole("seed", self.seed, 0, 2**64 - 1),
            rescale=tuple(options.real("rescale", value, -1e30, 1e30) for value in self.rescale),
            standardize=options.flag("standardize", self.standardize),
            precision=options.one_of("precision", self.precision, PRECISIONS),
        )
        options.settle(self, embeddings=check_embeddings(self.embeddings, self.inputs, self.dtype))
        if self.rescale != (1, 0) and (self.embeddings or self.standardize):
            raise ValueError("rescale cannot be combined with standardize=True or with embeddings")
        self._check_skips()
        if self.loss.name == "cross_entropy" and self.outputs < 2:
            raise ValueError(
                "cross_entropy needs an output for each class; use binary_cross_entropy with one output"
            )
        if isinstance(self.loss.quantile, tuple) and len(self.loss.quantile) != self.outputs:
            raise ValueError(f"{len(self.loss.quantile)} quantiles were given for {self.outputs} outputs")

    def _check_skips(self) -> None:
        for i, layer in enumerate(self.layers):
            if layer.skip > i + 1:
                raise ValueError(f"layer {i} has skip={layer.skip}, which reaches back past the first layer")
            if layer.skip and (added := self.widths[i + 1 - layer.skip]) != layer.units:
                raise ValueError(
                    f"layer {i} has {layer.units} units, and skip={layer.skip} adds {added} values to them"
                )

    def require_room(self) -> None:
        """Refuse a network that memory, or the kernels' column numbers, cannot hold."""
        padded = [width + 16 for width in self.widths]
        copies = 2 + self.optimizer.moments  # one is the copy that a diverged epoch falls back to
        embedded = sum(math.prod(one.shapes()["weight"]) for one in self.embeddings)
        values = copies * (sum(map(math.prod, itertools.pairwise(padded))) + embedded)
        require_memory(
            values * np.dtype(self.dtype).itemsize, f"a network of {self.parameter_count:,} parameters"
        )
        options.whole("inputs", self.inputs, 1, 2**31 - 64)
        options.whole("units", max(self.widths[1:]), 1, MAX_UNITS)

    @cached_property
    def coded_columns(self) -> list[int]:
        """The columns that reach the first layer through their embedding alone."""
        return [one.column for one in self.embeddings if isinstance(one, Categorical)]

    @cached_property
    def plain_columns(self) -> NDArray[np.int64]:
        """The other columns. The first layer sees these, and then each embedding."""
        return np.delete(np.arange(self.inputs, dtype=np.int64), self.coded_columns)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        """What each layer takes, and then the outputs."""
        features = self.inputs - len(self.coded_columns) + sum(one.units for one in self.embeddings)
        return features, *(layer.units for layer in self.layers)

    @cached_property
    def encodes(self) -> bool:
        """Whether the first layer's input is worked out column by column."""
        return bool(self.standardize or self.embeddings)

    @cached_property
    def int8_layers(self) -> frozenset[int]:
        """The layers that multiply 8-bit integers. Only a quantised model's spec has any."""
        return frozenset()

    @cached_property
    def whole_input(self) -> bool:
        """Whether the input is used for more than a product of reals, so that all of it is needed."""
        skipped = any(layer.skip == i + 1 for i, layer in enumerate(self.layers))
        return self.encodes or skipped or 0 in self.int8_layers

    @cached_property
    def dense_input(self) -> bool:
        """Whether sparse rows must be made dense, because their zeros count."""
        return self.rescale != (1, 0) or self.whole_input

    @cached_property
    def scales_targets(self) -> bool:
        return self.standardize and self.loss.name in SCALE_FREE_LOSSES

    @cached_property
    def outputs(self) -> int:
        return self.layers[-1].units

    @cached_property
    def batch_norm(self) -> bool:
        return any(layer.batch_norm for layer in self.layers)

    @cached_property
    def scaling_shapes(self) -> dict[str, tuple[int, ...]]:
        """What `standardize` learns. "input.learned" is 0 until it has."""
        sizes = {"input.learned": 1, "input.mean": self.inputs, "input.spread": self.inputs}
        if self.scales_targets:
            sizes |= {"target.mean": self.outputs, "target.spread": self.outputs}
        return {name: (size,) for name, size in sizes.items() if self.standardize}

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array of the state."""
        parts = {str(i): layer.shapes(self.widths[i]) for i, layer in enumerate(self.layers)}
        parts |= {f"embedding{k}": one.shapes() for k, one in enumerate(self.embeddings)}
        own = {f"{part}.{name}": shape for part, shapes in parts.items() for name, shape in shapes.items()}
        return own | self.scaling_shapes

    @cached_property
    def network(self) -> str:
        """Equal for two models in which the same state computes the same outputs."""
        layers = [dataclasses.replace(layer, dropout=0, init="auto") for layer in self.layers]
        return repr((self.shapes, layers, self.embeddings, self.rescale, self.dtype))

    def initial_state(self, rng: np.random.Generator) -> Iterator[dict[str, NDArray[Any]]]:
        """The first state, a part at a time."""
        for i, layer in enumerate(self.layers):
            yield {f"{i}.{name}": array for name, array in layer.initial_state(self.widths[i], rng).items()}
        for k, embedding in enumerate(self.embeddings):
            yield {f"embedding{k}.{name}": array for name, array in embedding.initial_state(rng).items()}
        yield {name: np.full(shape, float("spread" in name)) for name, shape in self.scaling_shapes.items()}

    @cached_property
    def parameter_names(self) -> tuple[str, ...]:
        """The arrays that the optimizer changes."""
        return tuple(
            name for name in self.shapes if "running" not in name and name not in self.scaling_shapes
        )

    @cached_property
    def parameter_count(self) -> int:
        return sum(math.prod(self.shapes[name]) for name in self.parameter_names)

    def summary(self) -> str:
        """A line for each layer, with the number of its parameters."""
        counts = collections.Counter[str]()
        for name in self.parameter_names:
            counts[name.partition(".")[0] if name[0].isdigit() else "-"] += math.prod(self.shapes[name])
        steps = ["standardized"] * self.standardize + [f"embeddings to {self.widths[0]}"] * bool(
            self.embeddings
        )
        texts = {"-": ["Input", *steps]} if steps else {}
        for i, layer in enumerate(self.layers):
            texts[str(i)] = [f"Dense {self.widths[i]} -> {layer.units}", *layer.describe()]
        lines = [f"  {part}  {', '.join(text):<52}{counts[part]:>12,}" for part, text in texts.items()]
        title = f"MLP: {self.inputs:,} inputs, {self.parameter_count:,} parameters, {self.dtype}"
        return "\n".join([title, *lines, f"  loss {self.loss.name}; {self.optimizer}"])


def part_of(state: dict[str, NDArray[Any]], part: object) -> dict[str, NDArray[Any]]:
    """The arrays of one layer or embedding, without its name before theirs."""
    prefix = f"{part}."
    return {name.removeprefix(prefix): array for name, array in state.items() if name.startswith(prefix)}


_TYPES: dict[str, Any] = {
    cls.__name__: cls
    for cls in (Spec, Dense, Uniform, Normal, Categorical, PiecewiseLinear, Periodic, Loss, SGD, Adam)
}


def to_json(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        fields = {field.name: to_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    return [to_json(item) for item in value] if isinstance(value, tuple) else value


def from_json(value: Any) -> Any:
    if isinstance(value, dict):
        return _TYPES[value["type"]](
            **{name: from_json(item) for name, item in value.items() if name != "type"}
        )
    return tuple(map(from_json, value)) if isinstance(value, list) else value
