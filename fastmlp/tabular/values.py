"""Cells as people write them -> numbers, dates and text. The work is done once for each distinct value."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

Kind = Literal["number", "date", "text"]

# These mean "missing" among numbers and dates. Among text, "None" and "NA" are values like any other.
MISSING_WORDS = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "\\n", "missing", "unknown"}
    | {"na", "n/a", "n.a.", "nan", "nat", "none", "null", "<na>"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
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


def to_text(column: pd.Series) -> pd.Series:
    """Text without surrounding space. Only an empty cell and `?` are missing; the float 7.0 is "7"."""
    codes, words = _distinct(column)
    words = _normalize(words, "NFC").str.replace("\u00a0", " ")
    return _expand(words.mask(words.isin(["", "?"])), codes, column)


def to_numbers(column: pd.Series, decimal: str | None = None) -> pd.Series:
    """Numbers, NaN where missing. Reads 1,234.5, 1.234,5, $5, (5), 5- and `5 kg`; 5% is 0.05.

    `decimal` settles a column that reads both ways. Without it 1.234 has a decimal point, and 1,234 raises
    `AmbiguousValueError`, as 1.234 does if `decimal` is "". Any other text raises `ValueError`.
    """
    if pd.api.types.is_numeric_dtype(column):
        return column if column.dtype == np.int64 else column.astype(np.float64)
    codes, words = _distinct(column)
    bare, percent = _bare_numbers(_present(words))
    fits = {point: bare.str.fullmatch(pattern) for point, pattern in _NUMBER.items()}
    point = max((decimal or ".", ".", ","), key=lambda point: fits[point].sum())
    if not fits[point].all():
        at = fits[point].idxmin()
        raise ValueError(
            f"{_cell(column, codes, words, at)} is not a number like the rest: correct or empty it"
        )
    if not decimal and fits["."].all() and fits[","].all():
        unsure = bare.str.contains("," if decimal is None else "[.,]")
        if unsure.any():
            raise AmbiguousValueError(
                f"{_cell(column, codes, words, unsure.idxmax())} may have a decimal mark or a thousands "
                "separator: name the decimal mark with `--decimal .` or `--decimal ,` (`decimal=` in Python)"
            )
    plain = bare.str.replace(f"[{',' if point == '.' else '.'}{_SPACERS}]", "", regex=True).str.replace(
        ",", "."
    )
    whole = not percent.any() and plain.str.fullmatch(r"-?[0-9]{1,18}").all()
    numbers = plain.astype(np.int64 if whole else np.float64)
    return _expand(numbers if whole else numbers / np.where(percent, 100, 1), codes, column)


def to_dates(column: pd.Series, dayfirst: bool | None = None) -> pd.Series:
    """Naive timestamps, NaT where missing; those with an offset become UTC.

    `dayfirst` settles a column in which every date reads both ways, which else raises `AmbiguousValueError`.
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).dt.as_unit("us")
    codes, words = _distinct(column)
    text = _present(words)
    text = _full_years(text[text.str.fullmatch(_DATE)])
    first, second = _day_and_month(text)
    shown = _order_shown(text)
    dayfirst = shown if shown is not None else dayfirst
    if dayfirst is None and (first != second).any():
        raise AmbiguousValueError(
            f"{_cell(column, codes, words, (first != second).idxmax())} may have the day or the month first: "
            "say which with `--dayfirst` or `--no-dayfirst` (`dayfirst=` in Python)"
        )
    text = text.str.replace(_DAY_AND_MONTH, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
    text = text.str.replace(", ", " ").str.replace(" ?utc", "z", regex=True).str.upper()
    dates = pd.Series(pd.NaT, index=_present(words).index, dtype="datetime64[us]")
    worded = text[text.str.contains("[A-Z]{2}")]  # a month's name, AM or PM
    usual = guess_datetime_format(worded.iloc[0]) if len(worded) else None
    for spellings, form in ((text, "ISO8601"), (worded, usual or "mixed"), (worded, "mixed")):
        rest = spellings[dates[spellings.index].isna()]
        dates[rest.index] = to_dates(pd.to_datetime(rest, format=form, errors="coerce", utc=True))
    if dates.isna().any():
        at = dates.isna().idxmax()
        raise ValueError(
            f"{_cell(column, codes, words, at)} is not a date like the rest: correct or empty it"
        )
    return _expand(dates, codes, column)


def convert(
    column: pd.Series, kind: Kind, decimal: str | None = None, dayfirst: bool | None = None
) -> pd.Series:
    """`column` as the given kind, with its index and name."""
    if kind == "number":
        return to_numbers(column, decimal)
    if kind == "date":
        return to_dates(column, dayfirst)
    if kind == "text":
        return to_text(column)
    raise ValueError(f"the kind of column {column.name!r} must be 'number', 'date' or 'text', not {kind!r}")


def infer_kind(column: pd.Series, typos: int = 0) -> Kind:
    """What `column` holds. Codes such as 007 are text.

    A column of many numbers or dates keeps its kind despite `typos` other values, which `convert` then names.
    """
    if pd.api.types.is_datetime64_any_dtype(column):
        return "date"
    if pd.api.types.is_numeric_dtype(column):
        return "number"
    kinds: list[Kind] = ["number", "date"]
    for part, least in ((column.iloc[:200], typos), (column, 0)):  # the first rows rule out most text cheaply
        text = _present(_distinct(part)[1])
        strays = {kind: (~looks_like(text, kind)).sum() for kind in kinds}
        kinds = [kind for kind in kinds if strays[kind] <= max(least, min(typos, len(text) // 10))]
        if not kinds:
            return "text"
    if text.empty or (kinds[0] == "number" and text.str.fullmatch(r"0[0-9]+|[0-9]{19,}").any()):
        return "text"
    return kinds[0]


def looks_like(text: pd.Series, kind: Kind) -> pd.Series:
    """Which of these trimmed, lower-case strings are spelled as a number, or as a date."""
    if kind == "date":
        return text.str.fullmatch(_DATE)
    return _bare_numbers(text)[0].str.fullmatch(f"(?:{_NUMBER['.']})|(?:{_NUMBER[',']})")


def decimal_shown(column: pd.Series) -> str | None:
    """The decimal mark that a text column of numbers must have, if only one fits."""
    bare = _bare_numbers(_present(_distinct(column)[1]))[0]
    fitting = [point for point, pattern in _NUMBER.items() if bare.str.fullmatch(pattern).all()]
    return fitting[0] if len(fitting) == 1 else None


def dayfirst_shown(column: pd.Series) -> bool | None:
    """Whether a text column of dates has the day first, if its values tell."""
    return _order_shown(_full_years(_present(_distinct(column)[1])))


def match_labels(values: Iterable[Any], classes: Iterable[Any]) -> pd.Series:
    """Respell `values` as in `classes`, where only case, surrounding space or a final full stop differs.

    1, 1.0 and "1" match too. A value that matches no class, or several, is left as it is.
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
    return re.sub(r"^(-?\d+)\.0+$", r"\1", key)


def _spell(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float | np.floating) else str(value).strip()


def _distinct(column: pd.Series) -> tuple[NDArray[np.intp], pd.Series]:
    """The distinct values as trimmed strings, and each row's position among them (-1 where missing)."""
    codes, distinct = pd.factorize(column)
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.categories.take(distinct.codes)
    if distinct.inferred_type == "string":
        return codes, pd.Series(distinct, dtype=str).str.strip()
    return codes, pd.Series([_spell(value) for value in distinct], dtype=str)


def _normalize(words: pd.Series, form: str) -> pd.Series:
    return words.str.normalize(form) if words.str.contains(r"[^ -~]").any() else words


def _expand(distinct: pd.Series, codes: NDArray[np.intp], column: pd.Series) -> pd.Series:
    return distinct.reindex(codes).set_axis(column.index).rename(column.name)


def _cell(column: pd.Series, codes: NDArray[np.intp], words: pd.Series, at: int) -> str:
    return f"column {column.name!r}, data row {np.argmax(codes == at) + 1}: {words[at][:60]!r}"


def _present(words: pd.Series) -> pd.Series:
    """The values not missing, in lower case, with full-width digits and no-break spaces made plain."""
    text = _normalize(words, "NFKC").str.lower()
    return text[~text.isin(MISSING_WORDS)]


def _bare_numbers(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Drop the column's currency or unit and put each sign in front. Also, which are percentages."""
    if not text.str.contains(r"[^0-9.,]").any():
        return text, pd.Series(False, index=text.index)
    if (unit := re.search(_UNIT, text.iloc[0])) and text.str.endswith(unit[0]).all():
        text = text.str.removesuffix(unit[0])
    priced = text[text.str.contains(_CURRENCY)]
    if len(priced):
        symbol = re.escape(re.findall(_CURRENCY, priced.iloc[0])[0])
        text = text.str.replace(f"^([-+(\u2212]?){symbol} ?| ?{symbol}$", r"\1", regex=True)
    text = text.str.replace("\u2212", "-").str.replace(r"^\((.+)\)$", r"-\1", regex=True)
    text = text.str.replace(r"^(.+)-$", r"-\1", regex=True)
    return text.str.replace(" ?%$", "", regex=True), text.str.endswith("%")


def _full_years(text: pd.Series) -> pd.Series:
    """Write two-digit years in full: 69 to 99 are in the 1900s, as in `strptime`."""
    if not text.str.match(r"\d\d?[-/.]\d\d?[-/.]\d\d\b").any():
        return text
    for century, years in (("19", r"69|[7-9]\d"), ("20", r"\d\d")):
        short = rf"^(\d\d?[-/.]\d\d?)([-/.])({years})\b"
        text = text.str.replace(short, rf"\1\2:{century}\3", regex=True)
    return text.str.replace(r"([-/.]):", r"\1", regex=True)


def _day_and_month(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The first two numbers of the dates that end in a year."""
    text = text[text.str.match(_DAY_AND_MONTH)]
    first, second = (
        text.str.replace(_DAY_AND_MONTH + ".*", n, regex=True).astype(int) for n in (r"\1", r"\2")
    )
    return first, second


def _order_shown(text: pd.Series) -> bool | None:
    first, second = _day_and_month(text)
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    return True if text.str.match(r"\d\d?\.\d\d?\.").any() else None  # 01.02.2024 is day first everywhere
