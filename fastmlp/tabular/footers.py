"""Rows that are not data: notes, totals and repeated headers. Each kind that is left out gets a warning."""

import codecs
import re
import statistics
import warnings

import numpy as np
import pandas as pd

from ..data.rows import Array
from . import columns, values
from .layout import Layout, split_rows

_MAX_NOTE_LINES, _MAX_TOTALS = 30, 4
_LABEL_COLUMNS, _SUMMED_COLUMNS = 10, 100  # a total is named, and checked, in so many first columns
_REMARK = re.compile(
    r"[#*]+ |[`=_-]{3,}$|(?:sources?|notes?|quelle) ?:"
    r"|(?:report |data )?(?:generated|exported|printed)(?::| on | by | at | from | \d)"
    r"|end of (?:report|file|data|table)|\(?[\d,.]+ (?:rows?|records?)\b",
    re.IGNORECASE,
)
_SUM = r"\b(?:(?:sub-?)?total[es]?|sum|summe|gesamt|suma|totaal|合计|合計)\b"
_ALL = r"^(?:all|overall):?$"  # which are common as data too
_MEAN = r"(?:average|avg|mean|mittelwert|moyenne):?$"
# The greatest chance that a row of data would agree so well, if it is called a sum, a mean, or nothing.
_DOUBT = {"sum": 0.1, "mean": 0.01, "bare": 1e-4}
_MISMATCH = 10  # the factor on that chance for each number that does not agree


def without_notes(data: bytes, start: int, layout: Layout) -> bytes:
    """Cut off last lines such as "Source: ..." or "(60 rows)". The data rows begin at byte `start`."""
    usual = statistics.median_high([sum(map(bool, row)) for row in layout.sample] or [0])
    signed = any(_REMARK.match(row[0]) for row in layout.sample if row and sum(map(bool, row)) >= usual)
    cut = top = end = len(data.rstrip(b"\n"))
    for _ in range(_MAX_NOTE_LINES * (usual > 1)):
        begin = data.rfind(b"\n", start, end) + 1
        line = data[begin:end].decode() if begin else ""
        if not begin or line.count('"') % 2:  # the first row, or the end of a cell of several lines
            break
        row = next(iter(split_rows([line], layout.separator)[0]), [""]) or [""]
        remark = not signed and _REMARK.match(line.lstrip('"')) and (usual > 2 or len(row) == 1)
        prose = len(row) < usual and not re.search(rf"(?! ){re.escape(layout.separator)}(?! )", line)
        lone_text = not any(row[1:]) and (remark or len(row) == 1 or len(row[0].split()) > 2)
        if not any(row):  # sentences that a blank row parts from the table
            cut = top if usual > 2 else cut
        elif (remark and prose) or lone_text:
            misplaced = 0 in layout.typed and not re.match(r"\W{0,2}\d", row[0])
            top, cut = begin, begin if remark or misplaced else cut
        else:
            break
        end = begin - 1
    if not (dropped := data[cut:].strip(b"\n")):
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


def without_totals(frame: pd.DataFrame, data: bytes) -> pd.DataFrame:
    """Drop rows such as "East Total" or "Average", if their numbers sum up those above beyond chance."""
    claims = np.full(len(frame), "", "U4")
    last = slice(-_MAX_TOTALS, None)
    summing = slice(None) if b"otal" in data or b"OTAL" in data else last  # far quicker than the cells
    if frame.iloc[:, 0].isna().iloc[-1:].all():
        claims[-1:] = "bare"
    for _, column in frame.iloc[:, :_LABEL_COLUMNS].select_dtypes(exclude="number").items():
        for claim, label, rows in (("sum", _SUM, summing), ("mean", _MEAN, last), ("bare", _ALL, last)):
            claims[rows][column.iloc[rows].str.contains(label, case=False, na=False).to_numpy(bool)] = claim
    if not (claims != "").any():
        return frame
    ends = frame[claims != ""].iloc[last, :_SUMMED_COLUMNS]
    if not (summed := [name for name, cells in ends.items() if np.isfinite(_numbers(cells)).any()]):
        return frame
    numbers = np.column_stack([_numbers(frame[name]) for name in summed])
    trailing = np.cumprod(claims[::-1] != "")[::-1] > 0
    tails = [trailing & (np.arange(len(frame)) >= len(frame) - count) for count in range(_MAX_TOTALS, 0, -1)]
    for marked in (claims != "", claims == "sum", *tails):
        if marked.any() and not marked[0] and _proved(numbers, marked, claims[marked]):
            warnings.warn(f"left out {marked.sum():,} row(s) of totals or means of the others", stacklevel=1)
            return frame[~marked].reset_index(drop=True)
    return frame


def _numbers(column: pd.Series) -> Array:
    """The cells that are numbers, and NaN for the others."""
    if column.dtype.kind in "iuf":
        return column.to_numpy(float)  # type: ignore[no-any-return]
    codes, cells = columns.distinct(column)
    shown = values.proofs("decimal", cells)
    form = values.Numbers("," if shown[","] > shown["."] else ".", None)
    amounts = [values.amount(values.plain(cell)) for cell in cells]
    return np.array([form.value(found) if found else np.nan for found in amounts])[codes]


@np.errstate(all="ignore")
def _proved(numbers: Array, marked: Array, claims: Array) -> bool:
    """Whether each marked row holds the sums or means of its group, or of all rows above, beyond chance."""
    stated, body = numbers[marked], np.ma.masked_invalid(numbers[~marked])
    counted = np.isfinite(numbers) & ~marked[:, None]
    sums, counts = (np.where(counted, x, 0).cumsum(axis=0)[marked] for x in (numbers, 1))
    own_sums, own_counts = (np.diff(x, axis=0, prepend=0) for x in (sums, counts))
    places = np.arange(9)[:, None, None]
    shown = (np.abs(stated * 10.0**places - np.round(stated * 10.0**places)) > 1e-6).sum(axis=0)
    rounding = 0.5001 * 10.0**-shown
    drift = np.minimum(rounding * np.sqrt(counts), 1e-3 * np.abs(stated))  # of a sum of rounded cells
    slack = np.maximum(rounding, drift)
    is_mean = np.abs(sums / counts - stated) <= rounding
    is_sum = (np.abs(sums - stated) <= slack) | ((np.abs(own_sums - stated) <= slack) & (own_counts > 0))
    agrees = np.where((claims == "mean")[:, None], is_mean, is_sum | (is_mean & (claims == "sum")[:, None]))
    room = np.maximum(body.std(axis=0).filled(0), np.abs(stated - body.mean(axis=0).filled(0)))
    chances = np.minimum(2 * np.where(is_sum, slack, rounding) / room, 1)
    evidence = np.log(np.where(agrees, chances, np.where(np.isnan(stated), 1, _MISMATCH))).sum(axis=1)
    enough = (agrees.sum(axis=1) > (claims == "bare")) & (evidence < 0)
    return bool(enough.all() and evidence.sum() <= np.log(min(_DOUBT[claim] for claim in claims)))
