"""A layer's description and its first weights."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..kernels.layout import ACTIVATIONS
from . import options

MAX_UNITS = 2**24  # a column number must be exact in float32
LEAK = 0.01
INITS = ("auto", "he", "glorot", "torch")


@dataclass(frozen=True)
class _Spread:
    scale: float
    bias: float = 0.0

    def __post_init__(self) -> None:
        scale, bias = options.real("scale", self.scale, 0, 1e30), options.real("bias", self.bias, 0, 1e30)
        options.settle(self, scale=scale, bias=bias)


class Uniform(_Spread):
    """Weights from U(-scale, scale) and biases from U(-bias, bias)."""


class Normal(_Spread):
    """Weights and biases from normal distributions with standard deviations `scale` and `bias`."""


@dataclass(frozen=True)
class Dense:
    """matmul -> BatchNorm or LayerNorm -> activation -> dropout -> skip. With BatchNorm there is no bias.

    `skip=n` adds the input of the last `n` layers, this one included. `negative_slope` is "leaky_relu"'s.
    `init` is "he", "glorot", "torch" (the default of `torch.nn.Linear`), a `Uniform` or a `Normal`.
    "auto" is He before ReLU and its relatives in a layer without a norm or a skip, and Glorot otherwise.
    """

    units: int
    activation: str | None = None
    _: KW_ONLY
    batch_norm: bool = False
    layer_norm: bool = False
    dropout: float = 0.0
    skip: int = 0
    negative_slope: float = LEAK
    init: str | Uniform | Normal = "auto"

    def __post_init__(self) -> None:
        options.one_of("activation", self.activation, ACTIVATIONS)
        if not isinstance(self.init, Uniform | Normal):
            options.one_of("init", self.init, INITS)
        options.settle(
            self,
            units=options.whole("units", self.units),
            batch_norm=options.flag("batch_norm", self.batch_norm),
            layer_norm=options.flag("layer_norm", self.layer_norm),
            dropout=options.real("dropout", self.dropout, 0, 1),
            skip=options.whole("skip", self.skip, 0),
            negative_slope=options.real("negative_slope", self.negative_slope, -1e30, 1e30),
        )
        if self.batch_norm and self.layer_norm:
            raise ValueError("a layer takes batch_norm or layer_norm, not both")
        if self.negative_slope != LEAK and self.activation != "leaky_relu":
            raise ValueError(f"negative_slope does not apply to the activation {self.activation!r}")

    @property
    def vectors(self) -> tuple[str, ...]:
        """The names of the arrays that have a value for each unit."""
        if self.batch_norm:
            return "gamma", "beta", "running_mean", "running_var"
        return ("bias", "gamma", "beta") if self.layer_norm else ("bias",)

    def describe(self) -> list[str]:
        """What follows the matmul."""
        leak = f" {self.negative_slope:g}" * (self.negative_slope != LEAK)
        parts = (
            "BatchNorm" * self.batch_norm + "LayerNorm" * self.layer_norm,
            (self.activation or "") + leak,
            f"dropout {self.dropout:g}" * (self.dropout > 0),
            f"skip {self.skip}" * (self.skip > 0),
        )
        return list(filter(None, parts))

    def shapes(self, inputs: int) -> dict[str, tuple[int, ...]]:
        return {"weight": (inputs, self.units), **dict.fromkeys(self.vectors, (self.units,))}

    def _spread(self, inputs: int) -> Uniform | Normal:
        if not isinstance(self.init, str):
            return self.init
        bare = not (self.batch_norm or self.layer_norm or self.skip)
        rectified = bare and self.activation in ("relu", "leaky_relu", "silu", "gelu")
        if self.init == "torch":
            return Uniform(inputs**-0.5, inputs**-0.5)
        if self.init == "he" or (self.init == "auto" and rectified):
            return Uniform(math.sqrt(6 / inputs))
        return Uniform(math.sqrt(6 / (inputs + self.units)))

    def initial_state(self, inputs: int, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        """Drawn in float32, so that a seed gives the same network in both precisions."""
        spread = self._spread(inputs)

        def draw(shape: tuple[int, ...], scale: float) -> NDArray[Any]:
            if isinstance(spread, Normal):
                values = rng.standard_normal(shape, np.float32)
            else:
                values = rng.random(shape, np.float32)
                values -= 0.5
                scale *= 2
            values *= scale
            return values

        state = {"weight": draw((inputs, self.units), spread.scale)}
        for name in self.vectors:
            neutral = np.full(self.units, float(name in ("gamma", "running_var")))
            state[name] = draw((self.units,), spread.bias) + 0.0 if name == "bias" else neutral
        return state
