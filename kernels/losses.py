"""Losses and their gradients with respect to the last layer's output."""

import math

from .inputs import sample_at
from .jit import inline, kernel
from .layout import ABSOLUTE, BINARY, CROSS_ENTROPY, HUBER, POISSON, QUANTILE, SQUARED, Layer, Loss, Worker
from .maths import exp, log
from .memory import at, is_set, lanes_of, load, load_first, prefetch, store, zero
from .softmax import exponentiate, find_tops
from .vector import Pointer, Vector, absolute, first_lane, iota, maximum, minimum, splat, sum_lanes, where


@inline
def _cross_entropy(worker: Worker, layer: Layer, start: int, stop: int) -> None:
    """loss = log(sum(exp(z))) - target . z and grad = softmax(z) - target, for a smoothed one-hot target."""
    job, batch = worker.job, worker.batch
    losses, totals, hits, weights = batch.row_loss, batch.row_total, batch.row_hit, batch.row_weight
    find_tops(layer, start, stop, losses, hits)
    exponentiate(layer, start, stop, losses, layer.grad, totals)
    output, grad, stride, lanes = layer.output.data, layer.grad.data, layer.grad.panel_stride, lanes_of(hits)
    units, panels, smoothing, loss_scale = layer.units, layer.panels, job.loss.smoothing, worker.loss_scale
    labels, spread = batch.row_label, splat(smoothing / units, zero(grad))
    for row in range(start, stop):
        label, scale, mean = labels[row], weights[row] * loss_scale, 0.0
        z, g, share = output + row * lanes, grad + row * lanes, scale / totals[row]
        for panel in range(panels):
            column = iota(spread) + panel * lanes
            target = where(column == label, spread + (1.0 - smoothing), where(column < units, spread, 0.0))
            store(g + panel * stride, load(g + panel * stride) * share - target * scale)
            if smoothing:
                mean += first_lane(
                    sum_lanes(where(column < units, losses[row] - load(z + panel * stride), 0.0))
                )
        shortfall = losses[row] - z[(label & -lanes) // lanes * stride + (label & (lanes - 1))]
        losses[row], hits[row] = (1.0 - smoothing) * shortfall + first_lane(spread) * mean, hits[row] == label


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
    source, weights, labels = job.source, job.weights, job.labels
    for row in range(start, stop):
        sample = sample_at(source, worker.first + row)
        batch.row_weight[row] = weights[sample] if is_set(weights) else 1.0
        upcoming = sample_at(
            source, min(worker.first + worker.rows + row, source.rows - 1)
        )  # in the next batch
        if job.loss.kind == CROSS_ENTROPY:
            batch.row_label[row] = labels[sample]
            prefetch(labels + upcoming)
        else:
            prefetch(job.targets + upcoming * units)
    if job.loss.kind == CROSS_ENTROPY:
        _cross_entropy(worker, layer, start, stop)
        return
    for row in range(start, stop):
        sample, scale = sample_at(job.source, worker.first + row), batch.row_weight[row] * worker.loss_scale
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
