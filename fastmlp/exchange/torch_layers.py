"""Gathering a chain of PyTorch operations into layers."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from ..data.rows import Array, State
from ..kernels.layout import EPS
from ..spec.layers import Dense
from ..spec.memory import require_memory
from .torch_chain import LAST_MODULES, Link, as_array
from .torch_export import MODULES

_ACTIVATIONS = {module: name for name, module in MODULES.items()}
MATMUL, NORM, ACTIVATION, SKIP = range(4)  # the stages of a layer, in order


class Builder:
    """An operation joins the last layer if that has not reached its stage, or gets an identity layer."""

    def __init__(self, width: int, dtype: str, scales_input: bool) -> None:
        self.width, self.dtype = width, dtype
        self.layers: list[Dense] = []
        self.states: list[State] = []
        self.stage = SKIP
        self.forks: dict[Any, int] = {}  # for each forked value, the layer that takes it
        self.mean, self.spread = np.zeros(width), np.ones(width)  # the inputs' own step, (x - mean) / spread
        self.at_input = scales_input  # nothing but that step has happened
        self.waiting: tuple[Array, Array] | None = None  # x * scale + shift, which joins a matmul beside it

    def add(self, link: Link) -> None:
        kind, content = link.kind, link.content
        if kind in LAST_MODULES:
            raise link.refusal("it can only be the last module")
        if kind in _ACTIVATIONS:
            self._activation(link)
        elif kind == "fork":
            self.flush()
            self.forks[content], self.stage = len(self.layers), SKIP
        elif kind == "reshape":
            self._expect(link, self.width if content == -1 else content)
        else:
            {
                "Linear": self._linear,
                "BatchNorm1d": self._batch_norm,
                "LayerNorm": self._layer_norm,
                "Dropout": self._dropout,
                "arithmetic": self._arithmetic,
                "skip": self._skip,
            }[kind](link)

    def flush(self) -> None:
        """Apply a waiting map to the last layer's bare matmul, or to an identity layer."""
        self._leave_input()
        if self.waiting is not None:
            (scale, shift), self.waiting = self.waiting, None
            state = self.states[-1] if self.stage == MATMUL else self._identity()
            state |= {"weight": state["weight"] * scale, "bias": state["bias"] * scale + shift}

    def _leave_input(self) -> None:
        """Round the mean as the model will. What a large one loses is added after the centring."""
        if self.at_input:
            rounded = self.mean.astype(self.dtype).astype(float)
            self.at_input, lost, self.mean = False, (rounded - self.mean) / self.spread, rounded
            if abs(lost).max() > 8 * np.finfo(self.dtype).eps:
                self._wait(1.0, lost)

    def _wait(self, scale: Array | float, shift: Array | float) -> None:
        self._leave_input()
        old_scale, old_shift = self.waiting or (np.ones(self.width), np.zeros(self.width))
        self.waiting = old_scale * scale, old_shift * scale + shift

    def _expect(self, link: Link, width: int) -> None:
        if width != self.width:
            raise link.refusal(f"it takes {width} features where there are {self.width}")

    def _vector(self, tensor: Any, default: float) -> Array:
        return np.full(self.width, default) if tensor is None else as_array(tensor)

    def _append(self, weight: Array, bias: Array) -> State:
        self.width, self.stage = len(bias), MATMUL
        self.layers.append(Dense(self.width))
        self.states.append({"weight": weight, "bias": bias})
        return self.states[-1]

    def _identity(self) -> State:
        require_memory(8 * self.width**2, f"an identity layer of {self.width:,} units")
        return self._append(np.eye(self.width), np.zeros(self.width))

    def _enter(self, stage: int) -> State:
        """The state of a last layer that can take an operation of this stage."""
        self.flush()
        if self.stage >= stage:
            self._identity()
        self.stage = stage
        return self.states[-1]

    def _set(self, **settings: Any) -> None:
        self.layers[-1] = dataclasses.replace(self.layers[-1], **settings)

    def _linear(self, link: Link) -> None:
        module = link.content
        self._expect(link, module.in_features)
        self._leave_input()
        weight, bias = as_array(module.weight).T, np.zeros(module.out_features)
        bias = bias if module.bias is None else as_array(module.bias)
        if self.waiting is not None:
            (scale, shift), self.waiting = self.waiting, None
            weight, bias = weight * scale[:, None], bias + shift @ weight
        self._append(weight, bias)

    def _batch_norm(self, link: Link) -> None:
        module = link.content
        self._expect(link, module.num_features)
        if module.running_mean is None:
            raise link.refusal("with track_running_stats=False a row depends on its batch")
        mean, variance = as_array(module.running_mean), as_array(module.running_var)
        gamma, beta = self._vector(module.weight, 1.0), self._vector(module.bias, 0.0)
        if self.stage != MATMUL:
            self._apply("sub", mean)
            self._apply("truediv", np.sqrt(variance + module.eps))
            self._wait(gamma, beta)
            return
        state = self._enter(NORM)
        gamma *= np.sqrt((variance + EPS) / (variance + module.eps))
        mean -= state.pop("bias")
        state |= {"gamma": gamma, "beta": beta, "running_mean": mean, "running_var": variance}
        self._set(batch_norm=True)

    def _layer_norm(self, link: Link) -> None:
        module = link.content
        if len(module.normalized_shape) != 1 or module.eps <= 0:
            raise link.refusal("it must normalise one dimension, with an eps above 0")
        self._expect(link, module.normalized_shape[0])
        state = self._enter(NORM)
        gain = (EPS / module.eps) ** 0.5  # another eps is another scale of its input
        state |= {name: state[name] * gain for name in ("weight", "bias")}
        state |= {"gamma": self._vector(module.weight, 1.0), "beta": self._vector(module.bias, 0.0)}
        self._set(layer_norm=True)

    def _activation(self, link: Link) -> None:
        if getattr(link.content, "approximate", "none") != "none":
            raise link.refusal('fastmlp has the exact GELU alone, approximate="none"')
        self._enter(ACTIVATION)
        slope = getattr(link.content, "negative_slope", None)
        self._set(activation="relu" if slope == 0 else _ACTIVATIONS[link.kind])
        if slope:
            self._set(negative_slope=slope)

    def _dropout(self, link: Link) -> None:
        share = link.content.p
        if share == 1:
            raise link.refusal("p must be below 1")
        if self.stage < SKIP:
            before = self.layers[-1].dropout
            self._set(dropout=before + share - before * share)
        elif share:
            where = "next to a skip" if self.layers else "on the inputs"
            warnings.warn(
                f"the Dropout {where} ({link.label}) is left out: predictions are the same, "
                "but further training will not drop those values",
                stacklevel=4,
            )

    def _skip(self, link: Link) -> None:
        if link.content not in self.forks:
            raise link.refusal("it adds a value that is not on the chain")
        self._enter(SKIP)
        self._set(skip=len(self.layers) - self.forks[link.content])

    def _arithmetic(self, link: Link) -> None:
        operation, values = link.content
        if values.size != 1 and values.shape not in ((self.width,), (1, self.width)):
            raise link.refusal(f"its constant has the shape {values.shape}, for {self.width} features")
        self._apply(operation, values.ravel())

    def _apply(self, operation: str, values: Array) -> None:
        if operation in ("add", "sub"):
            shift = values if operation == "add" else -values
            if self.at_input:
                self.mean = self.mean - shift * self.spread
            else:
                self._wait(1.0, shift)
        elif self.at_input and values.all():
            self.spread = self.spread / values if operation == "mul" else self.spread * values
        else:
            self._wait(values if operation == "mul" else 1 / values, 0.0)
