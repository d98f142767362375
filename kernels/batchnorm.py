"""BatchNorm on one panel, while it is still in the cache. docs/batchnorm.md derives the backward pass."""

from .activations import floor_of
from .jit import inline, kernel
from .layout import BATCH, Layer, Worker
from .memory import at, lanes_of, load, store, zero
from .optimizers import apply
from .vector import fma, maximum, sqrt

EPS = 1e-5


@inline
def batchnorm_fold(worker: Worker, layer: Layer, first: int, last: int) -> None:
    """Running statistics, gamma and beta as the product's scale and shift."""
    lanes = lanes_of(layer.gamma)
    for panel in range(first, last):
        column = panel * lanes
        scale = load(layer.gamma + column) / sqrt(load(layer.running_var + column) + EPS)
        store(worker.scale + column, scale)
        store(worker.shift + column, load(layer.bias + column) - load(layer.running_mean + column) * scale)


@kernel
def batchnorm_forward(worker: Worker, layer: Layer, panel: int) -> None:
    """normalized = (z - mean) * inv_std, in place; output = max(gamma * normalized + beta, floor)"""
    z, output = at(layer.normalized, 0, panel), at(layer.output, 0, panel)
    rows, lanes = worker.rows, lanes_of(z)
    column = panel * lanes
    mean, var = load(layer.running_mean + column), load(layer.running_var + column)
    if worker.norm == BATCH:
        # Sums are taken around the first row, so a large mean cannot cancel the variance.
        pivot, total, squares = load(z), zero(z), zero(z)
        for row in range(rows):
            distance = load(z + row * lanes) - pivot
            total += distance
            squares += distance * distance
        total *= 1.0 / rows
        batch_mean, batch_var = pivot + total, maximum(squares * (1.0 / rows) - total * total, 0.0)
        momentum = worker.job.momentum
        unbiased = batch_var * (rows / (rows - 1))
        store(layer.running_mean + column, mean * (1.0 - momentum) + batch_mean * momentum)
        store(layer.running_var + column, var * (1.0 - momentum) + unbiased * momentum)
        mean, var = batch_mean, batch_var
    inv_std = 1.0 / sqrt(var + EPS)
    store(layer.inv_std + column, inv_std)
    gamma, beta, floor = load(layer.gamma + column), load(layer.bias + column), floor_of(layer)
    for row in range(rows):
        normalized = (load(z + row * lanes) - mean) * inv_std
        store(z + row * lanes, normalized)
        store(output + row * lanes, maximum(fma(normalized, gamma, beta), floor))


@kernel
def batchnorm_backward(worker: Worker, layer: Layer, panel: int) -> None:
    """grad = gamma * inv_std * (grad - mean(grad) - normalized * mean(grad * normalized))

    Also updates gamma and beta. Running statistics do not depend on the batch: with them the means drop out.
    """
    grad, normalized = at(layer.grad, 0, panel), at(layer.normalized, 0, panel)
    rows, lanes = worker.rows, lanes_of(grad)
    column = panel * lanes
    grad_beta, grad_gamma = zero(grad), zero(grad)
    for row in range(rows):
        grad_output = load(grad + row * lanes)
        grad_beta += grad_output
        grad_gamma += grad_output * load(normalized + row * lanes)
    scale = load(layer.gamma + column) * load(layer.inv_std + column)
    share = -1.0 / rows if worker.norm == BATCH else 0.0
    level, tilt = grad_beta * share, grad_gamma * share
    for row in range(rows):
        centered = fma(load(normalized + row * lanes), tilt, load(grad + row * lanes) + level)
        store(grad + row * lanes, centered * scale)
    if worker.job.to_input:
        return
    store(worker.shift, grad_beta)
    apply(worker.norm_rule, layer.bias + column, lanes, worker.shift, 1)
    store(worker.shift, grad_gamma)
    apply(worker.norm_rule, layer.gamma + column, lanes, worker.shift, 1)
