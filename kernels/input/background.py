"""Input that is mostly one value, like standardised pixels, has it taken out, which leaves zeros to skip.

    row = level * background + staged,  so  row @ weight = level * (background @ weight) + staged @ weight

Training takes its background from a sample of the columns, at level 1. A prediction may depend on no other
row, so there the background is ones and each row has a level of its own.
"""

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, lanes_of, load, store
from ..compiler.vector import (
    Pointer,
    Vector,
    keep_first,
    minimum,
    splat,
    sum_of,
    true_lanes,
    where,
)
from ..layout import DENSE, Matrix, Operand, Worker
from ..matmul.products import multiply_part

MOST_RATIO, MOST_SIZE = 256, 16  # of a background: to a value that it is taken from, and by itself
LEVEL_SHARE = 0.4  # a row's first value is its level if it fills this share of the row


@inline
def would_round_away(background: Vector, x: Vector) -> Vector:
    """Where x - background keeps too few of the digits of x. This also runs on NumPy arrays.

    A large background is never safe, since a sample can miss the small values beside it.
    """
    return (abs(background) > abs(x) * MOST_RATIO) | (abs(background) > MOST_SIZE)


@kernel
def multiply_background(worker: Worker, product: Pointer, first: int, last: int) -> None:
    """The panels `first:last` of product = background.row @ first weights."""
    background, layer, lanes = worker.input.background, worker.layers[1], lanes_of(worker.scratch)
    row = Operand(DENSE, layer.inputs, Matrix(background.row, lanes, lanes), layer.nonzeros)
    multiply_part(row, layer.weight, Matrix(product, lanes, lanes), worker.bare, (0, 1, first, last))


@inline
def _level_of(worker: Worker, row: int) -> float:
    """A staged row's first value if it is worth taking out, and safe; else 0."""
    inputs = worker.layers[0]
    values, stride, lanes = at(inputs.output, row, 0), inputs.output.panel_stride, lanes_of(worker.scratch)
    if values[0] == 0.0:
        return 0.0
    level = splat(values[0], load(values))
    repeats, smallest = level - level, abs(level)
    for panel in range(inputs.panels):
        x = load(values + panel * stride)
        repeats += where(x == level, splat(1.0, x), 0.0)
        if panel == inputs.panels - 1:
            x = keep_first(x, inputs.units - panel * lanes, level)
        smallest = minimum(smallest, abs(x))
    common = sum_of(repeats) >= LEVEL_SHARE * inputs.units
    return float(values[0]) if common and not true_lanes(would_round_away(level, smallest)) else 0.0


@kernel
def take_out_levels(worker: Worker) -> bool:
    """For prediction. Returns whether any of the staged rows had a level."""
    background, inputs, found = worker.input.background, worker.layers[0], False
    for row in range(worker.batch.rows):
        background.levels[row] = level = _level_of(worker, row)
        if level:
            found, values, stride = True, at(inputs.output, row, 0), inputs.output.panel_stride
            for panel in range(inputs.panels):  # no walk reads the padding
                store(values + panel * stride, load(values + panel * stride) - level)
    version = background.version[0]
    if found and (version < 0 or version != background.version_seen):
        background.version_seen = version
        multiply_background(worker, background.product, 0, worker.layers[1].panels)
    return found
