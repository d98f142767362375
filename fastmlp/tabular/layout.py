"""Where the table is in a text file: its separator, its header and the titles above it."""

import csv
import re
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

from .frames import MAX_COLUMNS
from .values import MISSING_WORDS, SYMBOLS, CellError, amount, moment, plain

_MAX_TITLE_ROWS = 30


class Layout(NamedTuple):
    separator: str
    names: list[str]  # "" for a column without one
    skip: int  # lines above the first data row
    sample: list[list[str]]  # the first data rows
    typed: dict[int, str]  # the columns that hold a "number" or a "date"


def _kind(cell: str) -> str:
    """Whether the cell is written as a "number" or a "date", or as neither."""
    found = amount(plain(cell))
    if found:
        is_name = found.unit not in SYMBOLS if found.unit_first else found.unit.isalpha() and " " not in cell
        if not is_name:  # as are Q1 and 1st
            return "number"
    try:
        return "date" if re.search(r"\d", cell) and moment(cell, True) else ""
    except CellError:
        return ""


def find_layout(lines: list[str], header: bool, expected: Collection[str]) -> Layout:
    """Study a file's first `lines`. A row that holds an `expected` name (in lower case) may be the header."""
    declared = re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE) if lines else None
    if declared:
        lines = ["\n", *lines[1:]]
    separator = declared[1] if declared else max("\t;|, ", key=lambda mark: _fit(lines, mark))
    rows, ends = split_rows(lines, separator)
    filled = [row for row in rows if any(row)]
    if not filled:
        raise ValueError("the file is empty")
    if max(map(len, rows)) > MAX_COLUMNS:
        raise ValueError(f"the table has more than {MAX_COLUMNS:,} columns, which is the limit")

    # The last rows are below any titles, so they show which columns are in use and which hold values.
    body = filled[-min(20, (len(filled) + 1) // 2) :]
    used = list(_usual(body, bool))
    typed = _usual(body, _kind)
    top = [index for index, row in enumerate(rows) if any(row)][:_MAX_TITLE_ROWS]
    if not header:
        titles = [i for i in top if len(used) > 1 and not any(rows[i][1:]) and not _kind(rows[i][0])]
        start = next((i for i in top if i not in titles or (len(rows[i]) > 1 and 0 not in typed)), top[0])
        width = max(len(rows[start]), _usual_width(filled)[0])
        return Layout(separator, [""] * width, ends[start - 1] if start else 0, rows[start:], typed)

    start = _header_row(rows, top, used, typed, expected)
    names, rest = rows[start], [i for i in range(start + 1, len(rows)) if any(rows[i])]
    if len(rest) > 1 and re.fullmatch("[-\u2013\u2014=]+", "".join(rows[rest[0]])):  # no units, or a rule
        warnings.warn("left out the row of dashes under the column names", stacklevel=1)
        start = rest.pop(0)
    below = [rows[i] for i in rest]
    if separator == " " and names[0] == "#" and len(names) > _usual_width(below)[0]:  # as NumPy writes
        names = names[1:]
    row_names = {row[0] for row in below if len(row) > len(names)}
    if used[-1:] == [len(names)] and 0 < len(below) == len(row_names):
        names = ["", *names]  # R writes a name before each row, and none above those
    if not _is_header(names, below, expected, typed):
        raise ValueError(
            f"line {ends[start]} ({separator.join(names)[:60]}) looks like data, not column names: "
            "if the file has no header, give `--no-header` (`header=False` in Python)"
        )
    first = below[0] if len(below) > 2 else []
    under = {cell for cell in _at(first, typed) if plain(cell) not in MISSING_WORDS}
    sparse = not all(cell.strip("-") for cell in _at(first, used))
    if under and not any(map(_kind, under)) and (len(typed) > 1 or sparse):
        raise ValueError(
            f"the row under the column names ({separator.join(first)[:60]}) looks like units or a second "
            "header: keep one row of names"
        )
    return Layout(separator, names, ends[start], below, typed)


def _at(row: list[str], columns: Iterable[int]) -> list[str]:
    return [row[column] if column < len(row) else "" for column in columns]


def _are_values(row: list[str], typed: dict[int, str]) -> list[bool]:
    """Whether each cell in a column of values may be one. Above numbers, "Jan 2024" is a name."""
    return [
        _kind(cell) in ("number", kind) for cell, kind in zip(_at(row, typed), typed.values(), strict=True)
    ]


def _header_row(
    rows: list[list[str]], top: list[int], used: list[int], typed: dict[int, str], expected: Collection[str]
) -> int:
    """The first wide row, unless that is a title: then words over the columns of values follow it."""
    full = [i for i in top if all(_at(rows[i], [column for column in used if column] or used))]
    wide = [i for i in top if i in full or 2 * sum(map(bool, rows[i])) > len(used)] or top
    for i in wide if typed else ():
        over = dict(zip(typed, _at(rows[i], typed), strict=True))
        if list(map(_kind, over.values())) == list(typed.values()):  # the data has begun
            break
        named = [cell for at, cell in over.items() if at or len(over) == 1]  # row names may have no name
        gaps = {plain(cell) for cell in named} & (MISSING_WORDS - {*expected})
        pairs = (pair for row in rows[i + 1 :] if row != rows[i] for pair in zip(row, rows[i], strict=False))
        recurs = any(below == cell != "" for below, cell in pairs)
        recurs |= i != wide[0] and len(set(named)) == 1 < len(named)  # such as "pending" in each
        spans = all(_at(rows[i], (used[0], used[-1])))  # as no title does, even if a name between is missing
        if (spans or (i in full and not gaps)) and not (any(_are_values(rows[i], typed)) or recurs):
            return i
    return wide[0]


def _is_header(
    names: list[str], below: list[list[str]], expected: Collection[str], typed: dict[int, str]
) -> bool:
    lower = [name.lower() for name in names]
    if any(name in expected and not _kind(name) for name in lower) or set(lower) <= set(expected):
        return True
    if not typed:  # among text, a row is data when each of its cells comes up again in its column
        others = [row for row in below if row != names]
        return not all(any(row[i : i + 1] == [name] for row in others) for i, name in enumerate(names))
    over = [name for name in _at(lower, typed) if name]
    as_data = _are_values(names, typed)
    if not any(as_data) or sum(as_data) < sum(name not in MISSING_WORDS for name in over):
        return True
    # Columns may be named by counting, from 0 or in years.
    counts = [int(name) for name in over if re.fullmatch("[0-9]{1,4}", name)]
    if len(counts) < len(over) or counts != list(range(counts[0], counts[0] + len(counts))):
        return False
    in_years = 1900 <= counts[0] <= 2100
    if len(counts) > 1:
        return counts[0] == 0 or in_years
    return in_years and not any(re.fullmatch(r"\d{4}", cell) for row in below for cell in _at(row, typed))


def split_rows(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Rows of trimmed cells, and the line on which each ends."""
    lines = [line.replace("\t", " ").strip() for line in lines] if separator == " " else lines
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


def _usual(rows: list[list[str]], mark: Callable[[str], Any]) -> dict[int, Any]:
    """The columns in which more than half the rows have one mark, and that mark."""
    counts = Counter((column, found) for row in rows for column, found in enumerate(map(mark, row)) if found)
    return dict(sorted(pair for pair, count in counts.items() if 2 * count > len(rows)))


def _fit(lines: list[str], separator: str) -> float:
    """How well `separator` makes a table of `lines`: rows of one width, the first without numbers."""
    rows = [row for row in split_rows(lines, separator)[0] if any(row)]
    split = [row for row in rows if len(row) > 1]
    if not split or (2 * len(split) < len(rows) and len(rows[-1]) == 1):
        return 0.5 if separator == "," else 0
    width, count = _usual_width(split)
    typed = len(_usual(split[-20:], _kind)) if separator in " \t" else 0
    if separator == " ":  # only if nothing else parts the cells, and not within a phrase such as "5 kg"
        aligned = 2 * sum("  " in line.strip() for line in lines) > len(rows)
        return 0.75 * (count + 1 > 0.8 * len(rows) and typed + aligned >= 2)
    if separator == "\t" and not typed and _fit(lines, " "):  # spaces part the numbers, and a tab a name
        return 0
    first = next(row for row in split if len(row) >= width - (width > 2))
    return count + 3 * (not any(re.fullmatch(r"[-\d.,]+", cell) for cell in first))
