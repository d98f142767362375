"""How each column is read: as numbers, a date, a category or words, or not at all.

A column becomes measures (reals, NaN where missing) and flags (0 or 1). scikit-learn's transformers do the
fitting. Only what they found is kept, as JSON, so a saved model does not depend on their version.
"""

import re
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from ..data import Array
from . import values

MOST_LEVELS = 64  # of a category get a flag each
MOST_WORDS = 256
TEXT_ROWS, TEXT_LENGTH = 20_000, 2_000  # words are chosen from so many rows, and read from so many characters
_ID_NAME = re.compile(r"(?i:(?:^|[\W_])(?:id|key|index|row_? ?(?:names?|number)?)$|^unnamed|^$)|[a-z]I[dD]$")
_TOKEN = r"\w+"


@dataclass
class Parts:
    measures: list[Array] = field(default_factory=list)
    flags: Any = None  # a CSR matrix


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
        column = _plain(column)
        if values.infer_kind(column) == "text" and (truth := _truth(column)) is not None:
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
            dates.dt.dayofyear,
            dates.dt.day,
            dates.dt.dayofweek,
            dates.dt.hour + dates.dt.minute / 60,
        )
        return Parts([part.to_numpy(np.float64, na_value=np.nan) for part in parts])


@dataclass
class Category(Column):
    """The commonest `flagged` levels have a flag. With more levels, `table` has measures for each."""

    levels: list[str]  # commonest first; "" is missing
    flagged: int
    table: list[list[float]]  # (measures, levels + 1); the last entry is for unseen levels

    def codes(self, column: pd.Series) -> Array:
        """Positions in `levels`, or -1. A new spelling of one level, such as YES for yes, counts as it."""
        rows, distinct = pd.factorize(_text(column))
        levels = pd.Index(self.levels, dtype=str)
        codes: Array = levels.get_indexer(distinct)
        if (codes < 0).any():
            codes[codes < 0] = levels.get_indexer(values.match_labels(distinct[codes < 0], self.levels))
        return codes[rows]  # type: ignore[no-any-return]

    def read(self, column: pd.Series) -> Parts:
        codes = self.codes(column)
        shown = (codes >= 0) & (codes < self.flagged)
        flags = sparse.csr_array(
            (np.ones(shown.sum(), np.uint8), codes[shown], np.r_[0, shown.cumsum()]),
            (len(codes), self.flagged),
        )
        return Parts([np.array(measure, float)[codes] for measure in self.table], flags)


@dataclass
class Words(Column):
    words: list[str]

    def read(self, column: pd.Series) -> Parts:
        rows, distinct = pd.factorize(_text(column).str.slice(0, TEXT_LENGTH))
        counter = CountVectorizer(vocabulary=self.words, token_pattern=_TOKEN, binary=True, dtype=np.uint8)
        return Parts([distinct.str.len().to_numpy(np.float64)[rows]], counter.transform(distinct)[rows])


KINDS = {"ignored": Column, "number": Number, "date": Date, "category": Category, "words": Words}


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
    phrase, most = f"category ({len(present):,} value{'s' * (len(present) != 1)})", min(MOST_LEVELS, room)
    if len(counts) <= most:
        category = Category(name, phrase, counts.index.tolist(), len(counts), [])
        return category, category.read(text)
    counts = counts[: max(int((counts > 1).sum()), 1)]  # a level seen once stands in for unseen ones
    category = Category(name, phrase, counts.index.tolist(), min(most, len(counts)), [])
    codes, parts = category.codes(text), category.read(text)
    category.table.append(np.log([*counts, 1]).tolist())
    parts.measures.append(np.array(category.table[0])[codes])
    for (
        target
    ) in targets.T:  # a training row gets its level's mean over other rows, so its target cannot leak
        folds = KFold(min(5, len(text)), shuffle=True, random_state=seed)
        encoder = TargetEncoder(target_type="continuous", smooth=5.0, cv=folds)
        parts.measures.append(encoder.fit_transform(codes[:, None], target)[:, 0])
        category.table.append(encoder.transform(np.r_[: len(counts), -1][:, None])[:, 0].tolist())
    return category, parts


def learn(name: str, column: pd.Series, targets: Array, room: int, seed: int) -> tuple[Column, Parts]:
    """How to read a column, and its training rows so read. `room` is its share of the network's inputs."""
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    column = _plain(column)
    kind = "text" if declared else values.infer_kind(column, typos=1)
    if kind == "text":
        return _learn_text(name, column, targets, room, seed)
    if kind == "number":
        reader = _learn_number(name, column)
    else:
        reader = Date(name, "date", None if column.dtype.kind == "M" else values.dayfirst_shown(column))
    parts = reader.read(column)
    if parts.measures and np.isnan(parts.measures[0]).all():
        return Column(name, "ignored: empty"), Parts()
    if parts.measures and (parts.measures[0] == parts.measures[0][0]).all():
        return Column(name, "ignored: constant"), Parts()
    return reader, parts
