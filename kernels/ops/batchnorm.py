"""BatchNorm on one panel, while it is still in the cache. docs/batchnorm.md derives the backward pass."""

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, lanes_of, load, store, zero
from ..compiler.vector import Pointer, Vector, fma, maximum, sqrt, true_lanes, where
from ..layout import BATCH, EPS, GRADIENT, Layer, Worker
from .activations import floor_of
from .optimizers import apply_one

FAR = 64  # a pivot whose squared distance from the mean is this many variances would cancel them
RUN_ROWS = 256  # that are then summed apart: thousands of terms would each lose digits to that outlier


@inline
def batchnorm_fold(layer: Layer, first: int, last: int) -> None:
    """Running statistics, gamma and beta as the scale and shift of the product's epilogue."""
    lanes, epilogue = lanes_of(layer.gamma), layer.epilogue
    for column in range(first * lanes, last * lanes, lanes):
        scale = load(layer.gamma + column) / sqrt(load(layer.running_var + column) + EPS)
        store(epilogue.scale + column, scale)
        store(epilogue.shift + column, load(layer.beta + column) - load(layer.running_mean + column) * scale)


@inline
def _moments(z: Pointer, rows: int, pivot: Vector, run: int) -> tuple[Vector, Vector]:
    """The mean's distance from `pivot`, and the variance, summed `run` rows at a time."""
    total, squares = zero(z), zero(z)
    for start in range(0, rows, run):
        run_total, run_squares = zero(z), zero(z)
        for row in range(start, min(start + run, rows)):
            distance = load(z + row * lanes_of(z)) - pivot
            run_total += distance
            run_squares += distance * distance
        total, squares = total + run_total, squares + run_squares
    total *= 1.0 / rows
    return total, maximum(squares * (1.0 / rows) - total * total, 0.0)


@inline
def _statistics(z: Pointer, rows: int) -> tuple[Vector, Vector]:
    """The mean and the variance, in one pass around the first row; in two, where that row is an outlier."""
    pivot = load(z)
    distance, var = _moments(z, rows, pivot, rows)
    far = distance * distance > var * FAR
    if true_lanes(far):
        pivot = where(far, pivot + distance, pivot)
        distance, var = _moments(z, rows, pivot, RUN_ROWS)
    return pivot + distance, var


@kernel
def batchnorm_forward(worker: Worker, layer: Layer, panel: int) -> None:
    """output = max(gamma * (z - mean) * inv_std + beta, floor)"""
    z, output = at(layer.z, 0, panel), at(layer.output, 0, panel)
    rows, lanes = worker.batch.rows, lanes_of(z)
    column = panel * lanes
    running_mean, running_var = load(layer.running_mean + column), load(layer.running_var + column)
    mean, var = running_mean, running_var
    if layer.norm == BATCH:
        mean, var = _statistics(z, rows)
        momentum, unbiased = worker.job.momentum, var * (rows / (rows - 1))
        store(layer.running_mean + column, running_mean * (1.0 - momentum) + mean * momentum)
        store(layer.running_var + column, running_var * (1.0 - momentum) + unbiased * momentum)
    inv_std = 1.0 / sqrt(var + EPS)
    store(layer.mean + column, mean)
    store(layer.inv_std + column, inv_std)
    gamma, beta, floor = load(layer.gamma + column), load(layer.beta + column), floor_of(layer.activation)
    for row in range(rows):
        normalized = (load(z + row * lanes) - mean) * inv_std
        store(output + row * lanes, maximum(fma(normalized, gamma, beta), floor))


@kernel
def batchnorm_backward(worker: Worker, layer: Layer, panel: int) -> None:
    """grad = gamma * inv_std * (grad - mean(grad) - normalized * mean(grad * normalized))

    Also updates gamma and beta. Running statistics do not depend on the batch: with them the means drop out.
    """
    grad, z = at(layer.grad, 0, panel), at(layer.z, 0, panel)
    rows, lanes = worker.batch.rows, lanes_of(grad)
    column = panel * lanes
    mean, inv_std = load(layer.mean + column), load(layer.inv_std + column)
    grad_beta, grad_gamma = zero(grad), zero(grad)
    for row in range(rows):
        grad_output = load(grad + row * lanes)
        grad_beta += grad_output
        grad_gamma += grad_output * ((load(z + row * lanes) - mean) * inv_std)
    scale = load(layer.gamma + column) * inv_std
    share = -1.0 / rows if layer.norm == BATCH else 0.0
    lift, tilt = grad_beta * share, grad_gamma * share
    for row in range(rows):
        normalized = (load(z + row * lanes) - mean) * inv_std
        store(grad + row * lanes, fma(normalized, tilt, load(grad + row * lanes) + lift) * scale)
    if worker.job.mode >= GRADIENT:
        apply_one(worker.rules.norm, layer.beta + column, grad_beta)
        apply_one(worker.rules.norm, layer.gamma + column, grad_gamma)
