"""Products of operands rounded to 12 bits, for `precision="fast"`. Each is a plugin, for float32.

Each run of TERMS terms has a scale for each row of the left operand and each column of the right one. Its
sum is at most 512 * 2047^2 < 2^31, so it is exact, and does not depend on who computes it.
"""

from ..compiler.integers import DOT_PAIRS, LANES, grow, largest_lane, store_across, store_down
from ..compiler.jit import inline, kernel, plugin
from ..compiler.memory import at, load, store, zero
from ..compiler.vector import Pointer, first_lane, keep_first, splat
from ..layout import LARGEST, TERMS, TINY, Affine, Axpy, Matrix, Narrowed, Packed
from . import tile
from .cutting import MOST_ROWS, Part, next_tiles

# In lines, the height of a panel of words: paired across a block's rows, or paired down a run of terms.
ACROSS_LINES, DOWN_LINES = MOST_ROWS + 1, TERMS // 2 + 1

_rows = tile.generate(tile.ROWS, tile.AFFINE, DOT_PAIRS)
_columns = tile.generate(tile.COLUMNS, tile.AXPY, DOT_PAIRS)


@plugin
def narrow_rows(room: Narrowed, a: Matrix, depth: int, start: int, stop: int) -> None:
    """Make the rows `start:stop` of `a` the left operand of `multiply_narrow`."""
    stride, panels = a.panel_stride, (depth + LANES - 1) // LANES
    for first in range(0, panels, TERMS // LANES):
        last = min(first + TERMS // LANES, panels) - 1
        scales = room.left_scales + first * LANES // TERMS * MOST_ROWS
        for row in range(stop - start):
            values, words = at(a, start + row, 0), room.left + row * LANES
            tail = keep_first(load(values + last * stride), depth - last * LANES, 0.0)
            size = grow(splat(TINY, tail), tail)
            for panel in range(first, last):
                size = grow(size, load(values + panel * stride))
            size = largest_lane(size)
            factor, scales[row] = splat(LARGEST / first_lane(size), size), first_lane(size) / LARGEST
            for panel in range(first, last):
                store_across(words + _place(panel), load(values + panel * stride), factor)
            store_across(words + _place(last), tail, factor)


@inline
def _place(panel: int) -> int:
    """Where a panel's words go: two make one panel of words."""
    return (panel >> 1) * (ACROSS_LINES * LANES) + (panel & 1) * (LANES // 2)


@kernel
def _narrow_panels(matrix: Matrix, part: Part, words: Pointer, scales: Pointer) -> None:
    """Pair at most TERMS rows down each panel, with a scale for each column."""
    start, stop, first, last = part
    step, pairs = matrix.row_stride, (stop - start) >> 1
    for panel in range(first, last):
        values, target = at(matrix, start, panel), words + (panel - first) * DOWN_LINES * LANES
        bottom = load(values + (stop - start - 1) * step)
        size = other = grow(splat(TINY, bottom), bottom)
        for pair in range(pairs):
            size = grow(size, load(values + 2 * pair * step))
            other = grow(other, load(values + (2 * pair + 1) * step))
        size = grow(size, other)
        factor = LARGEST / size
        store(scales + (panel - first) * LANES, size * (1 / LARGEST))
        for pair in range(pairs):
            upper = values + 2 * pair * step
            store_down(target + pair * LANES, load(upper), load(upper + step), factor)
        store_down(target + pairs * LANES, bottom, zero(values), factor)  # read only after an odd row


@plugin
def multiply_narrow(room: Narrowed, b: Matrix, c: Matrix, epilogue: Affine, depth: int, strip: Part) -> None:
    """c[strip] = epilogue(a @ b), where `narrow_rows` has put the strip's rows of `a` in the room."""
    top, stop, panel, end = strip
    left = Matrix(room.left + -top * LANES, LANES, ACROSS_LINES * LANES)
    for done in range(0, depth, TERMS):
        last, start = min(done + TERMS, depth), top
        _narrow_panels(b, (done, last, panel, end), room.right, room.right_scales)
        words = Matrix(room.right + -(panel * DOWN_LINES + done // 2) * LANES, LANES, DOWN_LINES * LANES)
        row_scales = room.left_scales + (done // TERMS * MOST_ROWS - top)
        a = Packed((depth + 1) // 2, left, row_scales, room.right_scales)
        while start < stop:
            height, count = next_tiles(stop - start)
            _rows(a, words, c, epilogue, done // 2, (last + 1) // 2, start, count, panel, height, end - panel)
            start += height * count


@plugin
def narrow_left_columns(room: Narrowed, a: Matrix, part: Part) -> None:
    """Make a part of `a` the left operand of `multiply_narrow_transposed`."""
    first = part[2]
    _narrow_panels(a, part, room.left + first * DOWN_LINES * LANES, room.left_scales + first * LANES)


@plugin
def narrow_right_columns(room: Narrowed, b: Matrix, part: Part) -> None:
    """And a strip of `b`, over the same rows, the right one."""
    _narrow_panels(b, part, room.right, room.right_scales)


@plugin
def multiply_narrow_transposed(
    room: Narrowed, c: Matrix, epilogue: Axpy, terms: tuple[int, int], strip: Part
) -> None:
    """c[strip] = epilogue(a.T @ b), for the operands in the room, which are the rows `terms` of each."""
    start, stop, panel, end = strip
    first, last, stride = terms[0] // 2, (terms[1] + 1) // 2, DOWN_LINES * LANES
    a = Packed(last, Matrix(room.left + -first * LANES, LANES, stride), room.left_scales, room.right_scales)
    b = Matrix(room.right + -(panel * stride + first * LANES), LANES, stride)
    while start < stop:
        height, count = next_tiles(min(stop - start, LANES - (start & (LANES - 1))))
        _columns(a, b, c, epilogue, first, last, start, count, panel, height, end - panel)
        start += height * count


PLUGINS = narrow_rows, multiply_narrow, narrow_left_columns, narrow_right_columns, multiply_narrow_transposed
