"""The caller's CSR rows, which are read where they lie."""

from ..compiler.jit import inline
from ..compiler.memory import lanes_of, prefetch
from ..layout import Lists, Source
from .staging import sample_at


@inline
def point_at_csr(source: Source, first: int, rows: int, lists: Lists) -> None:
    """Make `rows` rows from position `first` the lists, without copying them."""
    lists.index, lists.value = source.csr.index, source.csr.value
    for row in range(rows):
        sample = sample_at(source, first + row)
        lists.start[row], lists.stop[row] = source.csr.start[sample], source.csr.stop[sample]
        for entry in range(lists.start[row], lists.stop[row], lanes_of(lists.value)):
            prefetch(lists.index + entry)
            prefetch(lists.value + entry)


@inline
def pick_columns(lists: Lists, rows: int, low: int, high: int, picked: Lists) -> None:
    """Copy the entries of the columns `low:high`."""
    index, value, count = lists.index, lists.value, 0
    for row in range(rows):
        picked.start[row] = count
        for entry in range(lists.start[row], lists.stop[row]):
            picked.index[count], picked.value[count] = index[entry], value[entry]
            count += (low <= index[entry]) & (index[entry] < high)
        picked.stop[row] = count
