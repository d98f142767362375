"""Lists of the non-zero inputs, by row for the forward pass and by column for the weight gradient."""

from .inputs import sample_at
from .jit import inline, kernel
from .layout import Layer, Lists, Source, Worker
from .memory import at, lanes_of, load, store
from .shuffles import append_nonzero, transpose
from .vector import fma, iota, where


@kernel
def list_row(layer: Layer, row: int, level: float, lists: Lists, count: int) -> int:
    """List the non-zeros of output[row] - level from entry `count` on. Returns where the list ends."""
    values, stride, index, value = (
        at(layer.output, row, 0),
        layer.output.panel_stride,
        lists.index,
        lists.value,
    )
    lanes, last = lanes_of(values), layer.panels - 1
    lists.start[row] = count
    for panel in range(last):
        count = append_nonzero(load(values + panel * stride) - level, panel * lanes, index, value, count)
    x = load(values + last * stride) - level
    count = append_nonzero(
        where(iota(x) < layer.units - last * lanes, x, 0.0), last * lanes, index, value, count
    )
    lists.stop[row] = count
    return count


@inline
def point_at_csr(source: Source, first: int, start: int, stop: int, lists: Lists) -> None:
    """Make the caller's CSR rows the batch's lists, without copying them."""
    lists.index, lists.value = source.csr.index, source.csr.value
    for row in range(start, stop):
        sample = sample_at(source, first + row)
        lists.start[row], lists.stop[row] = source.csr.start[sample], source.csr.stop[sample]


@kernel
def list_columns(worker: Worker, rows: int, first: int, last: int) -> None:
    """List the non-zeros of each staged column in panels `first:last`."""
    staged, lists, scratch = worker.batch.layers[0].output, worker.batch.column_lists, worker.scratch
    lanes, index, value = lanes_of(scratch), lists.index, lists.value
    whole = (rows - 1) // lanes * lanes
    count = first * lanes * (rows + 1)  # each panel has room for a spare vector
    for panel in range(first, last):
        for row in range(0, rows, lanes):
            transpose(at(staged, row, panel), lanes, scratch + row * lanes, lanes)
        for lane in range(lanes):
            column = scratch + lane * lanes
            lists.start[panel * lanes + lane] = count
            for row in range(0, whole, lanes):
                count = append_nonzero(load(column + row * lanes), row, index, value, count)
            x = load(column + whole * lanes)
            count = append_nonzero(where(iota(x) < rows - whole, x, 0.0), whole, index, value, count)
            lists.stop[panel * lanes + lane] = count


@kernel
def sort_columns(by_row: Lists, rows: int, by_column: Lists, columns: int) -> None:
    """Turn lists by row into lists by column, by a counting sort."""
    start, stop, index, value = by_column.start, by_column.stop, by_column.index, by_column.value
    for column in range(columns):
        stop[column] = 0
    for row in range(rows):
        for entry in range(by_row.start[row], by_row.stop[row]):
            stop[by_row.index[entry]] += 1
    count = 0
    for column in range(columns):
        start[column] = count
        count += stop[column]
        stop[column] = start[column]
    for row in range(rows):
        for entry in range(by_row.start[row], by_row.stop[row]):
            slot = stop[by_row.index[entry]]
            stop[by_row.index[entry]] = slot + 1
            index[slot], value[slot] = row, by_row.value[entry]


@kernel
def scatter(worker: Worker, layer: Layer, lists: Lists, first: int, last: int) -> None:
    """weight -= rate * input.T @ grad for panels `first:last`, touching only the listed rows of the weights."""
    weights, rate = layer.weight.data + worker.weight_rule.stride, worker.weight_rule.rate
    row_stride, stride, grad_stride = (
        layer.weight.row_stride,
        layer.weight.panel_stride,
        layer.grad.panel_stride,
    )
    index, value = lists.index, lists.value
    for row in range(worker.rows):
        grad, start, stop = at(layer.grad, row, 0), lists.start[row], lists.stop[row]
        for panel in range(first, last, 2):  # two at a time halves the reading of the list
            pair, weight = panel + 1 < last, weights + panel * stride
            left = load(grad + panel * grad_stride) * -rate
            right = load(grad + (panel + pair) * grad_stride) * -rate
            for entry in range(start, stop):
                line, x = weight + index[entry] * row_stride, value[entry]
                store(line, fma(left, x, load(line)))
                if pair:
                    store(line + stride, fma(right, x, load(line + stride)))
