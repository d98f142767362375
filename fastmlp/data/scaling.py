"""What `standardize=True` learns: each column's mean and spread, from sums that can be merged."""

import functools
from typing import NamedTuple, TypeAlias

import numpy as np

from ..spec.network import Spec
from .rows import Array, Data, State, is_csr, row_slices, split_targets

NOISE = 1e-13  # a spread below this share of the mean is float64's rounding of a constant
LEAST_STEPS = 2  # a spread must span this many steps between neighbouring values of the model's type


class Moments(NamedTuple):
    """For each column, the total weight, the mean, and the weighted sum of squared distances from it."""

    weight: Array
    mean: Array
    squares: Array
    rounded: Array  # whether the model's type changes any value

    def plus(self, other: "Moments") -> "Moments":
        weight, gap = self.weight + other.weight, other.mean - self.mean
        share = other.weight / np.where(weight > 0, weight, 1)
        squares = self.squares + other.squares + gap * gap * self.weight * share
        return Moments(weight, self.mean + gap * share, squares, self.rounded | other.rounded)


Measured: TypeAlias = dict[str, Moments]  # of the "input" and, if it is scaled, the "target"


def _moments(values: Array, weights: Array, dtype: str) -> Moments:
    values, weights = values.astype(float), np.broadcast_to(weights, values.shape)
    weight = weights.sum(axis=0, dtype=float)
    mean = np.einsum("ij,ij->j", weights, values) / np.where(weight > 0, weight, 1)
    rounded = (values.astype(dtype) != values).any(axis=0)
    values -= mean
    return Moments(weight, mean, np.einsum("ij,ij,ij->j", weights, values, values), rounded)


def measure(spec: Spec, data: Data) -> Measured:
    """Rows count by their weights."""
    pieces = []
    for rows in row_slices(len(data), 16 * spec.inputs):
        index = data.index(rows)
        X = data.X[index].toarray() if is_csr(data.X) else data.X[index]
        weights = np.ones((len(X), 1)) if data.weights is None else data.weights[index].reshape(len(X), -1)
        pieces.append({"input": _moments(X, weights, spec.dtype)})
        if spec.scales_targets and data.y is not None:
            y, shares = split_targets(data.y[index], spec)
            pieces[-1]["target"] = _moments(y, weights * shares, spec.dtype)
    return merge(pieces)


def merge(pieces: list[Measured]) -> Measured:
    return {role: functools.reduce(Moments.plus, (piece[role] for piece in pieces)) for role in pieces[0]}


def scaling_state(spec: Spec, measured: Measured) -> State:
    """The state's arrays for these moments. A constant column is only centred, and codes stay as they are."""
    state = {"input.learned": np.ones(1)}
    for role, (weight, mean, squares, rounded) in measured.items():
        spread = np.sqrt(squares / np.where(weight > 0, weight, 1))
        varies = spread > np.maximum(NOISE * abs(mean), np.finfo(spec.dtype).tiny)
        if role == "input":
            mean[spec.coded_columns], varies[spec.coded_columns] = 0, False
        erased = varies & rounded & (spread < LEAST_STEPS * np.spacing(abs(mean).astype(spec.dtype)))
        if erased.any():
            column = int(erased.argmax())
            raise ValueError(
                f"column {column} of X varies by {spread[column]:.3g} around {mean[column]:.10g}, which "
                f"{spec.dtype} cannot tell apart: use dtype='float64', or subtract a round number first"
            )
        state |= {f"{role}.mean": mean, f"{role}.spread": np.where(varies, spread, 1)}
    return {name: array.astype(spec.dtype) for name, array in state.items()}
