"""Which part of a matrix each thread takes. Whoever computes a value adds its terms in the same order, so
the split never changes a result. These functions take plain numbers, and also run in Python.
"""

from ..compiler.jit import inline, kernel
from ..matmul.cutting import HEIGHTS, Part

TILE_ROWS = HEIGHTS[0]


@inline
def share(count: int, rank: int, sharers: int) -> tuple[int, int]:
    """The range that one of `sharers` takes of `count` items. Rank 0 takes the larger part."""
    if sharers == 1:
        return 0, count
    return (count * rank + sharers - 1) // sharers, (count * (rank + 1) + sharers - 1) // sharers


@kernel
def share_rows(rows: int, unit: int, rank: int, sharers: int) -> tuple[int, int]:
    """A share of the rows, in whole units."""
    start, stop = share((rows + unit - 1) // unit, rank, sharers)
    return min(start * unit, rows), min(stop * unit, rows)


@inline
def _splits_evenly(panels: int, sharers: int) -> bool:
    return sharers == 1 or panels % sharers == 0 or panels > 3 * sharers


@kernel
def output_part(rows: int, panels: int, whole_columns: bool, rank: int, sharers: int) -> Part:
    """Of a layer's output or its gradient. Owning panels keeps their weights in the thread's own cache."""
    if whole_columns or rows < 16 * sharers or _splits_evenly(panels, sharers):
        first, last = share(panels, rank, sharers)
        return 0, rows, first, last
    start, stop = share_rows(rows, TILE_ROWS, rank, sharers)
    return start, stop, 0, panels


@kernel
def weight_part(inputs: int, lanes: int, panels: int, by_row: bool, rank: int, sharers: int) -> Part:
    """Of a layer's weights, to update."""
    if _splits_evenly(panels, sharers) and not by_row:
        first, last = share(panels, rank, sharers)
        return 0, inputs, first, last
    start, stop = share_rows(inputs, lanes, rank, sharers)
    return start, stop, 0, panels
