"""Matrix products over a strip of panels, cut into the tiles that `tile` generates.

A product is DENSE, or skips the zeros of `a`: MASKED finds them as it goes, LISTED is given the rest.
All three give the same bits, so each thread is free to choose the fastest.
"""

from . import tile
from .jit import inline, kernel
from .layout import Matrix, Product
from .memory import at, lanes_of, load, zero
from .target import TILES
from .tile import SPAN
from .vector import first_lane, splat, sum_lanes, where

DENSE, MASKED, LISTED = range(3)
HEIGHTS, WIDTH, SPARSE_WIDTH, IN_FLIGHT = TILES.heights, TILES.width, TILES.sparse_width, TILES.in_flight
SAMPLE_LINES = 24

_rows = tile.generate(tile.ROWS, tile.AFFINE)
_columns = tile.generate(tile.COLUMNS, tile.AXPY)
_row_mask = tile.generate(tile.ROW_MASK, tile.AXPY)
_column_mask = tile.generate(tile.COLUMN_MASK, tile.AXPY)
_list = tile.generate(tile.LIST, tile.AXPY)
_scatter = tile.generate(tile.LIST, tile.SCATTER)


@inline
def strip_width(panels: int, mode: int) -> int:
    """The width of the next strip, when `panels` are left to cut into the fewest, most even strips."""
    widest = WIDTH if mode == DENSE else SPARSE_WIDTH
    if panels > 2 * widest:
        return widest
    return panels if panels <= widest else (panels + 1) >> 1


@kernel
def choose_mode(a: Matrix, start: int, stop: int, top: int, bottom: int, depth: int, panels: int) -> int:
    """DENSE or MASKED for a result `panels` wide, by a sample of rows `start:stop`, panels `top:bottom`."""
    if panels < 2 or depth < 16 or top >= bottom:
        return DENSE
    lanes, zeros = lanes_of(a.data), zero(a.data)
    for i in range(SAMPLE_LINES):
        row = start + ((i * 40503 & 0xFFFF) * (stop - start) >> 16)  # golden-ratio steps
        line = load(at(a, row, top + i * (bottom - top) // SAMPLE_LINES))
        zeros += where(line == 0.0, splat(1.0, zeros), 0.0)
    density, width = 1 - first_lane(sum_lanes(zeros)) / (SAMPLE_LINES * lanes), strip_width(panels, MASKED)
    # A cost for each non-zero and for each mask, in units of a dense tile's time for one value and panel.
    cost = density * (max(width, IN_FLIGHT) + 1.5) + (6 * IN_FLIGHT + 3 * width) / min(depth, SPAN)
    return MASKED if cost < width else DENSE


@inline
def _tiles(rows: int) -> tuple[int, int]:
    """The height and the number of the next tiles down `rows` rows."""
    if HEIGHTS[0] == 6 and rows % 6 == 2 and rows > 2:  # end on 4 + 4, not on 6 + 2
        return (4, 2) if rows == 8 else (6, rows // 6 - 1)
    if rows >= HEIGHTS[0]:
        return HEIGHTS[0], rows // HEIGHTS[0]
    return 4 if rows >= 4 else 2 if rows >= 2 else 1, 1


@kernel
def multiply(product: Product, start: int, stop: int, panel: int, width: int, mode: int) -> None:
    """c[start:stop, strip] = a @ b. Only a DENSE product goes on to max(c * scale + shift, floor)."""
    product.alpha, product.keep, depth = 1.0, 0.0, product.depth
    if mode == LISTED:
        _list(product, start, stop - start, panel, 1, width)
    elif mode == MASKED:
        for first in range(0, depth, SPAN):
            product.first, product.depth = first, min(first + SPAN, depth)
            _row_mask(product, start, stop - start, panel, 1, width)
    else:
        while start < stop:
            height, count = _tiles(stop - start)
            _rows(product, start, count, panel, height, width)
            start += height * count


@kernel
def multiply_transposed(product: Product, start: int, stop: int, panel: int, width: int, mode: int) -> None:
    """c[start:stop, strip] = alpha * (a.T @ b) + keep * c, where `start` begins a panel of a.

    A MASKED product deeper than SPAN needs alpha = 1 and keep = 0.
    """
    lanes, depth = lanes_of(product.c.data), product.depth
    if mode == MASKED:
        for first in range(0, depth, SPAN):
            product.first, product.depth = first, min(first + SPAN, depth)
            _column_mask(product, start, stop - start, panel, 1, width)
        return
    while start < stop:
        height, count = _tiles(min(stop - start, lanes - (start & (lanes - 1))))
        _columns(product, start, count, panel, height, width)
        start += height * count


@kernel
def scatter(product: Product, rows: int, first: int, last: int) -> None:
    """b[:, first:last] += alpha * a.T @ c for a listed `a`, touching only the listed rows of b."""
    while first < last:
        width = strip_width(last - first, LISTED)
        _scatter(product, 0, rows, first, 1, width)
        first += width
