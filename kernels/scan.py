"""Entry: whether a source's values, once scaled, are finite in the model's type."""

from .compiler.jit import address_of, inline, kernel
from .compiler.memory import address, lanes_of, zero
from .compiler.system import atomic_add
from .compiler.vector import fma, sum_of
from .input.staging import read_values
from .layout import Atomic, Record, Source, Team, record
from .parallel.pool import work_together
from .parallel.team import claim

PIECE = 2**16  # the values that a thread takes at a time


@record
class Scan(Record):
    source: Source
    columns: int
    team: Team
    faults: Atomic


@inline
def is_finite(source: Source, row: int, start: int, stop: int) -> bool:
    kind, scale, probe, lanes = source.kind, source.scale, zero(source.center), lanes_of(source.center)
    values, whole = source.data + row * source.row_bytes, stop - (stop - start) % (2 * lanes)
    for column in range(start, whole, 2 * lanes):
        left = read_values(kind, values, column, lanes, probe)
        right = read_values(kind, values, column + lanes, lanes, probe)
        probe += fma(left * scale, 0.0, right * scale * 0.0)
    for column in range(whole, stop, lanes):
        probe += read_values(kind, values, column, stop - column, probe) * scale * 0.0
    return bool(sum_of(probe) == 0.0)


@kernel
def _take_part(job: Scan, rank: int) -> None:
    columns, total = job.columns, job.source.rows * job.columns
    while True:
        start, stop = claim(job.team, PIECE, total)
        if start == stop:
            return
        for row in range(start // columns, (stop - 1) // columns + 1):
            before = row * columns
            if not is_finite(job.source, row, max(start - before, 0), min(stop - before, columns)):
                atomic_add(job.faults, 1)


def scan(job: Scan, threads: int) -> bool:
    work_together(job.team, threads, address_of(_take_part, job, 0), address(job))
    return bool(job.faults[0] == 0)
