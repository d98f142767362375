"""How each column is read: as numbers, a date, a time, a category or words, or not at all.

A column becomes measures (reals, NaN where missing) and flags (0 or 1). scikit-learn's transformers do the
fitting. Only what they found is kept, as JSON, so a saved model does not depend on their version.
"""

import re
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mode
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from ..data.rows import Array
from . import values
from .frames import listing

MOST_LEVELS = 64  # of a category get a flag each
MANY_CLASSES = 8  # only so many have a mean target, so from here on the flags must tell the levels apart
MOST_LEVELS_FOR_MANY = 2_048
MOST_WORDS = 256
LEAST_CODES = 18  # with fewer values, a number has a bin for nearly each anyway
MOST_STRAYS = 20  # other values that a column of numbers or dates may have
FEW_ROWS = 64  # are looked up one by one, which spares them the fixed costs of pandas
TEXT_ROWS, TEXT_LENGTH = 20_000, 2_000  # words are chosen from so many rows, and read from so many characters
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|key|index|row_? ?(?:names?|number)?)$|^unnamed|^$)|[a-z]I[dD]$")
_TOKEN = r"\w+"
_CLOCK = r"^([01]?\d|2[0-4]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([ap]m)?$"


@dataclass
class Parts:
    measures: list[Array] = field(default_factory=list)
    width: int = 0  # how many flags there are; flag `flags[i]` is set in row `rows[i]`
    rows: Array = field(default_factory=lambda: np.empty(0, int))
    flags: Array = field(default_factory=lambda: np.empty(0, int))


@dataclass
class Column:
    """A column that is ignored, and the base of those that are read."""

    name: str
    phrase: str

    def read(self, column: pd.Series) -> Parts:
        return Parts()


@dataclass
class Number(Column):
    decimal: str | None = None

    def read(self, column: pd.Series) -> Parts:
        if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
            return Parts([column.to_numpy(np.float64)])
        column = _plain(column)
        if not pd.api.types.is_numeric_dtype(column) and (truth := _truth(column)) is not None:
            column = truth
        shown = None if pd.api.types.is_numeric_dtype(column) else values.decimal_shown(column)
        numbers = values.to_numbers(column, shown or self.decimal)
        return Parts([numbers.to_numpy(np.float64, na_value=np.nan)])


@dataclass
class Date(Column):
    dayfirst: bool | None = None

    def read(self, column: pd.Series) -> Parts:
        dates = values.to_dates(_plain(column), self.dayfirst)
        days = (dates - pd.Timestamp(0).as_unit("us")) / pd.Timedelta(days=1).as_unit("us")
        parts = (
            days,
            dates.dt.day_of_year,
            dates.dt.day,
            dates.dt.day_of_week,
            dates.dt.hour + dates.dt.minute / 60,
        )
        return Parts([part.to_numpy(np.float64, na_value=np.nan) for part in parts])


@dataclass
class Clock(Column):
    """A time of day, in hours."""

    def read(self, column: pd.Series) -> Parts:
        cells = values.Cells(column)
        fields = cells.present.str.extract(_CLOCK)
        if (wrong := fields[0].isna()).any():
            raise ValueError(
                f"{cells.place(wrong.idxmax())} is not a time like the rest: correct or empty it"
            )
        hours, minutes, seconds = (fields[i].astype(float).fillna(0) for i in range(3))
        hours = hours.where(fields[3].isna(), hours % 12 + 12 * (fields[3] == "pm"))
        return Parts([cells.expand(hours + minutes / 60 + seconds / 3600).to_numpy(np.float64)])


@dataclass
class Category(Column):
    """The commonest `flagged` levels have a flag. With more levels, `table` has measures for each."""

    levels: list[str]  # commonest first; "" is missing
    flagged: int
    table: list[list[float]]  # (measures, levels + 1); the last entry is for unseen levels

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {level: i for i, level in enumerate(self.levels)}

    def codes(self, column: pd.Series) -> Array:
        """Positions in `levels`, or -1. A new spelling of one level, such as YES for yes, counts as it."""
        if len(column) <= FEW_ROWS:
            known = [self._positions.get(cell) if type(cell) is str else None for cell in column.tolist()]
            if None not in known:
                return np.array(known)
        rows, distinct = pd.factorize(_text(column))
        levels = pd.Index(self.levels, dtype=str)
        codes: Array = levels.get_indexer(distinct)
        if (codes < 0).any():
            codes[codes < 0] = levels.get_indexer(values.match_labels(distinct[codes < 0], self.levels))
        return codes[rows]  # type: ignore[no-any-return]

    def read(self, column: pd.Series) -> Parts:
        codes = self.codes(column)
        rows = np.flatnonzero((codes >= 0) & (codes < self.flagged))
        return Parts([measure[codes] for measure in self._measures], self.flagged, rows, codes[rows])

    @cached_property
    def _measures(self) -> Array:
        return np.array(self.table, float)


@dataclass
class Coded(Category):
    """Whole numbers that stand for things, such as shops. They are read both as levels and as a number."""

    decimal: str | None

    @cached_property
    def _numbers(self) -> pd.Index:
        return pd.Index([float(level or "nan") for level in self.levels])

    def codes(self, column: pd.Series) -> Array:
        return self._numbers.get_indexer(column)  # type: ignore[no-any-return]

    def read(self, column: pd.Series) -> Parts:
        (numbers,) = Number(self.name, "", self.decimal).read(column).measures
        parts = super().read(pd.Series(numbers))
        parts.measures.append(numbers)
        return parts


@dataclass
class Mostly(Column):
    """Numbers or dates among a few other values, such as "10+", which are missing but have a flag each."""

    holds: values.Kind
    convention: Any  # the decimal mark, or whether the day is first
    strays: list[str]

    def read(self, column: pd.Series) -> Parts:
        text = _text(column)
        parts = Category(self.name, "", self.strays, len(self.strays), []).read(text)
        if _plain(column).dtype.kind not in "biufM":
            column = text.where(_fits(text, self.holds))
        parts.measures = KINDS[self.holds](self.name, "", self.convention).read(column).measures
        return parts


@dataclass
class Words(Column):
    words: list[str]

    def read(self, column: pd.Series) -> Parts:
        rows, distinct = pd.factorize(_text(column).str.slice(0, TEXT_LENGTH))
        counter = CountVectorizer(vocabulary=self.words, token_pattern=_TOKEN, binary=True, dtype=np.uint8)
        lengths = distinct.str.len().to_numpy(np.float64)
        return Parts([lengths[rows]], len(self.words), *counter.transform(distinct)[rows].nonzero())


KINDS: dict[str, Any] = {
    "ignored": Column,
    "number": Number,
    "date": Date,
    "clock": Clock,
    "mostly": Mostly,
    "category": Category,
    "coded": Coded,
    "words": Words,
}


def to_json(column: Column) -> dict[str, Any]:
    return {"kind": next(name for name, kind in KINDS.items() if type(column) is kind), **asdict(column)}


def from_json(fields: dict[str, Any]) -> Column:
    return KINDS[fields["kind"]](**{name: value for name, value in fields.items() if name != "kind"})  # type: ignore[no-any-return]


def _plain(column: pd.Series) -> pd.Series:
    """The column in a type that `values` reads."""
    if column.dtype == object:
        column = column.infer_objects()
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {column.name!r}")
    if column.dtype.kind == "m":
        return column.dt.total_seconds()
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    if isinstance(column.dtype, pd.SparseDtype):
        return column.sparse.to_dense()
    if column.dtype == object:
        held = pd.api.types.infer_dtype(column)
        if held in ("floating", "integer", "mixed-integer-float", "decimal", "boolean"):
            return column.astype("Float64")
        if held.startswith("mixed") and not column.map(pd.api.types.is_hashable).all():
            raise TypeError(
                f"column {column.name!r} has lists or dicts: each argument must be a string or a real number"
            )
    return column


def _truth(column: pd.Series) -> pd.Series | None:
    """A text column of True and False as numbers."""
    text = _text(column).str.lower()
    return text.map({"true": 1.0, "false": 0.0}) if text.isin(["true", "false", ""]).all() else None


def _text(column: pd.Series) -> pd.Series:
    return values.to_text(_plain(column) if column.dtype == object else column).fillna("").astype(str)


def _fits(text: pd.Series, kind: values.Kind) -> Array:
    rows, distinct = pd.factorize(text)
    return values.looks_like(pd.Series(distinct).str.lower(), kind).to_numpy(bool)[rows]  # type: ignore[no-any-return]


def _holds_times(column: pd.Series) -> bool:
    def fit(rows: pd.Series) -> pd.Series:
        return values.Cells(rows).present.str.match(_CLOCK)

    return bool(fit(column.iloc[:200]).all() and len(every := fit(column)) and every.all())


def _learn_mostly(name: str, column: pd.Series, kind: values.Kind) -> Column:
    text = _text(column)
    fits = _fits(text, kind)
    strays = text[~fits & ~text.str.lower().isin(values.MISSING_WORDS)].value_counts().index.tolist()
    shown = values.decimal_shown if kind == "number" else values.dayfirst_shown
    phrase = f"mostly {kind}s, but also {listing(strays, 3)}"
    return Mostly(name, phrase, kind, shown(text[fits]), strays[:MOST_STRAYS])


def _learn_number(name: str, column: pd.Series) -> Column:
    decimal = None if pd.api.types.is_numeric_dtype(column) else values.decimal_shown(column)
    numbers = values.to_numbers(column, decimal)
    if len(numbers) >= 20 and _ID_NAME.search(name) and numbers.is_unique and (numbers % 1 == 0).all():
        return Column(name, "ignored: looks like an id")
    return Number(name, "yes or no" if column.dtype.kind == "b" else "number", decimal)


def _learn_words(name: str, text: pd.Series, most: int) -> Column | None:
    sample = text.iloc[:: -(-len(text) // TEXT_ROWS)].str.slice(0, TEXT_LENGTH)
    sample = sample[sample != ""]
    if sample.str.contains(r"\w\W*\s\W*\w").mean() < 0.5:
        return None
    counter = CountVectorizer(token_pattern=_TOKEN, binary=True)
    counts = np.asarray(counter.fit_transform(sample).sum(axis=0)).ravel()
    chosen = np.argsort(-counts, kind="stable")[: min(most, int((counts >= 3).sum()))]
    words = counter.get_feature_names_out()[chosen].tolist()
    return Words(name, f"text ({len(words)} words)", words) if words else None


def _learn_text(name: str, column: pd.Series, targets: Array, room: int, seed: int) -> tuple[Column, Parts]:
    text = _text(column)
    counts = text.value_counts(sort=False).sort_index().sort_values(ascending=False, kind="stable")
    present = counts.drop("", errors="ignore")
    if len(counts) == 1:
        return Column(name, "ignored: constant" if len(present) else "ignored: empty"), Parts()
    if len(present) >= 20 and len(present) > 0.5 * present.sum():
        if words := _learn_words(name, text, min(MOST_WORDS, 4 * room)):
            return words, words.read(text)
        if len(present) > 0.95 * present.sum() and present.sum() > 0.95 * len(text):
            return Column(name, "ignored: looks like an id"), Parts()
    if not isinstance(column.dtype, pd.CategoricalDtype) and (usual := values.usual_spellings(text)):
        return _learn_text(name, text.map(usual).fillna(text).astype("category"), targets, room, seed)
    phrase, most = f"category ({len(present):,} value{'s' * (len(present) != 1)})", min(MOST_LEVELS, room)
    if len(counts) <= most:
        category = Category(name, phrase, counts.index.tolist(), len(counts), [])
        return category, category.read(text)
    counts = counts[: max(int((counts > 1).sum()), 1)]  # a level seen once stands in for unseen ones
    if targets.shape[1] == MANY_CLASSES:
        most = min(MOST_LEVELS_FOR_MANY, room)
    category = Category(name, phrase, counts.index.tolist(), min(most, len(counts)), [])
    codes, parts = category.codes(text), category.read(text)
    table = [np.log([*counts, 1])]
    parts.measures.append(table[0][codes])
    for target in targets.T:
        # A training row gets its level's mean over other rows, so that its own target cannot leak.
        folds = KFold(min(5, len(text)), shuffle=True, random_state=seed)
        encoder = TargetEncoder(target_type="continuous", smooth=5.0, cv=folds)
        parts.measures.append(encoder.fit_transform(codes[:, None], target)[:, 0])
        table.append(encoder.transform(np.r_[: len(counts), -1][:, None])[:, 0])
    return replace(category, table=np.array(table).tolist()), parts


def _are_codes(numbers: Array, targets: Array) -> bool:
    """Whether these are many recurring whole numbers, among which neighbours have unrelated targets."""
    known = np.abs(numbers) < 1e15
    if not known.any() or (numbers[known] % 1).any():
        return False
    known &= numbers != mode(numbers[known]).mode  # which often means "none", and would swamp the rest
    _, levels, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if not LEAST_CODES <= len(counts) <= len(levels) / 6:
        return False
    weights = 1 / (1 / counts[1:] + 1 / counts[:-1])  # make each jump's variance by chance that of one row
    for target in targets[known].T:
        means = np.bincount(levels, target) / counts
        noise = np.square(target - means[levels]).sum() / (len(levels) - len(counts))
        jumps = weights * np.square(np.diff(means))
        beyond_chance = jumps.mean() > noise * (1 + 5 * np.sqrt(3 / len(jumps)))
        # Half the mean square jump is the variance between levels if their order means nothing.
        if beyond_chance and (jumps - noise).sum() / weights.sum() / 2 > 0.4 * (target.var() - noise):
            return True
    return False


def learn(name: str, column: pd.Series, targets: Array, room: int, seed: int) -> tuple[Column, Parts]:
    """How to read a column, and its training rows so read. `room` is its share of the network's inputs."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    column = _plain(column)
    kind = "text" if declared else values.infer_kind(column, typos=MOST_STRAYS)
    if kind == "text":
        if declared or not _holds_times(column):
            return _learn_text(name, column, targets, room, seed)
        reader: Column = Clock(name, "time of day")
    elif values.infer_kind(column) != kind:
        reader = _learn_mostly(name, column, kind)
    elif kind == "number":
        reader = _learn_number(name, column)
    else:
        reader = Date(name, "date", None if column.dtype.kind == "M" else values.dayfirst_shown(column))
    parts = reader.read(column)
    if parts.measures and np.isnan(parts.measures[0]).all():
        return Column(name, "ignored: empty"), Parts()
    if parts.measures and (parts.measures[0] == parts.measures[0][0]).all():
        return Column(name, "ignored: constant"), Parts()
    if isinstance(reader, Number) and _are_codes(numbers := parts.measures[0], targets):
        category, levels = _learn_text(name, pd.Series(numbers), targets, room, seed)
        if isinstance(category, Category):
            levels.measures.append(numbers)
            fields: dict[str, Any] = asdict(category) | {"phrase": f"number, and {category.phrase}"}
            return Coded(**fields, decimal=reader.decimal), levels
    return reader, parts
