"""Cells as people write them -> numbers, dates and text. The work is done once for each distinct value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from fastmlp.data.rows import Array

Kind = Literal["number", "date", "text"]

# These mean "missing" among numbers and dates. Among text, "None" and "NA" are values like any other.
MISSING_WORDS = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "\\n", "missing", "unknown"}
    | {"na", "n/a", "n.a.", "nan", "nat", "none", "null", "<na>"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
_SHORT_ANSWERS = {"y": "yes", "n": "no"}
_CURRENCY = "[$€£¥₹₩₽]"
_UNIT = r" ([a-zµμ°][a-z/23]{0,7})$"
_SPACERS = " '\u2019"
_NUMBER = {
    point: "[+-]?(?:inf|infinity|(?:"
    f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group}][0-9]{{2,3}})*[{group}][0-9]{{3}})(?:[{point}][0-9]*)?"
    f"|[{point}][0-9]+)(?:e[+-]?[0-9]+)?)"
    for point, group in ((".", "," + _SPACERS), (",", "." + _SPACERS))
}
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_DAY_AND_MONTH = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_DATE = (
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?[-/]\d\d?[-/]\d\d|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[- ]{_MONTH},?[- ](?:\d\d)?\d\d|{_MONTH} \d\d?,? \d{{4}})"
    r"(?:(?:t|,? )\d\d?:\d\d(?::\d\d(?:\.\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[+-]\d\d(?::?\d\d)?)?)?"
)


class AmbiguousValueError(ValueError):
    """A value such as 1,234 or 01/02/2024 has two readings, and nothing says which is meant."""


class Cells:
    """A column's distinct values as text, and what has been worked out about them so far.

    The functions below take one in place of a series, to share that work.
    """

    def __init__(self, column: pd.Series) -> None:
        self.column = column
        self.codes, distinct = pd.factorize(column)  # each row's position among the words; -1 where missing
        if isinstance(distinct, pd.CategoricalIndex):
            distinct = distinct.categories.take(distinct.codes)
        spelled = distinct if distinct.inferred_type == "string" else [_spell(value) for value in distinct]
        # Arrow's strings compile a pattern at each use, which only many words repay.
        self.words = pd.Series(spelled, dtype=str if len(spelled) > 1000 else object).str.strip()

    @cached_property
    def present(self) -> pd.Series:
        """The words not missing, in lower case, with full-width digits and no-break spaces made plain."""
        text = _normalize(self.words, "NFKC").str.lower()
        return _only(text, ~text.isin(MISSING_WORDS))

    @cached_property
    def bare(self) -> tuple[pd.Series, pd.Series]:
        return _bare_numbers(self.present)

    @cached_property
    def fits(self) -> dict[str, pd.Series]:
        """For each decimal mark, which of the present words are numbers with it."""
        return {point: self.bare[0].str.fullmatch(pattern) for point, pattern in _NUMBER.items()}

    @cached_property
    def dates(self) -> pd.Series:
        """The present words that are spelled as dates, with their years in full."""
        return _full_years(_only(self.present, self.present.str.fullmatch(_DATE)))

    @cached_property
    def day_and_month(self) -> tuple[pd.Series, pd.Series]:
        """The first two numbers of the dates that end in a year."""
        text = _only(self.dates, self.dates.str.match(_DAY_AND_MONTH))
        first, second = (
            text.str.replace(_DAY_AND_MONTH + ".*", n, regex=True).astype(int) for n in (r"\1", r"\2")
        )
        return first, second

    def strays(self, kind: Kind) -> int:
        """How many of the present words are not numbers, or not dates."""
        fitting = len(self.dates) if kind == "date" else (self.fits["."] | self.fits[","]).sum()
        return int(len(self.present) - fitting)

    def expand(self, distinct: pd.Series) -> pd.Series:
        """From a value for each word, or for some, to one for each row."""
        return _expand(distinct, self.codes, self.column)

    def place(self, at: int) -> str:
        row = np.argmax(self.codes == at) + 1
        return f"column {self.column.name!r}, data row {row}: {self.words[at][:60]!r}"


def _cells(column: pd.Series | Cells) -> Cells:
    return column if isinstance(column, Cells) else Cells(column)


def to_text(column: pd.Series | Cells) -> pd.Series:
    """Text without surrounding space. Only an empty cell and `?` are missing; the float 7.0 is "7"."""
    cells = _cells(column)
    words = _replace(_normalize(cells.words, "NFC"), "\u00a0", " ")
    return cells.expand(_only(words, ~words.isin(["", "?"])).astype(str))


def to_numbers(column: pd.Series | Cells, decimal: str | None = None) -> pd.Series:
    """Numbers, NaN where missing. Reads 1,234.5, 1.234,5, $5, (5), 5- and `5 kg`; 5% is 0.05.

    `decimal` settles a column that reads both ways. Without it 1.234 has a decimal point, and 1,234 raises
    `AmbiguousValueError`, as 1.234 does if `decimal` is "". Any other text raises `ValueError`.
    """
    if isinstance(column, pd.Series) and pd.api.types.is_numeric_dtype(column):
        return column if column.dtype == np.int64 else column.astype(np.float64)
    cells = _cells(column)
    (bare, percent), fits = cells.bare, cells.fits
    point = max((decimal or ".", ".", ","), key=lambda point: fits[point].sum())
    if not fits[point].all():
        raise ValueError(
            f"{cells.place(fits[point].idxmin())} is not a number like the rest: correct or empty it"
        )
    if not decimal and fits["."].all() and fits[","].all():
        unsure = bare.str.contains("," if decimal is None else "[.,]")
        if unsure.any():
            raise AmbiguousValueError(
                f"{cells.place(unsure.idxmax())} may have a decimal mark or a thousands separator: "
                "name the decimal mark with `--decimal .` or `--decimal ,` (`decimal=` in Python)"
            )
    plain = _replace(bare, f"[{_SPACERS}]", "").str.replace("," if point == "." else ".", "")
    plain = _replace(plain, ",", ".")
    whole = not percent.any() and plain.str.fullmatch(r"-?[0-9]{1,18}").all()
    numbers = plain.astype(np.int64 if whole else np.float64)
    return cells.expand(numbers if whole else numbers / np.where(percent, 100, 1))


def to_dates(column: pd.Series | Cells, dayfirst: bool | None = None) -> pd.Series:
    """Naive timestamps, NaT where missing; those with an offset become UTC.

    `dayfirst` settles a column in which every date reads both ways, which else raises `AmbiguousValueError`.
    """
    if isinstance(column, pd.Series) and pd.api.types.is_datetime64_any_dtype(column):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).dt.as_unit("us")
    cells = _cells(column)
    (first, second), shown = cells.day_and_month, dayfirst_shown(cells)
    dayfirst = shown if shown is not None else dayfirst
    if dayfirst is None and (first != second).any():
        raise AmbiguousValueError(
            f"{cells.place((first != second).idxmax())} may have the day or the month first: "
            "say which with `--dayfirst` or `--no-dayfirst` (`dayfirst=` in Python)"
        )
    text = _replace(cells.dates, _DAY_AND_MONTH, r"\3-\2-\1" if dayfirst else r"\3-\1-\2")
    worded = text.iloc[:0]
    if text.str.contains("[a-z,]").any():
        text = _replace(_replace(text, ", ", " "), " ?utc", "z").str.upper()
        worded = _only(text, text.str.contains("[A-Z]{2}"))  # a month's name, AM or PM

    def parse(spellings: pd.Series, form: str) -> pd.Series:
        return to_dates(pd.to_datetime(spellings, format=form, errors="coerce", utc=True, cache=False))

    dates = parse(text, "ISO8601").reindex(cells.present.index)
    for form in (guess_datetime_format(worded.iloc[0]) or "mixed", "mixed") if len(worded) else ():
        rest = worded[dates[worded.index].isna()]
        dates[rest.index] = parse(rest, form)
    if dates.isna().any():
        raise ValueError(
            f"{cells.place(dates.isna().idxmax())} is not a date like the rest: correct or empty it"
        )
    return cells.expand(dates)


def convert(
    column: pd.Series | Cells, kind: Kind, decimal: str | None = None, dayfirst: bool | None = None
) -> pd.Series:
    """`column` as the given kind, with its index and name."""
    if kind == "number":
        return to_numbers(column, decimal)
    if kind == "date":
        return to_dates(column, dayfirst)
    if kind == "text":
        return to_text(column)
    raise ValueError(f"the kind of a column must be 'number', 'date' or 'text', not {kind!r}")


def infer_kind(column: pd.Series | Cells, typos: int = 0) -> Kind:
    """What `column` holds. Codes such as 007 are text.

    A column of many numbers or dates keeps its kind despite `typos` other values, which `convert` then names.
    """
    series = column.column if isinstance(column, Cells) else column
    if pd.api.types.is_datetime64_any_dtype(series):
        return "date"
    if pd.api.types.is_numeric_dtype(series):
        return "number"
    head = Cells(series.iloc[:200])  # the first rows rule out most text cheaply
    kinds: list[Kind] = ["number", "date"]
    if not (kinds := [kind for kind in kinds if head.strays(kind) <= typos]):
        return "text"
    cells = head if len(series) <= 200 else _cells(column)
    allowed = min(typos, len(cells.present) // 10)
    kind: Kind = next((kind for kind in kinds if cells.strays(kind) <= allowed), "text")
    if cells.present.empty or (kind == "number" and cells.present.str.fullmatch(r"0[0-9]+|[0-9]{19,}").any()):
        return "text"
    return kind


def looks_like(text: pd.Series, kind: Kind) -> pd.Series:
    """Which of these trimmed, lower-case strings are spelled as a number, or as a date."""
    if kind == "date":
        return text.str.fullmatch(_DATE)
    return _bare_numbers(text)[0].str.fullmatch(f"(?:{_NUMBER['.']})|(?:{_NUMBER[',']})")


def decimal_shown(column: pd.Series | Cells) -> str | None:
    """The decimal mark that a text column of numbers must have, if only one fits."""
    fitting = [point for point, fit in _cells(column).fits.items() if fit.all()]
    return fitting[0] if len(fitting) == 1 else None


def dayfirst_shown(column: pd.Series | Cells) -> bool | None:
    """Whether a text column of dates has the day first, if its values tell."""
    cells = _cells(column)
    first, second = cells.day_and_month
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    dotted = len(first) and cells.dates.str.match(r"\d\d?\.\d\d?\.").any()
    return True if dotted else None  # 01.02.2024 is day first everywhere


def match_labels(values: Iterable[Any], classes: Iterable[Any]) -> pd.Series:
    """Respell `values` as in `classes`, where only case, surrounding space or a final full stop differs.

    Y and yes match too, as do 1, 1.0 and "1". A value that matches no class, or several, is left as it is.
    """
    column = values if isinstance(values, pd.Series) else pd.Series(list(values), dtype=object)
    known = list(classes)
    counts = Counter(map(label_key, known))
    loose = {label_key(label): label for label in known if counts[label_key(label)] == 1}
    exact = {_spell(label): label for label in known}
    codes, distinct = pd.factorize(column)
    matched = [exact.get(_spell(value), loose.get(label_key(value), value)) for value in distinct]
    return _expand(pd.Series(matched, dtype=object), codes, column).infer_objects()


def label_key(label: object) -> str:
    """What the spellings of one label have in common."""
    key = unicodedata.normalize("NFKC", _spell(label)).casefold().removesuffix(".").strip()
    return _SHORT_ANSWERS.get(key) or re.sub(r"^(-?\d+)\.0+$", r"\1", key)


def usual_spellings(labels: pd.Series) -> dict[str, str]:
    """From each rarer spelling among these text labels, such as YES or Y, to the commonest, such as Yes."""
    spellings = labels.value_counts(sort=False).sort_index().sort_values(ascending=False, kind="stable").index
    if max(map(len, spellings), default=0) <= 2:  # a and A, or Aa and AA, are different labels
        return {}
    usual: dict[str, str] = {}
    return {one: same for one in spellings if (same := usual.setdefault(label_key(one), one)) != one}


def _spell(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value).strip()


def _normalize(words: pd.Series, form: str) -> pd.Series:
    return words.str.normalize(form) if words.str.contains(r"[^ -~]").any() else words


def _only(text: pd.Series, wanted: pd.Series) -> pd.Series:
    return text if wanted.all() else text[wanted]


def _replace(text: pd.Series, pattern: str, new: str) -> pd.Series:
    """Searching is several times as fast as replacing, and mostly finds nothing."""
    found = text.str.match(f"(?s:.*)(?:{pattern})").any()  # `contains` would warn of the pattern's groups
    return text.str.replace(pattern, new, regex=True) if found else text


def _expand(distinct: pd.Series, codes: Array, column: pd.Series) -> pd.Series:
    return distinct.reindex(codes).set_axis(column.index).rename(column.name)


def _bare_numbers(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Drop the column's currency or unit and put each sign in front. Also, which are percentages."""
    if len(text) and (unit := re.search(_UNIT, text.iloc[0])) and text.str.endswith(unit[0]).all():
        text = text.str.removesuffix(unit[0])
    if (priced := text.str.contains(_CURRENCY)).any():
        symbol = re.findall(_CURRENCY, text.iloc[priced.argmax()])[0]
        if text.str.startswith(symbol).all():
            text = text.str.slice(1).str.lstrip(" ")
        else:
            text = _replace(text, f"^([-+(\u2212]?)[{symbol}] *| *[{symbol}]$", r"\1")
        text = text.mask(priced & (text == "-"), "0")  # a spreadsheet's accounting format writes 0 as $ -
    if not text.str.contains("[\u2212(%]|-$").any():
        return text, pd.Series(False, index=text.index)
    text = _replace(_replace(text, "\u2212", "-"), r"^\((.+)\)$", r"-\1")
    text = _replace(text, r"^(.+)-$", r"-\1")
    return _replace(text, " ?%$", ""), text.str.endswith("%")


def _full_years(text: pd.Series) -> pd.Series:
    """Write two-digit years in full, from 1950 to 2049."""
    day_and_month = rf"^(\d\d?(?:[-/.]\d\d?[-/.]|[- ]{_MONTH},?[- ]))"
    if not text.str.match(rf"{day_and_month}\d\d\b").any():
        return text
    for century, years in (("19", r"[5-9]\d"), ("20", r"\d\d")):
        text = text.str.replace(rf"{day_and_month}({years})\b", rf"\1~{century}\2", regex=True)
    return text.str.replace("~", "")  # it kept the century's digits out of the group's number
