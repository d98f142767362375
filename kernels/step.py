"""One batch through the network, forward and backward, shared among `worker.sharers` threads.

Whoever computes a value adds its terms in the same order, so the split never changes a result.
"""

from .backward import dense_backward, dense_update, output_backward, scatters
from .forward import dense_forward, multiply_offset
from .inputs import stage_rows
from .jit import inline, kernel
from .layout import BATCH, CSR, IDENTITY, Layer, Worker
from .losses import add_totals, loss_rows
from .matmul import HEIGHTS
from .memory import at, lanes_of, load, store
from .sparse import list_columns, list_row, point_at_csr, sort_columns
from .team import barrier, share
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
    source, batch = worker.job.source, worker.batch
    inputs, lanes = batch.layers[0], lanes_of(worker.scratch)
    start, stop = _my_rows(worker)
    if source.kind == CSR:
        point_at_csr(source, worker.first, start, stop, batch.row_lists)
        return
    staged = inputs.output
    count, piece = start * (inputs.panels + 1) * lanes, 4 if worker.sparse else max(stop - start, 1)
    for top in range(start, stop, piece):  # rows are listed while they are still in L1
        rows = min(piece, stop - top)
        stage_rows(source, worker.first + top, rows, inputs.units, at(staged, top, 0), staged.panel_stride)
        for row in range(top, top + rows if worker.sparse else top):
            count = list_row(inputs, row, 0.0, batch.row_lists, count)
    if worker.offset and worker.rank == 0:  # the offset is one more row, below the batch
        for panel in range(inputs.panels):
            store(at(staged, worker.rows, panel), load(source.offset + panel * lanes))


@inline
def _list_columns(worker: Worker) -> None:
    batch = worker.batch
    if worker.job.source.kind != CSR:
        # Under batch statistics `grad` sums to zero down a column, so the offset row adds nothing.
        cancelled = batch.layers[1].batch_norm != 0 and worker.norm == BATCH
        first, last = share(batch.layers[0].panels, worker.sharers - 1 - worker.rank, worker.sharers)
        list_columns(worker, worker.rows + (worker.offset != 0 and not cancelled), first, last)
    elif worker.rank == worker.sharers - 1:
        sort_columns(batch.row_lists, worker.rows, batch.column_lists, batch.layers[0].units)


@inline
def _update(worker: Worker, index: int) -> None:
    layer, blocks = worker.batch.layers[index], worker.batch.layers[index - 1].panels
    top, bottom, first, last = 0, blocks, 0, layer.panels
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
    barrier(worker, sharers)
    if worker.sparse and worker.backward and not scatters(worker, 1):
        _list_columns(worker)
    for index in range(1, depth + 1):
        start, stop, first, last = _my_block(worker, layers[index])
        if index == 1 and worker.offset:
            multiply_offset(worker, job.source.offset, first, last)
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
