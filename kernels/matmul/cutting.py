"""How a product is cut: into blocks of rows, strips of panels, and tiles."""

from ..compiler.jit import inline
from ..compiler.target import TILES
from ..layout import BLOCK_ROWS, LISTED, MASKED

Part = tuple[int, int, int, int]  # of a matrix: the rows start:stop of the panels first:last

HEIGHTS, WIDTH, SPARSE_WIDTH = TILES.heights, TILES.width, TILES.sparse_width
MOST_ROWS = BLOCK_ROWS + BLOCK_ROWS // 2  # a block has fewer


@inline
def strip_end(first: int, last: int, form: int) -> int:
    """Where the next strip ends, when the panels `first:last` are cut into the fewest, most even strips."""
    widest, panels = SPARSE_WIDTH if form == MASKED or form == LISTED else WIDTH, last - first  # noqa: SIM109
    if panels > 2 * widest:
        return first + widest
    return last if panels <= widest else first + ((panels + 1) >> 1)


@inline
def block_end(start: int, stop: int) -> int:
    """Where the next block of the rows `start:stop` ends. The last takes in a short remainder."""
    return stop if stop - start < MOST_ROWS else start + BLOCK_ROWS


@inline
def next_tiles(rows: int) -> tuple[int, int]:
    """The height and the number of the next tiles down `rows` rows."""
    if HEIGHTS[0] == 6 and rows % 6 == 2 and rows > 2:  # end on 4 + 4, not on 6 + 2
        return (4, 2) if rows == 8 else (6, rows // 6 - 1)
    if rows >= HEIGHTS[0]:
        return HEIGHTS[0], rows // HEIGHTS[0]
    return 4 if rows >= 4 else 2 if rows >= 2 else 1, 1
