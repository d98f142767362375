"""Entry: inference. A block of rows goes through every layer, so memory does not grow with the input."""

from typing import Any

from .compiler.jit import address_of, kernel
from .compiler.maths import exp, sigmoid
from .compiler.memory import address, at, data_of, is_set, lanes_of, load, store_first
from .compiler.system import atomic_add
from .compiler.vector import Pointer, fma
from .layout import ARGMAX, LOGISTIC, NO_LINK, SOFTMAX, Layer, Request, Worker
from .ops.softmax import exponentiate, find_tops
from .parallel.pool import work_together
from .parallel.team import claim
from .step import forward


@kernel
def _write(worker: Worker, layer: Layer, link: int, output: Pointer, stride: int) -> None:
    """The link function of the layer's output, to rows `stride` apart."""
    tally, rows, lanes = worker.tally, worker.batch.rows, lanes_of(output)
    if link == ARGMAX:
        find_tops(layer, 0, rows, tally.loss, output)
        return
    if link == SOFTMAX:
        find_tops(layer, 0, rows, tally.loss, tally.hit)
        exponentiate(layer, 0, rows, tally.loss, layer.output, tally.total)
    totals, loss = tally.total, worker.job.loss
    unscale = is_set(loss.spread) and layer.number == worker.depth
    for panel in range(layer.panels):
        values, left = at(layer.output, 0, panel), layer.units - panel * lanes
        for row in range(rows):
            z = load(values + row * lanes)
            if link == SOFTMAX:
                z *= 1.0 / totals[row]
            elif link != NO_LINK:
                z = sigmoid(z) if link == LOGISTIC else exp(z)
            elif unscale:
                z = fma(z, load(loss.spread + panel * lanes), load(loss.mean + panel * lanes))
            store_first(output + (row * stride + panel * lanes), z, left)


@kernel
def _take_part(request: Request, rank: int) -> None:
    """Threads claim blocks as they come free, so a slow or late one costs next to nothing."""
    worker, rows = request.workers[rank], request.job.source.rows
    while True:
        first, stop = claim(request.job.team, request.block_rows, rows)
        if first == stop:
            return
        worker.batch.first, worker.batch.rows = first, stop - first
        if not forward(worker, request.depth):
            atomic_add(request.faults, 1)
        output = request.output + first * request.width
        _write(worker, worker.layers[request.depth], request.link, output, request.width)


def predict(request: Request, rows: Any, output: Any, depth: int, link: int) -> bool:
    """Fill `output` from the first `depth` layers. Returns whether the input was finite.

    `rows` is the input as an array of the model's type. If it is empty, the job's source describes it.
    """
    source = request.job.source
    if len(rows):
        source.data, source.row_bytes, source.rows = data_of(rows, source.data), rows.strides[0], len(rows)
    request.depth, request.link, request.faults[0] = depth, link, 0
    request.output, request.width = data_of(output, request.output), output.shape[1]
    work_together(request.job.team, request.threads, address_of(_take_part, request, 0), address(request))
    return bool(request.faults[0] == 0)
