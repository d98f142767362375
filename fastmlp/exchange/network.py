"""A trained network as plain float64 arrays, and the algebra that moves affine maps between its layers."""

from dataclasses import dataclass, field

import numpy as np

from ..data.rows import Array, State
from ..reference import EPS
from ..spec.losses import Loss


@dataclass
class Layer:
    state: State  # one layer's part of `state_dict`, without the layer's number
    activation: str | None = None
    dropout: float = 0.0

    @property
    def batch_norm(self) -> bool:
        return "gamma" in self.state

    @property
    def units(self) -> int:
        return int(self.state["weight"].shape[1])

    def absorb(self, scale: Array | float, shift: Array | float) -> None:
        """Compute from x what the layer has so far computed from x * scale + shift."""
        weight = self.state["weight"]
        offset = np.broadcast_to(shift, len(weight)) @ weight
        self.state["weight"] = weight * np.reshape(scale, (-1, 1))
        if self.batch_norm:
            self.state["running_mean"] = self.state["running_mean"] - offset
        else:
            self.state["bias"] = self.state["bias"] + offset

    def folded(self) -> tuple[Array, Array]:
        """The weight and bias of one matmul that includes BatchNorm, as it acts in prediction."""
        if not self.batch_norm:
            return self.state["weight"], self.state["bias"]
        scale, shift = affine_of(self.state)
        return self.state["weight"] * scale, shift


@dataclass
class Network:
    layers: list[Layer]
    loss: Loss
    dtype: str
    names: dict[str, list[object]] = field(default_factory=dict)  # "classes" and "feature_names", if known


def affine_of(norm: State) -> tuple[Array, Array]:
    """BatchNorm in prediction as z * scale + shift."""
    scale = norm["gamma"] / np.sqrt(norm["running_var"] + EPS)
    return scale, norm["beta"] - norm["running_mean"] * scale
