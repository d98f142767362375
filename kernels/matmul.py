"""Matrix products over a strip of panels, cut into the tiles that `tile` generates."""

from . import tile
from .jit import inline, kernel
from .layout import Product
from .target import TILES

HEIGHTS, WIDTH, LIST_WIDTH = TILES.heights, TILES.width, TILES.list_width

_rows_affine = tile.generate(tile.ROWS, tile.AFFINE)
_columns_axpy = tile.generate(tile.COLUMNS, tile.AXPY)
_list_affine = tile.generate(tile.LIST, tile.AFFINE)
_list_axpy = tile.generate(tile.LIST, tile.AXPY)


@inline
def strip_width(panels: int, sparse: bool) -> int:
    """The width of the next strip, when `panels` are left to cut into the fewest, most even strips."""
    widest = LIST_WIDTH if sparse else WIDTH
    if panels > 2 * widest:
        return widest
    return panels if panels <= widest else (panels + 1) >> 1


@inline
def _tiles(rows: int) -> tuple[int, int]:
    """The height and the number of the next tiles down `rows` rows."""
    if HEIGHTS[0] == 6 and rows % 6 == 2 and rows > 2:  # end on 4 + 4, not on 6 + 2
        return (4, 2) if rows == 8 else (6, rows // 6 - 1)
    if rows >= HEIGHTS[0]:
        return HEIGHTS[0], rows // HEIGHTS[0]
    return 4 if rows >= 4 else 2 if rows >= 2 else 1, 1


@kernel
def multiply(product: Product, start: int, stop: int, panel: int, width: int, sparse: bool) -> None:
    """c[start:stop, strip] = max((a @ b) * scale + shift, floor)"""
    if sparse:
        _list_affine(product, start, stop - start, panel, 1, width)
        return
    while start < stop:
        height, count = _tiles(stop - start)
        _rows_affine(product, start, count, panel, height, width)
        start += height * count


@kernel
def multiply_transposed(
    product: Product, start: int, stop: int, panel: int, width: int, sparse: bool
) -> None:
    """c[start:stop, strip] = alpha * (a.T @ b) + keep * c, for rows within one panel of a."""
    if sparse:
        _list_axpy(product, start, stop - start, panel, 1, width)
        return
    while start < stop:
        height, count = _tiles(stop - start)
        _columns_axpy(product, start, count, panel, height, width)
        start += height * count
