"""Rows that are not data: notes, totals and repeated headers. Each kind that is left out gets a warning."""

import codecs
import contextlib
import itertools
import re
import statistics
import warnings

import numpy as np
import pandas as pd

from fastmlp.tabular import values
from fastmlp.tabular.layout import Layout, split_rows

_MAX_NOTE_LINES, _MAX_TOTALS = 30, 4
_LABEL_COLUMNS = 10  # a subtotal is named in one of the first columns
_SUM_SLACK = 1e-3  # the cells may be rounded
_REMARKS = (r"[#*]", r"[^\W\d][\w ]{0,30}: ", r"(source|notes?|generated|exported|printed|end of)\b")
_ROW_COUNT = re.compile(r"\(?[\d,.]+ (rows?|records?)\b")
_SUM = re.compile(r"(grand )?(total[es]?|total général|sum|summe|gesamt|suma|totaal|合计|合計)( .*|:.*)?")
_SUBTOTAL = r"\b(?:sub-?)?total\b"
_MEAN = re.compile(r"(average|avg|mean|mittelwert|moyenne):?")


def without_notes(data: bytes, start: int, layout: Layout) -> bytes:
    """Cut off last lines such as "Source: ..." or "(60 rows)". The data rows begin at byte `start`."""
    usual = statistics.median_high([sum(map(bool, row)) for row in layout.sample] or [0])
    cut = end = len(data.rstrip(b"\n"))
    known = values.MISSING_WORDS | {row[0].lower() for row in layout.sample if any(row[1:])}
    # Where rows of data start like remarks, as with "Bug: ...", that is no sign of a note.
    firsts = [row[0].lower() for row in layout.sample if sum(map(bool, row)) >= usual]
    signs = [sign for sign in _REMARKS if not any(re.match(sign, first) for first in firsts)]
    note, top = "", end
    for _ in range(_MAX_NOTE_LINES * (usual > 1)):
        begin = data.rfind(b"\n", start, end) + 1
        line = data[begin:end].decode() if begin else ""
        if not begin or line.count('"') % 2:  # the first row, or the end of a cell of several lines
            break
        row = next(iter(split_rows([line], layout.separator)[0]), [])
        filled, first = sum(map(bool, row)), "".join(row[:1]).lower()
        remark = usual > 2 and any(re.match(sign, first) for sign in signs)
        if not filled:
            cut = top if usual > 2 else cut
        elif _ROW_COUNT.match(first) and filled == 1:
            cut, top, note = begin, begin, line
        elif (first in known and not remark) or re.match(r"\W{0,2}\d", first):
            break
        elif filled == 1 or (remark and len(row) < usual):
            top, note = begin, line
            # A lone cell in a full-width row may be a row whose other values are missing.
            cut = begin if len(row) == 1 or remark or 0 in layout.typed else cut
        else:
            break
        end = begin - 1
    if not note or not (dropped := data[cut:].strip(b"\n")):
        return data
    shown = dropped.decode().partition("\n")[0].rstrip(layout.separator)[:60]
    warnings.warn(f"left out the notes under the table, from {shown!r} on", stacklevel=1)
    return data[:cut]


def without_headers(data: bytes, start: int, layout: Layout) -> bytes:
    """Blank each repeat of the header, which files that were joined end to end have."""
    if sum(bool(re.search(r"[^\W\d]{2}", name)) for name in layout.names) < 2:  # a row of data may equal it
        return data
    lines = 1 + "".join(layout.names).count("\n")
    header = b"\n".join(data[:start].split(b"\n")[-1 - lines :])
    for repeat in (b"\n" + header, b"\n" + codecs.BOM_UTF8 + header):
        if data.find(repeat, start - 1) >= 0:
            warnings.warn("left out the rows that repeat the header", stacklevel=1)
            data = data[: start - 1] + data[start - 1 :].replace(repeat, b"\n" * (lines + 1))
    return data


def without_subtotals(frame: pd.DataFrame, data: bytes, start: int) -> pd.DataFrame:
    """Drop rows such as "East Total", if in some column each sums up its group, or all the rows above."""
    if max(data.find(word, start) for word in (b"otal", b"OTAL")) < 0:  # far quicker than a look at the cells
        return frame
    marked = np.zeros(len(frame), bool)
    for _, column in frame.iloc[:, :_LABEL_COLUMNS].select_dtypes(exclude="number").items():
        marked |= column.str.contains(_SUBTOTAL, case=False, na=False).to_numpy(bool)
    if marked.sum() < 2 or marked[0]:  # a lone total is left to `without_totals`
        return frame
    groups = np.diff(np.flatnonzero(marked), prepend=-1) - 1  # how many rows of data each one follows
    for (_, column), mark in itertools.product(frame.iloc[:, :100].items(), ".,"):
        with contextlib.suppress(ValueError):
            stated = values.to_numbers(column[marked], mark).to_numpy(float)
            if groups.max() < 2 or np.isnan(stated).any() or not stated.any():
                continue
            running = values.to_numbers(column, mark).mask(marked).fillna(0).cumsum().to_numpy(float)[marked]
            sums = np.diff(running, prepend=0), running
            if np.isclose(sums, stated, rtol=_SUM_SLACK, atol=0).any(axis=0).all():
                warnings.warn(f"left out {marked.sum():,} rows of subtotals and totals", stacklevel=1)
                return frame[~marked].reset_index(drop=True)
    return frame


def without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop last rows such as "Total" or "Average", if they do sum up the rows above them."""
    measures: list[str] = []
    while len(measures) < min(_MAX_TOTALS, len(frame) - 2) and (one := _measure(frame, -1 - len(measures))):
        measures.append(one)
    for count in range(len(measures), 0, -1):
        body = frame.iloc[:-count]
        if all(_sums_up(body, frame.iloc[-1 - i], measures[i]) for i in range(count)):
            what = "row, which sums" if count == 1 else f"{count} rows, which sum"
            warnings.warn(f"left out the last {what} up the others", stacklevel=1)
            return body
    return frame


def _measure(frame: pd.DataFrame, position: int) -> str | None:
    """What a row claims to be: "sum", "mean", or "bare" if it lacks the first column and holds no word."""
    row = frame.iloc[position]
    cells = [str(cell).strip().lower() for cell in row.dropna()]
    if cells and (_SUM.fullmatch(cells[0]) or _MEAN.fullmatch(cells[0])):
        above = frame[row.first_valid_index()].iloc[:position]
        return None if above.eq(row.dropna().iloc[0]).any() else "mean" if _MEAN.match(cells[0]) else "sum"
    bare = len(cells) > 1 and pd.isna(row.iloc[0]) and not re.search(r"[^\W\d]", "".join(cells))
    return "bare" if bare else None


def _sums_up(body: pd.DataFrame, row: pd.Series, measure: str) -> bool:
    def agrees(name: str) -> bool:
        for mark in ".,":
            with contextlib.suppress(ValueError):
                stated = values.to_numbers(pd.Series([row[name]]), mark).iloc[0]
                column = values.to_numbers(body[name], mark)
                found, slack = (column.mean(), 1e-2) if measure == "mean" else (column.sum(), _SUM_SLACK)
                if stated and stated != column.max() and np.isclose(found, stated, rtol=slack, atol=0):
                    return True
        return False

    return (all if measure == "bare" else any)(map(agrees, itertools.islice(row.dropna().index, 100)))
