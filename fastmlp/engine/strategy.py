"""How to run a job. All but the number of threads follows from the shapes and the data, so results do too."""

from typing import NamedTuple

from ..data.rows import Data, Steps, is_csr
from ..kernels.layout import PANEL_BYTES
from . import sources, threads
from .parameters import Parameters
from .workspace import Needs

SECONDS_A_LINE = 0.15e-9  # roughly, for one row to meet one cache line of weights
THREAD_STEP_SECONDS = 3e-6  # the least share of a step that repays its barriers
FINE_STEP_SECONDS = 40e-6  # a shorter step is seldom faster on more threads
MOST_SHARDS = 16
FEW_ROWS = 8  # a smaller batch repays neither halves nor an offset row
HALVES_PANELS = 16  # the fewest panels of input that are worth halving
MOST_WINDOW, WINDOW_LINES = 32, 2**24  # steps, and updates of a line: a window runs without a pause
STAGED_BYTES = 2**27  # each thread stages the batch for itself, so this limits the threads beyond two


class Strategy(NamedTuple):
    needs: Needs
    shards: int  # 0: the threads share one batch
    most_threads: int
    fine: bool  # start on one thread


def row_seconds(parameters: Parameters) -> float:
    """Roughly, for one row to pass one way through the network."""
    return (parameters.lines + 20 * sum(parameters.panels)) * SECONDS_A_LINE


def _split_batch(parameters: Parameters, rows: int, backward: bool) -> tuple[int, int]:
    """The number of shards (0: none) and the rows of a block."""
    lines = parameters.lines
    if not backward:
        return MOST_SHARDS if rows > 128 else 1, min(rows, 64 if lines < 16_000 else 192)
    # A shard pays for a gradient of its own, so it needs more rows the deeper the products are.
    if rows < max(64, 2 * (lines // sum(parameters.panels[1:]))):
        return 0, rows
    least, block = (64, 64) if lines <= 512 else (512, 128 if lines <= 8192 else 512)
    shards = max(min(rows // least, MOST_SHARDS, 2**21 // lines), 2)
    return 1 << shards.bit_length() - 1, block


def choose(
    parameters: Parameters,
    data: Data,
    steps: Steps,
    *,
    backward: bool,
    to_input: bool,
    whole: bool,
    offset: bool,
    moves_all: bool,
    requested: int | None,
) -> Strategy:
    """`whole`: a batch cannot be sharded. `moves_all`: a step changes weights that have no gradient."""
    csr, (inputs, units, *_) = is_csr(data.X), parameters.panels
    rows = max(steps.batch_size, len(data) - (steps.count - 1) * steps.batch_size)
    shards, block = (0, rows) if whole or to_input else _split_batch(parameters, steps.batch_size, backward)
    block = block if shards else rows

    narrows = inputs >= max(2 * units, HALVES_PANELS)
    halves = offset or (narrows and steps.batch_size >= FEW_ROWS and not shards and not to_input)
    defers = csr and moves_all and not shards
    window = min(WINDOW_LINES // parameters.lines + 1, MOST_WINDOW) if defers else 0
    entries = sources.most_entries(data, min(block, len(data))) if csr and (halves or defers) else 0

    step_seconds = (3 * rows + 16 if backward else rows) * row_seconds(parameters)
    most = min(
        threads.allowed(requested, step_seconds * steps.count),
        int(step_seconds / THREAD_STEP_SECONDS) or 1,
        shards or max(STAGED_BYTES // (entries * 8 + 1 if csr else block * inputs * PANEL_BYTES), 2),
    )
    needs = Needs(block, backward, to_input, csr, halves, window, entries)
    return Strategy(needs, shards, most, step_seconds < FINE_STEP_SECONDS)
