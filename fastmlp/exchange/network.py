"""A trained network as its description and plain float64 arrays."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..data.rows import Array, State
from ..kernels.layout import EPS
from ..spec.network import Spec


class Step(NamedTuple):
    """x = operation(x, values), with a value for each column.

    Scaling stays a step of its own: folded into float32 weights, a large mean would cancel the data.
    """

    operation: str  # "add", "sub", "mul" or "truediv", as in the module `operator`
    values: Array


@dataclass
class Network:
    spec: Spec
    state: State
    scaling: list[Step]  # of the inputs: a pipeline's scalers, `rescale` or `standardize`
    unscaling: list[Step] = field(default_factory=list)  # of the outputs
    names: dict[str, list[object]] = field(default_factory=dict)  # "classes" and "feature_names", if known


def folded(layer: State) -> tuple[Array, Array]:
    """The weight and bias of one matmul that includes any BatchNorm, as it acts in prediction."""
    if "running_var" not in layer:
        return layer["weight"], layer["bias"]
    scale = layer["gamma"] / np.sqrt(layer["running_var"] + EPS)
    return layer["weight"] * scale, layer["beta"] - layer["running_mean"] * scale
