"""LayerNorm. It needs whole rows, so it is a pass of its own, for which the threads share out the rows."""

from ..compiler.jit import inline, plugin
from ..compiler.memory import at, lanes_of, load, store, zero
from ..compiler.vector import (
    Pointer,
    Vector,
    first_lane,
    fma,
    keep_first,
    maximum,
    splat,
    sqrt,
    sum_lanes,
)
from ..layout import EPS, GRADIENT, Layer, Worker
from ..parallel.parts import share_rows
from .activations import activation_forward, floor_of, has_own_pass
from .optimizers import apply_one

BLOCK_LINES = 512  # of z, whose rows are measured and then changed while they are in the cache


@inline
def _unpadded(layer: Layer, panel: int, x: Vector) -> Vector:
    """Zeros in the lanes past the layer's last unit."""
    return keep_first(x, layer.units - panel * lanes_of(layer.bias), 0.0)


@inline
def _block_rows(layer: Layer) -> int:
    lanes = lanes_of(layer.bias)
    return int(max(BLOCK_LINES // (layer.panels * lanes), 1) * lanes)


@inline
def _measure(layer: Layer, z: Pointer) -> tuple[Vector, Vector]:
    """A row's mean and variance, in two passes, so that a large mean cancels nothing."""
    stride, last, total, share = layer.z.panel_stride, layer.panels - 1, zero(z), 1.0 / layer.units
    for panel in range(last + 1):
        total += load(z + panel * stride)
    mean = sum_lanes(total) * share
    distance = _unpadded(layer, last, load(z + last * stride) - mean)
    squares = distance * distance
    for panel in range(last):
        distance = load(z + panel * stride) - mean
        squares = fma(distance, distance, squares)
    return mean, sum_lanes(squares) * share


@plugin
def layernorm_forward(worker: Worker, layer: Layer) -> None:
    """z = (z - mean) * inv_std along each row; output = gamma * z + beta, and on through the activation."""
    batch, means, inv_stds, lanes = worker.batch, layer.mean, layer.inv_std, lanes_of(layer.bias)
    top, bottom = share_rows(batch.rows, lanes, batch.rank, batch.sharers)
    block, floor = _block_rows(layer), floor_of(layer.activation)
    for start in range(top, bottom, block):
        stop = min(start + block, bottom)
        for row in range(start, stop):
            mean, var = _measure(layer, at(layer.z, row, 0))
            means[row], inv_stds[row] = first_lane(mean), first_lane(var)
        for row in range(start, stop, lanes):
            store(inv_stds + row, 1.0 / sqrt(load(inv_stds + row) + EPS))
        for panel in range(layer.panels):
            z, output = at(layer.z, 0, panel), at(layer.output, 0, panel)
            gamma, beta = load(layer.gamma + panel * lanes), load(layer.beta + panel * lanes)
            for row in range(start, stop):
                normalized = (load(z + row * lanes) - means[row]) * inv_stds[row]
                store(z + row * lanes, normalized)
                store(output + row * lanes, maximum(fma(normalized, gamma, beta), floor))
            if has_own_pass(layer):
                activation_forward(worker, layer, start, stop, panel)


@plugin
def layernorm_backward_columns(worker: Worker, layer: Layer, panel: int) -> None:
    """The first half of the backward pass: grad *= gamma, and the update of gamma and beta."""
    grad, normalized, lanes = at(layer.grad, 0, panel), at(layer.z, 0, panel), lanes_of(layer.bias)
    gamma, grad_beta, grad_gamma = load(layer.gamma + panel * lanes), zero(grad), zero(grad)
    for row in range(worker.batch.rows):
        grad_output = load(grad + row * lanes)
        grad_beta += grad_output
        grad_gamma = fma(grad_output, load(normalized + row * lanes), grad_gamma)
        store(grad + row * lanes, grad_output * gamma)
    if worker.job.mode >= GRADIENT:
        apply_one(worker.rules.norm, layer.beta + panel * lanes, grad_beta)
        apply_one(worker.rules.norm, layer.gamma + panel * lanes, grad_gamma)


@plugin
def layernorm_backward_rows(worker: Worker, layer: Layer) -> None:
    """The second half: grad = inv_std * (grad - mean(grad) - normalized * mean(grad * normalized))"""
    batch, lanes = worker.batch, lanes_of(layer.bias)
    stride, share = layer.grad.panel_stride, 1.0 / layer.units
    top, bottom = share_rows(batch.rows, lanes, batch.rank, batch.sharers)
    block, panels, inv_stds = _block_rows(layer), layer.panels, layer.inv_std
    lifts, tilts = worker.scratch, worker.scratch + block
    for start in range(top, bottom, block):
        rows = min(block, bottom - start)
        grad, normalized = at(layer.grad, start, 0), at(layer.z, start, 0)
        for row in range(rows):
            total, tilt = zero(grad), zero(grad)
            for panel in range(panels):
                place = row * lanes + panel * stride
                total += load(grad + place)
                tilt = fma(load(grad + place), load(normalized + place), tilt)
            lifts[row] = first_lane(sum_lanes(total) * share)
            tilts[row] = first_lane(sum_lanes(tilt) * -share)
        for panel in range(panels):
            real = _unpadded(layer, panel, splat(1.0, zero(grad)))
            for row in range(rows):
                place = row * lanes + panel * stride
                centred = fma(load(normalized + place), tilts[row], load(grad + place) - lifts[row])
                store(grad + place, centred * (real * inv_stds[start + row]))
