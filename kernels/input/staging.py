"""Staging the caller's dense rows as layer 0's output."""

from ..compiler.jit import inline, kernel
from ..compiler.memory import (
    is_set,
    lanes_of,
    load,
    load_float32,
    load_float64,
    load_uint8,
    prefetch,
    store,
    zero,
)
from ..compiler.vector import Pointer, Vector, fma, keep_first, sum_of
from ..layout import FLOAT32, UINT8, Matrix, Source

AHEAD_BYTES = 4096  # how far ahead of a shuffled read to prefetch


@inline
def sample_at(source: Source, position: int) -> int:
    return int(source.order[position]) if is_set(source.order) else position


@inline
def read_values(kind: int, row: Pointer, column: int, count: int, like: Vector) -> Vector:
    if kind == FLOAT32:
        return load_float32(row, column, count, like)
    if kind == UINT8:
        return load_uint8(row, column, count, like)
    return load_float64(row, column, count, like)


@kernel
def stage_rows(source: Source, first: int, rows: int, top: int, columns: int, staged: Matrix) -> bool:
    """Copy `rows` rows from position `first`, from panel `top` to `columns`. True if all is finite."""
    target, stride = staged.data, staged.panel_stride
    kind, center, scale, shift = source.kind, source.center, source.scale, source.shift
    lanes, probe = lanes_of(target), zero(target)
    whole, line_bytes = columns // lanes, lanes * (1 if kind == UINT8 else 4 if kind == FLOAT32 else 8)
    lookahead = min(AHEAD_BYTES // ((whole - top + 1) * line_bytes), 24) + 1
    data, row_bytes, last, left = source.data, source.row_bytes, source.rows - 1, columns - whole * lanes
    for row in range(rows):
        values = data + sample_at(source, first + row) * row_bytes
        ahead = data + sample_at(source, min(first + row + lookahead, last)) * row_bytes
        for panel in range(top, whole):
            prefetch(ahead + panel * line_bytes)
            x = read_values(kind, values, panel * lanes, lanes, probe) - load(center + panel * lanes)
            x = fma(x, scale, shift)
            store(target + (panel * stride + row * lanes), x)
            probe += x - x  # NaN unless x is finite
        prefetch(ahead + whole * line_bytes)
        if left:
            prefetch(ahead + (whole + 1) * line_bytes)  # a masked load waits even for lines that it ignores
            x = read_values(kind, values, whole * lanes, left, probe) - load(center + whole * lanes)
            x = fma(x, scale, shift)
            store(target + (whole * stride + row * lanes), keep_first(x, left, 0.0))
            probe += x - x
    return bool(sum_of(probe) == 0.0)
