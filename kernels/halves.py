"""The first layer as two halves of its inputs, for a layer with many more inputs than units.

A thread that owns a half stages, reads and updates only those inputs and their weights, and threads
exchange just the two partial products. One thread takes both halves, so the sum is always the same.
"""

from .inputs import stage_rows
from .jit import inline, kernel
from .layout import Lists, Worker
from .matmul import LISTED, choose_mode, multiply, strip_width
from .memory import at, lanes_of, load, store
from .sparse import point_at_csr
from .team import share


@inline
def my_part(worker: Worker, half: int) -> tuple[int, int, int, int]:
    """The input panels of a half, and the panels of units that this thread takes of it; maybe none."""
    layers, panels = worker.batch.layers, worker.batch.layers[1].panels
    first, last = share(2 * panels, worker.rank, worker.sharers)
    top, bottom = (worker.middle, layers[0].panels) if half else (0, worker.middle)
    return top, bottom, max(first - half * panels, 0), min(last - half * panels, panels)


@inline
def _pick(lists: Lists, rows: int, low: int, high: int, picked: Lists) -> None:
    """Copy the entries of inputs `low:high`."""
    index, value, count = lists.index, lists.value, 0
    for row in range(rows):
        picked.start[row] = count
        for entry in range(lists.start[row], lists.stop[row]):
            picked.index[count], picked.value[count] = index[entry], value[entry]
            count += (low <= index[entry]) & (index[entry] < high)
        picked.stop[row] = count


@kernel
def stage(worker: Worker) -> None:
    """Stage the inputs that this thread will read. That is faster than taking them from another's cache."""
    source, inputs, lanes = worker.job.source, worker.batch.layers[0], lanes_of(worker.scratch)
    if worker.csr:
        point_at_csr(source, worker.first, worker.rows, worker.batch.row_lists)
        return
    top, bottom = 0, inputs.panels
    if worker.middle:
        first, last = share(2 * worker.batch.layers[1].panels, worker.rank, worker.sharers)
        top = top if first < worker.batch.layers[1].panels else worker.middle
        bottom = bottom if last > worker.batch.layers[1].panels else worker.middle
    stage_rows(source, worker.first, worker.rows, top, min(bottom * lanes, inputs.units), inputs.output)
    for panel in range(top, bottom if worker.offset else top):  # the offset is one more row, below the batch
        store(at(inputs.output, worker.rows, panel), load(source.offset + panel * lanes))


@kernel
def multiply_half(worker: Worker, half: int) -> None:
    """This thread's part of `batch.partials[half]`. The epilogue must be the identity."""
    batch, product, lanes = worker.batch, worker.product, lanes_of(worker.scratch)
    top, bottom, first, last = my_part(worker, half)
    if first >= last:
        return
    layer, rows, mode = batch.layers[1], worker.rows, LISTED
    product.b, product.c = layer.weight, batch.partials[half]
    if worker.csr:
        _pick(batch.row_lists, rows, top * lanes, bottom * lanes, worker.halves[half])
        product.lists = worker.halves[half]
    else:
        product.a, product.depth = batch.layers[0].output, min(bottom * lanes, layer.inputs) - top * lanes
        mode = choose_mode(product.a, 0, rows, top, top + product.depth // lanes, product.depth, last - first)
        product.a.data, product.b.data = at(product.a, 0, top), at(product.b, top * lanes, 0)
    while first < last:
        width = strip_width(last - first, mode)
        multiply(product, 0, rows + worker.offset, first, width, mode)
        first += width
