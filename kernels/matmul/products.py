"""Matrix products over a strip of panels, cut into the tiles that `tile` generates.

The left operand is DENSE, or has its zeros skipped: MASKED finds them as it goes, LISTED is given the
rest. All three give the same bits, so each thread is free to choose the fastest. A NARROW one has been
rounded to integers, by `narrow`.
"""

from ..compiler.jit import kernel
from ..compiler.memory import at, lanes_of, load, zero
from ..compiler.target import TILES
from ..compiler.vector import splat, sum_of, where
from ..layout import DENSE, LISTED, MASKED, NARROW, Affine, Axpy, Matrix, Operand
from . import tile
from .cutting import Part, next_tiles, strip_end
from .narrow import multiply_narrow, multiply_narrow_transposed
from .tile import SPAN

IN_FLIGHT, SAMPLE_LINES = TILES.in_flight, 16

_rows = tile.generate(tile.ROWS, tile.AFFINE)
_row_mask = tile.generate(tile.ROW_MASK, tile.AFFINE)
_list = tile.generate(tile.LIST, tile.AFFINE)
_columns = tile.generate(tile.COLUMNS, tile.AXPY)
_column_mask = tile.generate(tile.COLUMN_MASK, tile.AXPY)
_scatter = tile.generate(tile.LIST, tile.SCATTER)


@kernel
def choose_form(a: Matrix, sample: Part, depth: int, panels: int) -> int:
    """DENSE or MASKED for a result `panels` wide, by a sample of a part of `a`."""
    start, stop, first, last = sample
    if panels < 2 or depth < 16 or first >= last:
        return DENSE
    lanes, zeros = lanes_of(a.data), zero(a.data)
    for i in range(SAMPLE_LINES):
        row = start + ((i * 40503 & 0xFFFF) * (stop - start) >> 16)  # golden-ratio steps
        line = load(at(a, row, first + i * (last - first) // SAMPLE_LINES))
        zeros += where(line == 0.0, splat(1.0, zeros), 0.0)
    density, width = 1 - sum_of(zeros) / (SAMPLE_LINES * lanes), strip_end(0, panels, MASKED)
    # A cost for each non-zero and for each mask, in units of a dense tile's time for one value and panel.
    # Few rows also wait for their weights, which a dense tile would stream.
    each = max(width, IN_FLIGHT) + 1.5 + 3 * width / (stop - start)
    cost = density * each + (6 * IN_FLIGHT + 3 * width) / min(depth, SPAN)
    return MASKED if cost < width else DENSE


@kernel
def multiply(a: Operand, b: Matrix, c: Matrix, epilogue: Affine, strip: Part) -> None:
    """c[strip] = epilogue(a @ b)"""
    start, stop, panel, end = strip
    width, depth = end - panel, a.depth
    if a.form == LISTED:
        _list(a, b, c, epilogue, 0, depth, start, stop - start, panel, 1, width)
    elif a.form == NARROW:
        multiply_narrow(a.narrowed, b, c, epilogue, depth, strip)
    elif a.form == MASKED:
        for first in range(0, depth, SPAN):
            last = min(first + SPAN, depth)
            _row_mask(a, b, c, epilogue, first, last, start, stop - start, panel, 1, width)
    else:
        while start < stop:
            height, count = next_tiles(stop - start)
            _rows(a, b, c, epilogue, 0, depth, start, count, panel, height, width)
            start += height * count


@kernel
def multiply_part(a: Operand, b: Matrix, c: Matrix, epilogue: Affine, part: Part) -> None:
    """`multiply`, for any number of panels."""
    start, stop, first, last = part
    while first < last:
        end = strip_end(first, last, a.form)
        multiply(a, b, c, epilogue, (start, stop, first, end))
        first = end


@kernel
def multiply_transposed(
    a: Operand, b: Matrix, c: Matrix, epilogue: Axpy, terms: tuple[int, int], strip: Part
) -> None:
    """c[strip] = epilogue(a.T @ b), over a range of the terms. The strip's first row begins a panel of a.

    A sum over only some of the terms, or a MASKED one over more than SPAN, needs the epilogue (1, 0).
    """
    start, stop, panel, end = strip
    (first, last), width, lanes = terms, end - panel, lanes_of(c.data)
    if a.form == NARROW:
        multiply_narrow_transposed(a.narrowed, c, epilogue, terms, strip)
        return
    if a.form == MASKED:
        for top in range(first, last, SPAN):
            _column_mask(a, b, c, epilogue, top, min(top + SPAN, last), start, stop - start, panel, 1, width)
        return
    while start < stop:
        height, count = next_tiles(min(stop - start, lanes - (start & (lanes - 1))))
        _columns(a, b, c, epilogue, first, last, start, count, panel, height, width)
        start += height * count


@kernel
def scatter(a: Operand, b: Matrix, c: Matrix, alpha: float, first: int, last: int) -> None:
    """c[:, first:last] += alpha * a.T @ b for a LISTED `a`, touching only the listed rows of c."""
    while first < last:
        end = strip_end(first, last, LISTED)
        _scatter(a, c, b, Axpy(alpha, 1.0), 0, 0, 0, a.depth, first, 1, end - first)
        first = end
