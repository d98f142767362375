"""One batch through the network, forward and backward, shared among `worker.sharers` threads.

Whoever computes a value adds its terms in the same order, so the split never changes a result.
"""

import math

from .backward import dense_backward, output_backward
from .deferred import catch_up, update_present
from .forward import dense_forward, set_epilogue
from .halves import multiply_half, my_part, takes_part
from .inputs import stage_rows
from .jit import inline, kernel
from .layout import IDENTITY, Layer, Worker
from .losses import add_totals, loss_rows
from .matmul import HEIGHTS
from .memory import at, lanes_of, load, store
from .sparse import point_at_csr
from .team import barrier, share
from .update import dense_update, scatters, update_bias
from .vector import Pointer


@inline
def _my_rows(worker: Worker) -> tuple[int, int]:
    tile = HEIGHTS[0]
    start, stop = share((worker.rows + tile - 1) // tile, worker.rank, worker.sharers)
    return min(start * tile, worker.rows), min(stop * tile, worker.rows)


@inline
def _splits_evenly(panels: int, sharers: int) -> bool:
    return sharers == 1 or panels % sharers == 0 or panels > 3 * sharers


@kernel
def _my_block(worker: Worker, layer: Layer) -> tuple[int, int, int, int]:
    """This thread's rows and panels of a layer. Owning panels keeps their weights in its own cache."""
    if layer.batch_norm or worker.rows < 16 * worker.sharers or _splits_evenly(layer.panels, worker.sharers):
        first, last = share(layer.panels, worker.rank, worker.sharers)
        return 0, worker.rows, first, last
    start, stop = _my_rows(worker)
    return start, stop, 0, layer.panels


@kernel
def _stage(worker: Worker) -> None:
    """Stage the inputs that this thread will read. That is faster than taking them from another's cache."""
    source, inputs, lanes = worker.job.source, worker.batch.layers[0], lanes_of(worker.scratch)
    if worker.csr:
        point_at_csr(source, worker.first, worker.rows, worker.batch.row_lists)
        return
    top, bottom = 0, inputs.panels
    if worker.middle:
        top = top if takes_part(worker, 0) else worker.middle
        bottom = bottom if takes_part(worker, 1) else worker.middle
    stage_rows(source, worker.first, worker.rows, top, min(bottom * lanes, inputs.units), inputs.output)
    for panel in range(top, bottom if worker.offset else top):  # the offset is one more row, below the batch
        store(at(inputs.output, worker.rows, panel), load(source.offset + panel * lanes))


@inline
def _update(worker: Worker, index: int) -> None:
    layer, blocks = worker.batch.layers[index], worker.batch.layers[index - 1].panels
    top, bottom, first, last = 0, blocks, 0, layer.panels
    if index == 1 and worker.job.window:
        if worker.rank == 0 and not layer.batch_norm:
            update_bias(worker, layer, first, last, True)
        update_present(worker)
        return
    if index == 1 and worker.middle:
        for half in range(2):
            top, bottom, first, last = my_part(worker, half)
            if first < last:
                dense_update(worker, index, top, bottom, first, last)
        return
    by_row = layer.weight.row_stride > layer.weight.panel_stride
    if scatters(worker, index) or (_splits_evenly(layer.panels, worker.sharers) and not by_row):
        first, last = share(layer.panels, worker.rank, worker.sharers)
    else:
        top, bottom = share(blocks, worker.rank, worker.sharers)
    if top < bottom:
        dense_update(worker, index, top, bottom, first, last)


@kernel
def run_batch(worker: Worker, totals: Pointer, totals_scale: float) -> None:
    """The rows `worker.first:worker.first + worker.rows`. The caller ends it with a barrier."""
    job, layers, depth, sharers = worker.job, worker.batch.layers, worker.batch.depth, worker.sharers
    _stage(worker)
    if job.window:
        catch_up(worker)
        barrier(worker, sharers)
    if worker.middle:
        set_epilogue(worker, worker.ones, worker.zeros, -math.inf)
        for half in range(2):
            if takes_part(worker, half):
                multiply_half(worker, half)
        barrier(worker, sharers)
    for index in range(1, depth + 1):
        start, stop, first, last = _my_block(worker, layers[index])
        dense_forward(worker, index, start, stop, first, last)
        barrier(worker, sharers)
    if not job.scored:
        return
    start, stop = _my_rows(worker)
    loss_rows(worker, start, stop)
    barrier(worker, sharers)
    if worker.rank == sharers - 1:
        add_totals(worker, totals, totals_scale)
    if not worker.backward:
        return
    top = layers[depth]
    if top.batch_norm or top.activation != IDENTITY or top.dropout > 0:
        start, stop, first, last = _my_block(worker, top)
        output_backward(worker, top, start, stop, first, last)
        barrier(worker, sharers)
    for index in range(depth, 0, -1):
        if index > 1 or job.to_input:
            start, stop, first, last = _my_block(worker, layers[index - 1])
            dense_backward(worker, index, start, stop, first, last)
            barrier(worker, sharers)  # the weights have been read; now they may change
        if not job.to_input:
            _update(worker, index)
