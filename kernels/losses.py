"""Losses and their gradients with respect to the last layer's output."""

import math

from .inputs import sample_at
from .jit import inline, kernel
from .layout import ABSOLUTE, BINARY, CROSS_ENTROPY, HUBER, POISSON, QUANTILE, SQUARED, Layer, Loss, Worker
from .maths import exp, log
from .memory import at, is_set, lanes_of, load, load_first, store, zero
from .vector import (
    Pointer,
    Vector,
    absolute,
    first_lane,
    first_true,
    iota,
    max_lanes,
    maximum,
    minimum,
    splat,
    sum_lanes,
    where,
)


@inline
def _logits(layer: Layer, row: int, panel: int) -> Vector:
    """A row's outputs in one panel, with minus infinity in the padding."""
    z = load(at(layer.output, row, panel))
    return where(iota(z) < layer.units - panel * lanes_of(layer.output.data), z, -math.inf)


@inline
def row_max(layer: Layer, row: int) -> Vector:
    top = _logits(layer, row, 0)
    for panel in range(1, layer.panels):
        top = maximum(top, _logits(layer, row, panel))
    return max_lanes(top)


@inline
def row_argmax(layer: Layer, row: int, top: Vector) -> int:
    """The first column that holds `top`."""
    lanes = lanes_of(layer.output.data)
    for panel in range(layer.panels):
        lane = first_true(_logits(layer, row, panel) == top)
        if lane < lanes:
            return int(panel * lanes + lane)
    return 0


@inline
def row_exp(layer: Layer, row: int, top: Vector, target: Pointer, stride: int) -> Vector:
    """Write exp(z - top) to `target`, a panel every `stride` values, and return the row's sum."""
    total = zero(target)
    for panel in range(layer.panels):
        e = exp(_logits(layer, row, panel) - top)
        store(target + panel * stride, e)
        total += e
    return sum_lanes(total)


@inline
def _cross_entropy(worker: Worker, layer: Layer, row: int, label: int, scale: float) -> None:
    """loss = log(sum(exp(z))) - target . z and grad = softmax(z) - target, for a smoothed one-hot target."""
    batch, smoothing = worker.batch, worker.job.loss.smoothing
    grad, stride = at(layer.grad, row, 0), layer.grad.panel_stride
    lanes, top = lanes_of(grad), row_max(layer, row)
    total = row_exp(layer, row, top, grad, stride)
    inverse, spread, shortfall = 1.0 / total, smoothing / layer.units, zero(grad)
    for panel in range(layer.panels):
        column = iota(top) + panel * lanes
        target = where(column == label, splat(1.0 - smoothing + spread, top), spread)
        target = where(column < layer.units, target, 0.0)
        shortfall += target * (top - load(at(layer.output, row, panel)))
        store(grad + panel * stride, (load(grad + panel * stride) * inverse - target) * scale)
    batch.row_total[row] = first_lane(total)
    batch.row_loss[row] = first_lane(sum_lanes(shortfall))
    batch.row_hit[row] = row_argmax(layer, row, top) == label


@inline
def _elementwise(loss: Loss, z: Vector, y: Vector, parameter: Vector) -> tuple[Vector, Vector]:
    """The loss of outputs z against targets y, and its slope in z."""
    error = z - y
    if loss.kind == SQUARED:
        return error * error * 0.5, error
    if loss.kind == BINARY:
        y = y * (1.0 - loss.smoothing) + loss.smoothing * 0.5
        tail = exp(0.0 - absolute(z))
        value = maximum(z, 0.0) - z * y + log(tail + 1.0)
        return minimum(value, loss.cap), where(z < 0.0, tail, 1.0) / (tail + 1.0) - y
    if loss.kind == POISSON:  # half the deviance; z is the log of the rate
        rate = exp(z)
        return rate - y + y * (log(maximum(y, 1e-30)) - z), rate - y
    if loss.kind == HUBER:
        slope = minimum(maximum(error, 0.0 - parameter), parameter)
        return slope * (error - slope * 0.5), slope
    if loss.kind in (ABSOLUTE, QUANTILE):
        below = parameter if loss.kind == QUANTILE else splat(1.0, z)
        above = 1.0 - parameter if loss.kind == QUANTILE else below
        slope = where(error > 0.0, above, where(error < 0.0, 0.0 - below, 0.0))
        return slope * error, slope
    return z * y, y  # linear: y picks the outputs to differentiate


@kernel
def loss_rows(worker: Worker, start: int, stop: int) -> None:
    """Each row's loss and hit, and the last layer's `grad`."""
    job, batch = worker.job, worker.batch
    layer = batch.layers[batch.depth]
    lanes, units = lanes_of(layer.bias), layer.units
    for row in range(start, stop):
        sample = sample_at(job.source, worker.first + row)
        weight = float(job.weights[sample]) if is_set(job.weights) else 1.0
        batch.row_weight[row] = weight
        scale = weight * worker.loss_scale
        if job.loss.kind == CROSS_ENTROPY:
            _cross_entropy(worker, layer, row, job.labels[sample], scale)
            continue
        total, hits = zero(layer.bias), zero(layer.bias)
        for panel in range(layer.panels):
            left = units - panel * lanes
            z = load(at(layer.output, row, panel))
            y = load_first(job.targets + (sample * units + panel * lanes), left)
            value, slope = _elementwise(job.loss, z, y, load(job.loss.parameter + panel * lanes))
            real = iota(z) < left
            store(at(layer.grad, row, panel), where(real, slope * scale, 0.0))
            total += where(real, value, 0.0)
            if job.loss.kind == BINARY:
                hit = where(y > 0.5, splat(1.0, z), 0.0)
                hits += where(real, where(z > 0.0, hit, 1.0 - hit), 0.0)
        batch.row_total[row] = 1.0
        batch.row_loss[row] = first_lane(sum_lanes(total))
        batch.row_hit[row] = first_lane(sum_lanes(hits)) / units


@kernel
def add_totals(worker: Worker, totals: Pointer, scale: float) -> None:
    """totals += scale * the batch's weighted sums of loss and hits."""
    batch, loss = worker.batch, worker.job.loss
    cap = loss.cap if loss.kind == CROSS_ENTROPY else math.inf
    losses, hits = zero(batch.row_loss), zero(batch.row_loss)
    for row in range(0, worker.rows, lanes_of(batch.row_loss)):
        weight = load_first(batch.row_weight + row, worker.rows - row)
        value = minimum(load(batch.row_loss + row) + log(load(batch.row_total + row)), cap)
        losses += where(weight > 0.0, value * weight, 0.0)
        hits += load(batch.row_hit + row) * weight
    totals[0] += scale * first_lane(sum_lanes(losses))
    totals[1] += scale * first_lane(sum_lanes(hits))
