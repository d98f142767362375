"""The losses that only some models use: probabilities as targets, and the caller's own functions."""

from ..compiler.jit import call_c, inline, plugin
from ..compiler.maths import log
from ..compiler.memory import at, lanes_of, load, load_first, store, zero
from ..compiler.system import FLUSH_DENORMALS, flush_denormals, restore_float_mode
from ..compiler.vector import Pointer, keep_first, splat, sum_of
from ..input.staging import sample_at
from ..layout import Matrix, Worker
from ..parallel.team import meet
from .softmax import exponentiate, find_tops


@plugin
def soft_cross_entropy(worker: Worker, start: int, stop: int) -> None:
    """loss = -target . log(softmax(z)) and grad = softmax(z) * sum(target) - target"""
    loss, tally, layer = worker.job.loss, worker.tally, worker.layers[worker.depth]
    lanes, units, tops = lanes_of(tally.loss), layer.units, tally.loss
    find_tops(layer, start, stop, tops, tally.hit)
    exponentiate(layer, start, stop, tops, layer.grad, tally.total)
    for row in range(start, stop):
        given = loss.targets + sample_at(worker.job.source, worker.batch.first + row) * units
        likeliest, mass = 0, 0.0
        for unit in range(units):
            likeliest = unit if given[unit] > given[likeliest] else likeliest
            mass += given[unit]
        share = (mass * (1.0 - loss.smoothing) + loss.smoothing) / tally.total[row]
        scale, value = tally.weight[row] * worker.batch.loss_scale, zero(tops)
        log_total = log(splat(tally.total[row], value))
        for panel in range(layer.panels):
            left, grad = units - panel * lanes, at(layer.grad, row, panel)
            target = load_first(given + panel * lanes, left) * (1.0 - loss.smoothing) + loss.smoothing / units
            target = keep_first(target, left, 0.0)
            store(grad, (load(grad) * share - target) * scale)
            value += target * (tops[row] - load(at(layer.output, row, panel)) + log_total)
        tally.loss[row], tally.total[row] = sum_of(value), 1.0
        tally.hit[row] = tally.hit[row] == likeliest


@inline
def _entry(matrix: Matrix, row: int, unit: int) -> Pointer:
    lanes = lanes_of(matrix.data)
    return at(matrix, row, unit // lanes) + (unit & (lanes - 1))


@plugin
def function_loss(worker: Worker, start: int, stop: int) -> None:
    """Hand `loss.function` each row as doubles: its outputs, its targets, then room for slopes and loss."""
    loss, tally, layer = worker.job.loss, worker.tally, worker.layers[worker.depth]
    units, z = layer.units, loss.room + worker.member.rank * loss.room_stride
    y, slopes = z + units, z + (units + loss.columns)
    for row in range(start, stop):
        sample = sample_at(worker.job.source, worker.batch.first + row)
        for unit in range(units):
            z[unit], slopes[unit] = _entry(layer.output, row, unit)[0], 0.0
        for column in range(loss.columns):
            y[column] = loss.targets[sample * loss.columns + column]
        for panel in range(layer.panels):
            store(at(layer.grad, row, panel), zero(tally.loss))
        tally.loss[row], tally.total[row], tally.hit[row] = 0.0, 1.0, 0.0
        if tally.weight[row] == 0.0:
            continue
        if not call_c(loss.function, z, units, loss.columns):
            loss.fault = sample + 1
            continue
        tally.loss[row], scale = slopes[units], tally.weight[row] * worker.batch.loss_scale
        for unit in range(units):
            _entry(layer.grad, row, unit)[0] = slopes[unit] * scale


@plugin
def ask_for_gradient(worker: Worker) -> None:
    """Let Python, on the thread that made this call, turn the outputs into `loss.targets`."""
    loss = worker.job.loss
    if worker.batch.rank == 0:
        mode = flush_denormals()
        restore_float_mode(mode & ~FLUSH_DENORMALS)
        loss.fault = 1  # until Python says otherwise
        call_c(loss.ask)
        restore_float_mode(mode)
    meet(worker)
