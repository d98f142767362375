"""Entry: copy rows out of a matrix that lies column after column, as a data frame does."""

from typing import Annotated, Any

from .compiler.jit import address_of, inline, kernel
from .compiler.memory import address, is_set, prefetch
from .compiler.vector import Pointer
from .layout import Doubles, Ints, Reals, Record, Team, record
from .parallel.pool import work_together
from .parallel.team import claim

ROWS, COLUMNS = 256, 16  # at a time: long runs down few columns, and whole lines of the output


@record
class Gather(Record):
    singles: Annotated[Any, "float32"]  # the matrix is this, or else the next
    doubles: Doubles
    row_stride: int
    column_stride: int
    picks: Ints  # the rows to read, in ascending order
    places: Ints  # and the row of the output for each
    rows: int
    columns: int
    output: Reals
    team: Team


@inline
def _copy(job: Gather, matrix: Pointer, start: int, stop: int) -> None:
    picks, places, output = job.picks, job.places, job.output
    columns, down, across = job.columns, job.row_stride, job.column_stride
    for first in range(0, columns, COLUMNS):
        count = min(COLUMNS, columns - first)
        for i in range(start, stop):
            source = matrix + (picks[i] * down + first * across)
            target = output + (places[i] * columns + first)
            prefetch(target + 2 * COLUMNS)
            prefetch(source + (COLUMNS + i % COLUMNS) * across)
            for column in range(count):
                target[column] = source[column * across]


@kernel
def _take_part(job: Gather, rank: int) -> None:
    while True:
        start, stop = claim(job.team, ROWS, job.rows)
        if start == stop:
            return
        if is_set(job.singles):
            _copy(job, job.singles, start, stop)
        else:
            _copy(job, job.doubles, start, stop)


def gather(job: Gather, threads: int) -> None:
    work_together(job.team, threads, address_of(_take_part, job, 0), address(job))
