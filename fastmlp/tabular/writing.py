"""Write predictions as CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Sequence
from typing import Any, TextIO

import numpy as np

Columns = list[tuple[str, Any]]  # each with its name; names may repeat

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_BLOCK_ROWS = 10_000


def write_csv(columns: Columns, file: TextIO) -> None:
    """Write a header and the rows. Text that a spreadsheet would run (=1+1) gets a leading `'`."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(_as_text(name) for name, _ in columns)
    arrays = [np.asarray(values) for _, values in columns]
    for start in range(0, len(arrays[0]), _BLOCK_ROWS):
        writer.writerows(zip(*(_cells(array[start : start + _BLOCK_ROWS]) for array in arrays), strict=True))


def _cells(values: Any) -> Sequence[object]:
    if values.dtype.kind in "biuf":
        return list(values.astype(str).tolist())  # a float32 gets only the digits that it needs
    cells = values.tolist()
    safe = {cell: _as_text(cell) for cell in set(cells) if cell == cell}
    return list(map(safe.get, cells))  # NaN becomes None, an empty cell


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
