"""Activations, losses, links, random numbers and the rounded product."""

from typing import Any

import numpy as np

from ..backend import loss_failure
from ..data.rows import Array, State
from ..kernels.layout import BYTE, INPUT_NORM, LARGEST, LEAST_SIZE, RUN, TERMS, TINY
from ..spec.layers import Dense
from ..spec.losses import Loss, RowLoss


def sigmoid(x: Array) -> Array:
    tail = np.exp(-np.abs(x))
    return np.where(x < 0, tail, 1) / (1 + tail)  # type: ignore[no-any-return]


def log_softmax(z: Array) -> Array:
    z = z - z.max(axis=1, keepdims=True)
    return z - np.log(np.exp(z).sum(axis=1, keepdims=True))  # type: ignore[no-any-return]


def activate(layer: Dense, x: Array) -> tuple[Array, Any]:
    """The activation's value and slope."""
    name = layer.activation
    if name == "relu":
        return np.maximum(x, 0), x > 0
    if name == "leaky_relu":
        slope = np.where(x > 0, 1, layer.negative_slope).astype(x.dtype)
        return x * slope, slope
    if name == "tanh":
        y = np.tanh(x)
        return y, 1 - y * y
    if name in ("sigmoid", "silu"):
        s = sigmoid(x)
        return (s, s * (1 - s)) if name == "sigmoid" else (x * s, s + x * s * (1 - s))
    if name == "gelu":
        from scipy.special import ndtr

        below = ndtr(x)
        return x * below, below + x * np.exp(-x * x / 2) / (2 * np.pi) ** 0.5
    return x, 1


def loss_and_slope(
    loss: Loss, z: Array, y: Array, cap: float, shares: Array | int = 1
) -> tuple[Array, Array, Array]:
    """Each row's loss and accuracy, and the loss's gradient in the outputs z, which count by `shares`."""
    smoothing, hits = loss.label_smoothing, np.zeros(len(z))
    if loss.name == "cross_entropy":
        y = y if y.ndim == 2 else (y[:, None] == np.arange(z.shape[1])).astype(z.dtype)
        log_p, target = log_softmax(z), y * (1 - smoothing) + smoothing / z.shape[1]
        slope = np.exp(log_p) * target.sum(axis=1, keepdims=True) - target
        return np.minimum(-(target * log_p).sum(axis=1), cap), z.argmax(axis=1) == y.argmax(axis=1), slope
    error, parameter = z - y, np.asarray(loss.parameter, z.dtype)
    if loss.name == "binary_cross_entropy":
        hits, target = (((z > 0) == (y > 0.5)) * shares).mean(axis=1), y * (1 - smoothing) + smoothing / 2
        value, slope = np.minimum(np.logaddexp(0, z) - z * target, cap), sigmoid(z) - target
    elif loss.name == "squared_error":
        value, slope = error**2 / 2, error
    elif loss.name == "poisson":
        value, slope = np.exp(z) - y + y * (np.log(np.maximum(y, 1e-30)) - z), np.exp(z) - y
    elif loss.name == "huber":
        slope = np.clip(error, -parameter, parameter)
        value = slope * (error - slope / 2)
    else:
        slope = np.sign(error) if loss.name == "absolute_error" else (error > 0) - parameter * (error != 0)
        value = slope * error
    return (value * shares).sum(axis=1), hits, slope * shares


def own_loss_and_slope(function: RowLoss, z: Array, y: Array) -> tuple[Array, Array, Array]:
    """The same for the caller's function, which works in float64."""
    losses, slope = np.zeros(len(z)), np.zeros(z.shape)
    for row in range(len(z)):
        try:
            losses[row] = function(z[row].astype(float), y[row].astype(float), slope[row])
        except Exception as error:
            raise loss_failure(y[row], repr(error)) from error
    return losses, np.zeros(len(z)), slope.astype(z.dtype)


def uniform(seed: int, stream: int, count: int) -> Array:
    """The kernels' counter-based random numbers in [0, 1)."""
    key = (seed + stream * 0x9E3779B1) % 2**32
    for _ in range(2):
        key = (key ^ key >> 16) * 0x45D9F3B % 2**32
    x = np.arange(count, dtype=np.uint32) * np.uint32(0x9E3779B1) + np.uint32(key ^ key >> 16)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return (x >> 8).astype(np.float32) / np.float32(2**24)  # type: ignore[no-any-return]


LINKS: dict[str, Any] = {
    "identity": lambda z: z,
    "softmax": lambda z: np.exp(log_softmax(z)),
    "logistic": sigmoid,
    "exp": np.exp,
    "argmax": lambda z: z.argmax(axis=1)[:, None],
}


def int8_product(x: Array, layer: State) -> Array:
    """A quantised layer's product. Each row is rounded on a scale of its own, and the sums are exact."""
    x = (x - layer["center"]) * layer["factor"]
    runs = np.pad(x.astype(np.float64), ((0, 0), (0, -x.shape[1] % RUN))).reshape(len(x), -1, RUN // 4, 2, 2)
    norm = np.sqrt(np.square(runs).sum(axis=(2, 4)).max(axis=(1, 2)))
    scale = np.maximum(abs(x).max(axis=1, initial=LEAST_SIZE) / BYTE, norm / INPUT_NORM)[:, None]
    return (np.rint(x / scale) @ layer["weight"] * scale * layer["scale"]).astype(x.dtype)  # type: ignore[no-any-return]


def narrow_product(a: Array, b: Array, run: int = TERMS, least: int = 1) -> Array:
    """a @ b on operands rounded to 12 bits, scaled by row of a and column of b in each `run` of terms.

    A last run of fewer than `least` terms joins the one before it.
    """
    total, cuts = np.zeros((len(a), b.shape[1]), a.dtype), range(run, len(b) - least + 1, run)
    for left, right in zip(np.split(a, cuts, axis=1), np.split(b, cuts), strict=True):
        rows = np.maximum(np.abs(left).max(axis=1, keepdims=True), TINY).astype(float) / LARGEST
        columns = np.maximum(np.abs(right).max(axis=0), TINY).astype(float) / LARGEST
        total += np.rint(left / rows) @ np.rint(right / columns) * rows * columns
    return total
