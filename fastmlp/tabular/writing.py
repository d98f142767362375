"""Write predictions as CSV that is safe to open in a spreadsheet."""

import re
from typing import TextIO

import pandas as pd

_FORMULA = re.compile(r"\s*[-+=@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_csv(frame: pd.DataFrame, file: TextIO) -> None:
    """Write `frame` without its index. Text that a spreadsheet would run (=1+1) gets a leading `'`."""
    safe = frame.rename(columns=_as_text)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            column = frame.iloc[:, position].astype(object)
            safe.isetitem(position, column.map({cell: _as_text(cell) for cell in column.unique()}))
    safe.to_csv(file, index=False, lineterminator="\n")


def _as_text(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell
