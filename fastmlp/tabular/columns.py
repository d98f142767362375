"""How a column is read: as numbers, dates or times, as a category, as words, or not at all.

A cell gives measures (reals, NaN where missing), flags (0 or 1) and levels (positions in a category).
`cell` says which, and `read` applies it once to each distinct value of a column.
"""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ..data.rows import Array
from . import values
from .values import CellError, Dates, Form, Labels, Numbers

Result = TypeVar("Result")
MOST_STRAYS = 20  # distinct cells, and at most a tenth, that may be neither numbers nor dates among them
UNLIKELY = 1e-4  # a batch that training makes less likely than this has changed
FAR_SHARE = 0.1  # and so has one with more of its values beyond the `span`
FILE_ROW = "data row"  # the name of an index that holds positions in a file
TEXT_LENGTH = 2_000  # characters from which words are read
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7a3"  # Thai to Korean
_LOST_LEVELS = {"none", "na", "n/a", "null", "nan", "<na>", "#n/a"}  # which pandas reads as gaps


# What one cell gives: a value, and its measures, flags and levels. The value is compared with the column's
# `span`: it is the number or the level's position, or NaN for a gap.
Reading = tuple[float, Sequence[float], Sequence[int], Sequence[int]]


@dataclass
class Parts:
    """What a column's cells give."""

    measures: list[Array] = field(default_factory=list)
    width: int = 0  # how many flags there are; flag `flags[i]` is set in row `rows[i]`
    rows: Array = field(default_factory=lambda: np.empty(0, int))
    flags: Array = field(default_factory=lambda: np.empty(0, int))
    levels: list[Array] = field(default_factory=list)
    values: Array = field(default_factory=lambda: np.empty(0))


def distinct(column: pd.Series) -> tuple[Array, list[Any]]:
    """Each row's position among the column's distinct cells, and those cells. A gap is None."""
    try:
        codes, found = pd.factorize(column)
    except TypeError:
        problem = "has lists or dicts: each argument must be a string or a real number"
        raise TypeError(f"column {column.name!r} {problem}") from None
    cells = found.tolist() + [None] * bool((codes < 0).any())
    return np.where(codes < 0, len(found), codes), cells


def read_each(
    column: pd.Series, read: Callable[[Any], Result], form: Form | None = None
) -> tuple[Array, list[Result]]:
    """`distinct`, with each cell read. An error names the cell."""
    codes, cells = distinct(column)
    results: list[Result] = []
    try:
        results.extend(map(read, cells))
        fault = form and values.in_doubt(form, cells)
    except CellError as error:
        fault = len(results), error
    if fault:
        code, problem = fault
        row = int(np.argmax(codes == code))
        raise problem.at(
            column.name, column.index[row] if column.index.name == FILE_ROW else row, cells[code]
        )
    return codes, results


def without(column: pd.Series, missing: Sequence[str]) -> pd.Series:
    """The column with gaps for these cells."""
    if not missing:
        return column
    if column.dtype.kind in "iuf":
        return column.mask(column.isin(pd.to_numeric(list(missing), errors="coerce")))
    labels = Labels(missing)
    codes, found = read_each(column, labels.find)
    return column.mask(np.array(found)[codes] >= 0)


def parse(column: pd.Series, form: Form) -> Array:
    """`form.parse` of each cell."""
    if (typed := _parse_typed(column, form)) is not None:
        return typed
    codes, numbers = read_each(column, form.parse, form)
    return np.array(numbers, float)[codes]


def _parse_typed(column: pd.Series, form: Form) -> Array | None:
    """The same without a loop, where the column's type leaves nothing to read."""
    if isinstance(form, Numbers) and column.dtype.kind in "biuf":
        return column.to_numpy(np.float64, na_value=np.nan)  # type: ignore[no-any-return]
    if isinstance(form, Dates) and isinstance(column.dtype, pd.DatetimeTZDtype) and form.zone:
        column = column.dt.tz_convert(values.zone_of(form.zone)).dt.tz_localize(None)
    elif not (isinstance(form, Dates) and form.naive and pd.api.types.is_datetime64_dtype(column)):
        return None
    return (column.to_numpy("M8[us]") - np.datetime64(0, "us")) / np.timedelta64(1, "us")  # type: ignore[no-any-return]


def strays(column: pd.Series, form: Form) -> list[str]:
    """The cells that do not fit the form, commonest first, with "<" and ">" for all limits."""

    def stray(cell: Any) -> str | None:
        try:
            form.parse(cell)
        except CellError as error:
            if error.option in ("decimal", "dayfirst"):
                raise
            found = values.amount(values.plain(cell))
            is_limit = found and found.bound and isinstance(form, Numbers) and found.unit in ("", form.unit)
            return found.bound if found and is_limit else values.spell(cell)
        return None

    codes, found = read_each(column, stray)
    return commonest(codes, found)[0]


def commonest(codes: Array, labels: list[Any]) -> tuple[list[str], list[int]]:
    """The labels of the distinct cells, without repeats or None and commonest first, and their rows."""
    counts: Counter[str] = Counter()
    for label, count in zip(labels, np.bincount(codes).tolist(), strict=True):
        if label is not None:
            counts[label] += count
    order = sorted(sorted(counts), key=counts.__getitem__, reverse=True)
    return order, [counts[label] for label in order]


def calendar(microseconds: Any) -> list[Any]:
    """Days since 1970, the day of the year, month and week, and the hour: of one time or of an array."""
    days = microseconds / 864e8
    whole = days // 1
    # Years that start in March end with their leap day, and their months follow a pattern of 153 days.
    of_era = (whole + 719_468) % 146_097
    year = (of_era - of_era // 1_460 + of_era // 36_524 - of_era // 146_096) // 365
    from_march = of_era - (365 * year + year // 4 - year // 100)
    day = from_march - (153 * ((5 * from_march + 2) // 153) + 2) // 5 + 1
    leap = (year % 4 == 0) & ((year % 100 != 0) | (year == 0))
    of_year = from_march - 305 + (from_march < 306) * (365 + leap)
    return [days, of_year, day, (whole + 3) % 7, microseconds // 6e7 % 1_440 / 60]


@dataclass(kw_only=True)
class Column:
    """A column that is ignored, and the base of those that are read."""

    name: str
    phrase: str  # for people
    missing: Sequence[str] = ()  # further cells that are gaps
    span: Sequence[float] = (-1e308, 1e308)  # a `value` beyond these two is unlike those of training
    gaps: float = 1.0  # the chance of a gap
    novelty: float = 1.0  # and of a new level

    width = 0  # how many flags there are

    @cached_property
    def _missing(self) -> Labels:
        return Labels(self.missing)

    def unless_missing(self, cell: Any) -> Any:
        return None if self._missing.find(cell) >= 0 else cell

    def cell(self, cell: Any) -> Reading:
        return self._cell(self.unless_missing(cell) if self.missing else cell)

    def _cell(self, cell: Any) -> Reading:
        return math.nan, (), (), ()

    def change(self, found: Array) -> str | None:
        """How a batch with these values plainly differs from training, if it does."""
        present = np.count_nonzero(found == found)
        within = np.count_nonzero((found >= self.span[0]) & (found <= self.span[1]))
        if not present:
            return "has only gaps" if self.gaps ** len(found) < UNLIKELY else None
        if hasattr(self, "form"):
            moved = present - within > FAR_SHARE * present
            return "lies far outside its range in training" if moved else None
        replaced = not within and self.novelty**present < UNLIKELY
        return "has no value that was seen in training" if replaced else None

    def read(self, column: pd.Series) -> Parts:
        codes, readings = read_each(without(column, self.missing), self._cell, getattr(self, "form", None))
        found, measures, flags, levels = zip(*readings, strict=True)
        counts = np.fromiter(map(len, flags), int)
        rows = np.repeat(np.arange(len(codes)), counts[codes])
        places = np.arange(len(rows)) + (counts.cumsum()[codes] - counts[codes].cumsum())[rows]
        return Parts(
            [measure[codes] for measure in np.array(measures, float).T],
            self.width,
            rows,
            np.array([flag for some in flags for flag in some], int)[places],
            [level[codes] for level in np.array(levels, np.int32).T],
            np.array(found, float)[codes],
        )


@dataclass(kw_only=True)
class Measure(Column):
    """Numbers, dates or times of day."""

    form: Form
    # Cells such as "pending" are gaps with a flag each. "<" and ">" flag limits, such as <3 or 30+.
    strays: Sequence[str] = ()
    seasons: bool = True  # within one year the day of the year is just the date, until it wraps around

    def __post_init__(self) -> None:
        self.width, self._strays = min(len(self.strays), MOST_STRAYS), Labels(self.strays)

    def _measures(self, value: Any) -> list[Any]:
        if not isinstance(self.form, Dates):
            return [value]
        days, of_year, *others = calendar(value)
        return [days, of_year if self.seasons else days, *others]

    def _cell(self, cell: Any) -> Reading:
        try:
            value, flag = self.form.parse(cell), -1
        except CellError as error:
            if not self.strays:
                raise
            value, flag, found = math.nan, self._strays.find(cell), values.amount(values.plain(cell))
            if flag < 0 and isinstance(self.form, Numbers) and found and found.bound in self.strays:
                value, flag = self.form.value(found), self.strays.index(found.bound)
            elif flag < 0 and error.option != "missing":
                raise
        return value, self._measures(value), (flag,) if 0 <= flag < self.width else (), ()

    def read(self, column: pd.Series) -> Parts:
        if self.strays:
            return super().read(column)
        parsed = parse(without(column, self.missing), self.form)
        return Parts(self._measures(parsed), values=parsed)


@dataclass(kw_only=True)
class Category(Column):
    """The commonest `flagged` levels have a flag."""

    levels: list[str]  # commonest first; "" is missing
    flagged: int
    spellings: Sequence[str] = ()  # others of the levels, as seen in training
    # Format 1 gives measures in place of a level: (measures, levels + 1), the last for unseen levels.
    table: list[list[float]] | None = None

    def __post_init__(self) -> None:
        self.width, self._labels = self.flagged, Labels(self.levels)
        lost = [i for i, level in enumerate(self.levels) if level.lower() in _LOST_LEVELS]
        self._gap = self._labels.exact.get("", lost[0] if len(lost) == 1 else -1)

    def position(self, cell: Any) -> int:
        """Among the levels, or -1. "None" and a gap stand for each other where training had only one."""
        found = self._labels.find(cell)
        return self._gap if found < 0 and values.plain(cell) in ("", *_LOST_LEVELS) else found

    def _cell(self, cell: Any) -> Reading:
        i = self.position(cell)
        text = self.levels[i] if i >= 0 else values.spell(cell)
        value = i if text else math.nan
        flags = (i,) if 0 <= i < self.flagged else ()
        if self.table is None:
            return value, (), flags, (i,)
        return value, [measure[i] for measure in self.table], flags, ()


@dataclass(kw_only=True)
class Coded(Category):
    """Whole numbers that stand for things, such as shops. They are read both as levels and as a number."""

    form: Numbers

    def _cell(self, cell: Any) -> Reading:
        number = self.form.parse(cell)
        _, measures, flags, levels = super()._cell(number)
        return number, [*measures, number], flags, levels


@dataclass(kw_only=True)
class Words(Column):
    """Text, read as its length and a flag for each of the `words` that it holds."""

    words: list[str]
    unspaced: bool = False  # cut at underscores too, and scripts without spaces into characters and pairs

    def __post_init__(self) -> None:
        self.width, self._flags = len(self.words), {word: i for i, word in enumerate(self.words)}

    def tokens(self, text: str) -> set[str]:
        text = text[:TEXT_LENGTH].lower()
        if not self.unspaced:
            return set(re.findall(r"\w+", text))
        return {
            *re.findall(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+", text),
            *re.findall(f"(?=([{UNSPACED}]{{2}}))", text),
        }

    def _cell(self, cell: Any) -> Reading:
        text = values.spell(cell)
        flags = sorted(self._flags[word] for word in self.tokens(text) & self._flags.keys())
        value = 0 if flags else -1  # within the span if any word is known
        return value if text else math.nan, (min(len(text), TEXT_LENGTH),), flags, ()


def __getattr__(name: str) -> type:
    """A pickle of format 1 names these classes. `format1.upgrade` reads their fields."""
    if name in ("Number", "Date", "Clock", "Mostly"):
        return type(name, (), {})
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
