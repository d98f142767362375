"""Everything that defines a model, apart from its state; and that definition as JSON."""

import contextlib
import dataclasses
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from . import options
from .layers import MAX_UNITS, Dense, Normal, Uniform
from .losses import Loss
from .optimizers import SGD, Adam, Optimizer

MAX_LAYERS = 1000
# A container's limit under cgroups 2 and 1. Inside one, psutil still reports the host's memory.
MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def require_memory(size: int, purpose: str) -> None:
    """Refuse `size` bytes at once if the machine has not got them, rather than be killed later."""
    if size < 2**28:
        return
    import psutil

    available = psutil.virtual_memory().available
    for path in MEMORY_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            left = int(Path(path).read_text()) - psutil.Process().memory_info().rss
            available = min(available, max(left, 0))
    if size > available:
        raise MemoryError(
            f"{purpose} needs {size / 2**30:,.1f} GiB of memory, and {available / 2**30:,.1f} GiB is free"
        )


@dataclass(frozen=True)
class Spec:
    inputs: int
    layers: tuple[Dense, ...]
    loss: Loss
    optimizer: Optimizer
    dtype: str
    seed: int
    rescale: tuple[float, float] = (1.0, 0.0)  # the network sees x * rescale[0] + rescale[1]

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
        )
        if self.loss.name == "cross_entropy" and self.outputs < 2:
            raise ValueError(
                "cross_entropy needs an output for each class; use binary_cross_entropy with one output"
            )
        if isinstance(self.loss.quantile, tuple) and len(self.loss.quantile) != self.outputs:
            raise ValueError(f"{len(self.loss.quantile)} quantiles were given for {self.outputs} outputs")

    def require_room(self) -> None:
        """Refuse a network that memory, or the kernels' column numbers, cannot hold."""
        padded = [width + 16 for width in self.widths]
        copies = 2 + self.optimizer.moments  # one is the copy that a diverged epoch falls back to
        values = copies * sum(map(math.prod, itertools.pairwise(padded)))
        require_memory(
            values * np.dtype(self.dtype).itemsize, f"a network of {self.parameter_count:,} parameters"
        )
        options.whole("inputs", self.inputs, 1, 2**31 - 64)
        options.whole("units", max(self.widths[1:]), 1, MAX_UNITS)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return self.inputs, *(layer.units for layer in self.layers)

    @cached_property
    def outputs(self) -> int:
        return self.layers[-1].units

    @cached_property
    def batch_norm(self) -> bool:
        return any(layer.batch_norm for layer in self.layers)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each array of the state."""
        return {
            f"{i}.{name}": shape
            for i, layer in enumerate(self.layers)
            for name, shape in layer.shapes(self.widths[i]).items()
        }

    @cached_property
    def parameter_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.shapes if "running" not in name)

    @cached_property
    def parameter_count(self) -> int:
        return sum(math.prod(self.shapes[name]) for name in self.parameter_names)


_TYPES: dict[str, Any] = {cls.__name__: cls for cls in (Spec, Dense, Uniform, Normal, Loss, SGD, Adam)}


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
