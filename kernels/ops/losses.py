"""Losses and their gradients with respect to the last layer's output."""

import math

from ..compiler.jit import inline, kernel
from ..compiler.maths import exp, log
from ..compiler.memory import at, is_set, lanes_of, load, load_first, prefetch, store, zero
from ..compiler.vector import (
    Pointer,
    Vector,
    first_lane,
    iota,
    keep_first,
    maximum,
    minimum,
    splat,
    sum_of,
    where,
)
from ..input.staging import sample_at
from ..layout import (
    ABSOLUTE,
    BINARY,
    CROSS_ENTROPY,
    FUNCTION,
    HUBER,
    LINEAR,
    POISSON,
    QUANTILE,
    SOFT,
    SQUARED,
    Layer,
    Loss,
    Worker,
)
from .own_losses import function_loss, soft_cross_entropy
from .softmax import exponentiate, find_tops


@inline
def _cross_entropy(worker: Worker, layer: Layer, start: int, stop: int) -> None:
    """loss = log(sum(exp(z))) - target . z and grad = softmax(z) - target, for a smoothed one-hot target."""
    tally, smoothing, loss_scale = worker.tally, worker.job.loss.smoothing, worker.batch.loss_scale
    losses, totals, hits, weights = tally.loss, tally.total, tally.hit, tally.weight
    find_tops(layer, start, stop, losses, hits)
    exponentiate(layer, start, stop, losses, layer.grad, totals)
    output, grad, stride, lanes = layer.output.data, layer.grad.data, layer.grad.panel_stride, lanes_of(hits)
    units, panels = layer.units, layer.panels
    labels, spread = tally.label, splat(smoothing / units, zero(grad))
    for row in range(start, stop):
        label, scale, shortfalls = labels[row], weights[row] * loss_scale, 0.0
        z, g, share = output + row * lanes, grad + row * lanes, scale / totals[row]
        for panel in range(panels):
            column = iota(spread) + panel * lanes
            target = where(column == label, spread + (1.0 - smoothing), where(column < units, spread, 0.0))
            store(g + panel * stride, load(g + panel * stride) * share - target * scale)
            if smoothing:
                shortfalls += sum_of(where(column < units, losses[row] - load(z + panel * stride), 0.0))
        shortfall = losses[row] - z[(label & -lanes) // lanes * stride + (label & (lanes - 1))]
        losses[row] = (1.0 - smoothing) * shortfall + first_lane(spread) * shortfalls
        hits[row] = hits[row] == label


@inline
def _elementwise(loss: Loss, z: Vector, y: Vector, parameter: Vector) -> tuple[Vector, Vector]:
    """The loss of outputs z against targets y, and its slope in z."""
    error = z - y
    if loss.kind == SQUARED:
        return error * error * 0.5, error
    if loss.kind == BINARY:
        y = y * (1.0 - loss.smoothing) + loss.smoothing * 0.5
        tail = exp(0.0 - abs(z))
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


@inline
def _sum_of_outputs(worker: Worker, layer: Layer, start: int, stop: int) -> None:
    source, loss, batch, tally = worker.job.source, worker.job.loss, worker.batch, worker.tally
    lanes, units = lanes_of(tally.loss), layer.units
    for row in range(start, stop):
        given = loss.targets + sample_at(source, batch.first + row) * loss.columns
        scale, total, hits = tally.weight[row] * batch.loss_scale, zero(given), zero(given)
        for panel in range(layer.panels):
            column, left = panel * lanes, units - panel * lanes
            z, y = load(at(layer.output, row, panel)), load_first(given + column, left)
            if is_set(loss.spread):  # the output is in standard deviations
                spread = load(loss.spread + column)
                y = y * spread if loss.kind == LINEAR else (y - load(loss.mean + column)) / spread
            value, slope = _elementwise(loss, z, y, load(loss.parameter + column))
            weight = keep_first(splat(1.0, z), left, 0.0)
            if loss.columns > units:
                weight = load_first(given + (units + column), left)
            counts = weight > 0.0
            store(at(layer.grad, row, panel), where(counts, slope * scale * weight, 0.0))
            total += where(counts, value * weight, 0.0)
            if loss.kind == BINARY:
                hit = where(y > 0.5, weight, 0.0)
                hits += where(z > 0.0, hit, weight - hit)
        tally.total[row] = 1.0
        tally.loss[row] = sum_of(total)
        tally.hit[row] = sum_of(hits) / units


@inline
def is_declined(loss: Loss) -> bool:
    """Whether Python was asked for the gradient and gave none, which ends the step."""
    return loss.ask != 0 and loss.fault != 0


@kernel
def loss_rows(worker: Worker, start: int, stop: int) -> None:
    """Each row's loss and hit, and the last layer's `grad`."""
    source, loss, batch, tally = worker.job.source, worker.job.loss, worker.batch, worker.tally
    layer = worker.layers[worker.depth]
    weights, labels = loss.weights, loss.labels
    for row in range(start, stop):
        sample = sample_at(source, batch.first + row)
        tally.weight[row] = weights[sample] if is_set(weights) else 1.0
        in_next_batch = sample_at(source, min(batch.first + batch.rows + row, source.rows - 1))
        if loss.kind == CROSS_ENTROPY:
            tally.label[row] = labels[sample]
            prefetch(labels + in_next_batch)
        else:
            prefetch(loss.targets + in_next_batch * loss.columns)
    if loss.kind == CROSS_ENTROPY:
        _cross_entropy(worker, layer, start, stop)
    elif loss.kind == SOFT:
        soft_cross_entropy(worker, start, stop)
    elif loss.kind == FUNCTION:
        function_loss(worker, start, stop)
    else:
        _sum_of_outputs(worker, layer, start, stop)


@kernel
def add_totals(worker: Worker, totals: Pointer, scale: float) -> None:
    """totals += scale * the batch's weighted sums of loss and hits."""
    tally, loss, rows = worker.tally, worker.job.loss, worker.batch.rows
    cap = loss.cap if loss.kind == CROSS_ENTROPY else math.inf
    losses, hits = zero(tally.loss), zero(tally.loss)
    for row in range(0, rows, lanes_of(tally.loss)):
        weight = load_first(tally.weight + row, rows - row)
        value = minimum(load(tally.loss + row) + log(load(tally.total + row)), cap)
        losses += where(weight > 0.0, value * weight, 0.0)
        hits += load(tally.hit + row) * weight
    totals[0] += scale * sum_of(losses)
    totals[1] += scale * sum_of(hits)
