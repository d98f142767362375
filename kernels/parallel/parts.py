"""Which part of a matrix each thread takes. Whoever computes a value adds its terms in the same order, so
the split never changes a result. These functions take plain numbers, and also run in Python.
"""

from ..compiler.jit import inline, kernel
from ..matmul.cutting import HEIGHTS, Part

TILE_ROWS = HEIGHTS[0]
WORTH_A_SPLIT = 0.86  # of the longest part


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
def _row_groups(most: int, panels: int, sharers: int) -> int:
    """As few as keep the threads busy, since owning panels keeps their weights in a thread's own cache."""
    best, least = 1, float((panels + sharers - 1) // sharers)
    for groups in range(2, min(most, sharers) + 1):
        across = sharers // groups
        longest = (panels + across - 1) // across / groups
        if across * groups == sharers and longest < WORTH_A_SPLIT * least:
            best, least = groups, longest
    return best


@kernel
def grid_part(rows: int, unit: int, least_rows: int, panels: int, rank: int, sharers: int) -> Part:
    """A thread's rows, in whole units, and panels. A row group has about `least_rows` or more."""
    if sharers == 1:
        return 0, rows, 0, panels
    groups = _row_groups(rows // least_rows, panels, sharers)
    start, stop = share_rows(rows, unit, rank % groups, groups)
    first, last = share(panels, rank // groups, sharers // groups)
    return start, stop, first, last


@inline
def output_part(rows: int, panels: int, normed: bool, rank: int, sharers: int) -> Part:
    """Of a product that gives a layer's output or its gradient. Splitting a norm's rows costs a barrier."""
    return grid_part(rows, TILE_ROWS, 64 if normed else 16, panels, rank, sharers)


@inline
def weight_part(inputs: int, lanes: int, panels: int, by_row: bool, rank: int, sharers: int) -> Part:
    """Of a layer's weights, to update."""
    if by_row:
        start, stop = share_rows(inputs, lanes, rank, sharers)
        return start, stop, 0, panels
    return grid_part(inputs, lanes, lanes, panels, rank, sharers)
