"""One layer's weights as whole numbers."""

from typing import NamedTuple

import numpy as np

from ..data.rows import Array, State
from ..kernels.layout import BYTE, PAIR, RUN, WEIGHT_NORM

BLOCK, MOST_BLOCKS = 1024, 8  # inputs that make up for one another's rounding; any further ones do not
SLACK = 1.03  # room in a scale for what that adds to the weights
WILD = 10  # times the effect of a large row
LEAST_SHRINKAGE = 0.003


def excess(weight: Array) -> Array:
    """For each unit, the factor by which its weights exceed the bounds that keep integer sums exact."""
    padded = np.pad(weight.astype(np.float64, copy=False), ((0, -len(weight) % RUN), (0, 0)))
    words = padded.reshape(-1, RUN // 4, 2, 2, weight.shape[1])  # runs, words, halves, bytes, units
    pairs = abs(words.sum(axis=3)).max(axis=(0, 1, 2))
    norms = np.sqrt(np.einsum("rwhbu,rwhbu->rhu", words, words).max(axis=(0, 1)))
    return np.max([abs(padded).max(axis=0) / BYTE, pairs / PAIR, norms / WEIGHT_NORM], axis=0)  # type: ignore[no-any-return]


def _ratio(above: Array, below: Array) -> Array:
    """0 where `below` is."""
    return np.divide(above, below, out=np.zeros(np.broadcast(above, below).shape), where=below != 0)


def _usual_rows(x: Array, center: Array, weight: Array) -> Array:
    """Without the wild ones. Each row has a scale of its own, so those need not set the others."""
    effects = np.linalg.norm((x - center) * np.linalg.norm(weight, axis=1), axis=1)
    return x[effects <= WILD * np.quantile(effects, 0.9, method="lower")]  # type: ignore[no-any-return]


def _balance(sizes: Array, weight: Array) -> Array:
    """A factor for each input that splits its effect evenly between the values and the weights.

    An input that had little effect in the sample is taken to have the usual, since it may yet.
    """
    shares = _ratio(weight, np.linalg.norm(sizes[:, None] * weight, axis=0))  # every unit counts alike
    gains = np.linalg.norm(shares if shares.any() else weight, axis=1)
    effects = sizes * gains
    return gains / np.sqrt(np.maximum(effects, effects.mean() or 1))  # type: ignore[no-any-return]


def _feedback(x: Array) -> Array:
    """[j, i]: the share of input i's rounding error that a later input j can make up for, as in GPTQ.

    The covariance is shrunk as Ledoit and Wolf do, so that a small sample teaches nothing false.
    """
    x = x - x.mean(axis=0)
    covariance, identity = x.T @ x / len(x), np.eye(x.shape[1])
    target = identity * covariance.diagonal().mean()
    distance = np.square(covariance - target).sum()
    if len(x) < 16 or not distance:
        return identity
    noise = (np.square(np.square(x).sum(axis=1)).mean() - np.square(covariance).sum()) / len(x)
    shrinkage = np.clip(noise / distance, LEAST_SHRINKAGE, 1)
    lower = np.linalg.cholesky((covariance + shrinkage * (target - covariance))[::-1, ::-1])[::-1, ::-1].T
    return lower / lower.diagonal()[:, None]


def _round_in_turn(weight: Array, feedbacks: dict[int, Array]) -> Array:
    whole = np.rint(weight)
    for first, feedback in feedbacks.items():
        errors = np.empty((len(feedback), weight.shape[1]))
        for j, row in enumerate(weight[first : first + BLOCK]):
            whole[first + j] = np.rint(row + feedback[j, :j] @ errors[:j])
            errors[j] = row - whole[first + j]
    return whole


class Rounded(NamedTuple):
    """x @ the layer's weight + its bias is about ((x - center) * factor) @ weight * scale + bias."""

    weight: Array
    bias: Array
    center: Array
    factor: Array
    scale: Array

    @classmethod
    def of(cls, weight: Array, bias: Array, x: Array) -> "Rounded":
        """For a layer whose inputs are like the rows `x`. All three are float64."""
        center = np.median(x, axis=0).astype(np.float32)  # a value that fills most of a column stays exact
        x = _usual_rows(x, center, weight)
        factor = _balance(abs(x - center).max(axis=0), weight).astype(np.float32)
        balanced, left = (x - center) * factor, np.arange(weight.shape[1])
        firsts = range(0, len(weight), BLOCK)[:MOST_BLOCKS]
        feedbacks = {first: _feedback(balanced[:, first : first + BLOCK]) for first in firsts}
        target, whole = _ratio(weight, factor[:, None]), np.empty(weight.shape, np.int8)
        scale = excess(target)
        while len(left):  # the units whose rounded weights are not yet within bounds
            scale[left] *= SLACK
            trial = _round_in_turn(_ratio(target[:, left], scale[left]), feedbacks)
            whole[:, left], over = trial.clip(-BYTE, BYTE), excess(trial)
            scale[left] *= np.maximum(over, 1)
            left = left[over > 1]
        bias = bias + x.mean(axis=0) @ weight - balanced.mean(axis=0) @ whole * scale  # the mean stays right
        return cls(whole, bias.astype(np.float32), center, factor, scale.astype(np.float32))

    def as_reals(self) -> State:
        """The weight and bias of a plain layer."""
        weight = (self.factor[:, None] * self.weight * self.scale).astype(np.float32)
        return {"weight": weight, "bias": self.bias - self.center.astype(np.float64) @ weight}
