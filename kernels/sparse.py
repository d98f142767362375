"""Lists of non-zero inputs: those of a batch of one row, and the caller's CSR rows."""

from .inputs import sample_at
from .jit import inline, kernel
from .layout import Lists, Source, Worker
from .memory import at, lanes_of, load, prefetch
from .shuffles import append_nonzero
from .vector import iota, where


@kernel
def list_row(worker: Worker, index: int) -> None:
    """List the non-zeros of the only row of a layer's output, after those of the layers below."""
    layer, lists = worker.batch.layers[index], worker.one_row
    values, stride = at(layer.output, 0, 0), layer.output.panel_stride
    lanes, last, numbers, kept = lanes_of(values), layer.panels - 1, lists.index, lists.value
    count = lists.start[index]
    for panel in range(last):
        count = append_nonzero(load(values + panel * stride), panel * lanes, numbers, kept, count)
    x = load(values + last * stride)
    x = where(iota(x) < layer.units - last * lanes, x, 0.0)
    lists.stop[index] = append_nonzero(x, last * lanes, numbers, kept, count)


@inline
def point_at_lists(worker: Worker, index: int) -> None:
    """Make the listed output of a layer the product's `a`."""
    if index == 0 and worker.csr:
        worker.product.lists = worker.batch.row_lists
    else:
        worker.product.lists = worker.one_row
        worker.product.lists.start += index
        worker.product.lists.stop += index


@inline
def point_at_csr(source: Source, first: int, rows: int, lists: Lists) -> None:
    """Make the caller's CSR rows the batch's lists, without copying them."""
    lists.index, lists.value = source.csr.index, source.csr.value
    for row in range(rows):
        sample = sample_at(source, first + row)
        lists.start[row], lists.stop[row] = source.csr.start[sample], source.csr.stop[sample]
        for entry in range(lists.start[row], lists.stop[row], lanes_of(lists.value)):
            prefetch(lists.index + entry)
            prefetch(lists.value + entry)
