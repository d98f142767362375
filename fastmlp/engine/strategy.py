"""How to run a job. All but the number of threads follows from the shapes and the data, so results do too."""

from typing import NamedTuple

from ..data.rows import Data, Steps, is_csr
from ..kernels import layout
from . import sources, threads
from .parameters import Parameters
from .workspace import Needs

# The special paths. `python -m bench ablate` measures each by taking it out of this set.
PATHS = {"masks", "lists", "background", "halves", "by row", "deferred", "shards"}

SECONDS_A_LINE = 0.15e-9  # roughly, for one row to meet one cache line of weights
THREAD_STEP_SECONDS = 3e-6  # the least share of a step that repays its barriers
FINE_STEP_SECONDS = 40e-6  # a shorter step is seldom faster on more threads
MOST_SHARDS, SMALL_LINES = 16, 8192
LONG_BLOCK_LINES = 16_000  # with more weights than this, a forward pass takes longer blocks of rows
HALVES_ROWS, HALVES_PANELS = 8, 16  # the smallest batch and input that are worth halving
BY_ROW_PANELS = 16  # one row at a time is faster on weights by row, but a wider dense tile would be slower
MOST_WINDOW, WINDOW_LINES = 32, 2**24  # steps, and updates of a line: a window runs without a pause
STAGED_BYTES = 2**27  # each thread stages the batch for itself, so this limits the threads beyond two


class Strategy(NamedTuple):
    needs: Needs
    shards: int  # 0: the threads share one batch
    most_threads: int
    fine: bool  # start on one thread
    clips: bool  # the whole gradient is collected before the update


def row_seconds(parameters: Parameters) -> float:
    """Roughly, for one row to pass one way through the network."""
    return (parameters.lines + 20 * sum(parameters.panels)) * SECONDS_A_LINE


def trains_by_row(parameters: Parameters, data: Data, steps: Steps) -> bool:
    """Whether the first layer's weights should lie row after row."""
    streams = steps.batch_size == 1 and parameters.panels[1] <= BY_ROW_PANELS and "by row" in PATHS
    return streams or is_csr(data.X)


def find_background(
    parameters: Parameters, data: Data, steps: Steps, mode: int, plain: bool
) -> sources.Background | None:
    """`plain`: a step changes only the weights that have a gradient, and at once."""
    streams = plain and steps.batch_size == 1 and "lists" in PATHS  # see `kernels.input.stream`
    worthwhile = streams or (steps.batch_size >= HALVES_ROWS and mode != layout.INPUT_GRADIENT)
    return sources.find_background(data, parameters.spec) if worthwhile and "background" in PATHS else None


def _split_batch(parameters: Parameters, rows: int, backward: bool) -> tuple[int, int]:
    """The number of shards (0: none) and the rows of a block."""
    lines = parameters.size // parameters.lanes if backward else parameters.lines
    if not backward:
        return MOST_SHARDS if rows > 128 else 1, min(rows, 64 if lines < LONG_BLOCK_LINES else 192)
    # A shard pays for a gradient of its own, so it needs more rows the deeper the products are.
    if rows < max(64, 2 * (lines // sum(parameters.panels[1:]))) or "shards" not in PATHS:
        return 0, rows
    least, block = (64, 64) if lines <= 512 else (128, 128) if lines <= 4 * SMALL_LINES else (256, 256)
    shards = max(min(rows // least, MOST_SHARDS, 2**21 // lines), 2)
    if lines > SMALL_LINES and shards < MOST_SHARDS:  # its panels keep more threads busy
        return 0, rows
    return 1 << (shards.bit_length() - 1), block


def choose(
    parameters: Parameters,
    data: Data,
    steps: Steps,
    mode: int,
    norm: int,
    *,
    narrow: frozenset[int],
    background: bool,
    moves_all: bool,
    requested: int | None,
    clips: bool,
    whole: bool,
    recurs: bool,
) -> Strategy:
    """`moves_all`: a step changes weights that have no gradient. `whole`: the batch must be in hand at once.

    `recurs`: the job will be run again and again.
    """
    csr, (inputs, units, *_) = is_csr(data.X), parameters.panels
    backward, to_input = mode >= layout.INPUT_GRADIENT, mode == layout.INPUT_GRADIENT
    rows = max(steps.batch_size, len(data) - (steps.count - 1) * steps.batch_size)
    whole = whole or to_input or (norm == layout.BATCH and parameters.spec.batch_norm)
    shards, block = (0, rows) if whole else _split_batch(parameters, steps.batch_size, backward)
    block = block if shards else rows

    divisible = 0 not in narrow and not parameters.spec.whole_input
    tapers = divisible and inputs >= max(2 * units, HALVES_PANELS) and "halves" in PATHS
    halves = steps.batch_size >= HALVES_ROWS and (background or (tapers and not shards and not to_input))
    defers = csr and moves_all and not (shards or clips)
    longest = MOST_WINDOW if "deferred" in PATHS else 1
    window = min(WINDOW_LINES // parameters.lines + 1, longest) if defers else 0
    entries = sources.most_entries(data, min(block, len(data))) if csr and (halves or defers) else 0

    step_seconds = (3 * rows + 16 if backward else rows) * row_seconds(parameters)
    fine = step_seconds < FINE_STEP_SECONDS
    staged_bytes = entries * 8 + 1 if csr else block * inputs * layout.PANEL_BYTES
    most = min(
        threads.allowed(requested, threads.LONG if recurs and not fine else step_seconds * steps.count),
        1 << int(step_seconds / THREAD_STEP_SECONDS / 2).bit_length(),
        shards or max(STAGED_BYTES // staged_bytes, 2),
    )
    needs = Needs(mode, norm, block, csr, halves, window, entries, "masks" in PATHS, "lists" in PATHS, narrow)
    return Strategy(needs, shards, most, fine, clips)
