"""The first layer as two halves of its inputs, for a layer with many more inputs than units.

A thread that owns a half stages, reads and updates only those inputs and their weights, and threads
exchange just the two partial products. One thread takes both halves, so the sum is always the same.
"""

from .jit import inline, kernel
from .layout import Lists, Worker
from .matmul import LISTED, choose_mode, multiply, strip_width
from .memory import at, lanes_of
from .team import share


@inline
def my_part(worker: Worker, half: int) -> tuple[int, int, int, int]:
    """The input panels of a half, and the panels of units that this thread takes of it; maybe none."""
    layers, panels = worker.batch.layers, worker.batch.layers[1].panels
    first, last = share(2 * panels, worker.rank, worker.sharers)
    top, bottom = (worker.middle, layers[0].panels) if half else (0, worker.middle)
    return top, bottom, max(first - half * panels, 0), min(last - half * panels, panels)


@inline
def takes_part(worker: Worker, half: int) -> bool:
    _, _, first, last = my_part(worker, half)
    return first < last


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
def multiply_half(worker: Worker, half: int) -> None:
    """This thread's part of `batch.partials[half]`. The epilogue must be the identity."""
    batch, product, lanes = worker.batch, worker.product, lanes_of(worker.scratch)
    top, bottom, first, last = my_part(worker, half)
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
