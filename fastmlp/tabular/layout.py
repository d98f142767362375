"""Where the table is in a text file: its separator, its header and the titles above it."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from fastmlp.tabular.values import MISSING_WORDS, looks_like

MAX_COLUMNS = 20_000
_MAX_TITLE_ROWS = 30


class Layout(NamedTuple):
    separator: str
    names: list[str]  # "" for a column without one
    skip: int  # lines above the first data row
    sample: list[list[str]]  # the first data rows
    typed: list[int]  # the columns that hold numbers or dates


def find_layout(lines: list[str], header: bool, expected: Collection[str]) -> Layout:
    """Study a file's first `lines`. A row that holds an `expected` name (in lower case) may be the header."""
    declared = re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE) if lines else None
    if declared:
        lines = ["\n", *lines[1:]]
    separator = declared[1] if declared else max("\t;|,", key=lambda mark: _fit(lines, mark))
    rows, ends = split_rows(lines, separator)
    filled = [row for row in rows if any(row)]
    if not filled:
        raise ValueError("the file is empty")
    if max(map(len, rows)) > MAX_COLUMNS:
        raise ValueError(f"the table has more than {MAX_COLUMNS:,} columns, which is the limit")

    # The last rows are below any titles, so they show which columns are in use and which hold values.
    body = filled[-min(20, (len(filled) + 1) // 2) :]
    cells = pd.Series(
        sorted({cell.lower() for row in filled[:_MAX_TITLE_ROWS] + body for cell in row}), dtype=str
    )
    values = {*cells[looks_like(cells, "number") | looks_like(cells, "date")]}
    values |= {cell for cell in cells if re.fullmatch(r"[-+$€£]?[\d.,]+( [a-z]+| ?[$€£])?", cell)}
    used = _usual_columns([[bool(cell) for cell in row] for row in body])
    typed = _usual_columns([[cell.lower() in values for cell in row] for row in body])

    def at(row: list[str], columns: list[int]) -> list[str]:
        return [row[column].lower() if column < len(row) else "" for column in columns]

    def is_wording(row: list[str]) -> bool:
        return bool(typed) and not any(
            cell in values
            or (cell in MISSING_WORDS and not (column == 0 and len(typed) > 1) and cell not in expected)
            for column, cell in zip(typed, at(row, typed), strict=True)
        )

    top = [index for index, row in enumerate(rows) if any(row)][:_MAX_TITLE_ROWS]
    if not header:
        titles = [
            i for i in top if len(used) > 1 and not any(rows[i][1:]) and rows[i][0].lower() not in values
        ]
        start = next((i for i in top if i not in titles or (len(rows[i]) > 1 and 0 not in typed)), top[0])
        width = max(len(rows[start]), _usual_width(filled)[0])
        return Layout(separator, [""] * width, ends[start - 1] if start else 0, rows[start:], typed)

    full = [i for i in top if all(at(rows[i], [column for column in used if column] or used))]
    wide = [i for i in top if i in full or 2 * sum(map(bool, rows[i])) > len(used)]
    start = next((i for i in full if is_wording(rows[i])), (wide or top)[0])
    names, below = rows[start], [row for row in rows[start + 1 :] if any(row)]
    if not _is_header(names, below, expected, values, typed):
        raise ValueError(
            f"line {ends[start]} ({separator.join(names)[:60]}) looks like data, not column names: "
            "if the file has no header, give `--no-header` (`header=False` in Python)"
        )
    under = set(at(below[0], typed)) - MISSING_WORDS if len(below) > 2 else set()
    if under and not under & values and (len(typed) > 1 or not all(at(below[0], used))):
        raise ValueError(
            f"the row under the column names ({separator.join(below[0])[:60]}) looks like units or a second "
            "header: keep one row of names"
        )
    return Layout(separator, names, ends[start], below, typed)


def _is_header(
    names: list[str], below: list[list[str]], expected: Collection[str], values: set[str], typed: list[int]
) -> bool:
    lower = [name.lower() for name in names]
    if any(name in expected and name not in values for name in lower) or set(lower) <= set(expected):
        return True
    if not typed:  # among text, a row is data when each of its cells comes up again in its column
        others = [row for row in below if row != names]
        return not all(any(row[i : i + 1] == [name] for row in others) for i, name in enumerate(names))
    over_values = [lower[column] for column in typed if column < len(lower) and lower[column]]
    if not any(name in values for name in over_values):
        return True
    if any(name not in values and name not in MISSING_WORDS for name in over_values):
        return True
    # Columns may be named by counting, from 0 or in years.
    counts = [int(name) for name in over_values if re.fullmatch("[0-9]{1,4}", name)]
    if len(counts) < max(2, len(over_values)):
        return False
    return (counts[0] == 0 or counts[0] >= 1900) and counts == list(range(counts[0], counts[0] + len(counts)))


def split_rows(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Rows of trimmed cells, and the line on which each ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            ends.append(reader.line_num)
    except csv.Error:  # a cell too long for the csv module: the rows above it will do
        pass
    return rows, ends


def _usual_width(rows: list[list[str]]) -> tuple[int, int]:
    """The commonest number of cells in a row, and how many rows have it."""
    return max(Counter(map(len, rows)).items(), key=lambda item: item[::-1], default=(0, 0))


def _usual_columns(marks: list[list[bool]]) -> list[int]:
    """The columns that are marked in more than half the rows."""
    counts = Counter(column for row in marks for column, mark in enumerate(row) if mark)
    return sorted(column for column, count in counts.items() if 2 * count > len(marks))


def _fit(lines: list[str], separator: str) -> float:
    """How well `separator` makes a table of `lines`: rows of one width, the first without numbers."""
    rows = [row for row in split_rows(lines, separator)[0] if any(row)]
    split = [row for row in rows if len(row) > 1]
    if not split or (2 * len(split) < len(rows) and len(rows[-1]) == 1):
        return 0.5 if separator == "," else 0
    width, count = _usual_width(split)
    first = next(row for row in split if len(row) >= width)
    return count + 3 * (not any(re.fullmatch(r"[-\d.,]+", cell) for cell in first))
