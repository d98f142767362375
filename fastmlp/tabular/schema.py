"""What `fit` learnt about a table's columns, applied to rows in any container."""

import math
import warnings
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.rows import Array
from . import values
from .columns import Category, Coded, Column, Measure, Words
from .encoding import Table
from .frames import as_frame, as_records, fields, from_records, require_columns
from .values import CellError, Clock, Dates, Numbers

FEW_ROWS = 32  # are read cell by cell, which spares them the fixed costs of pandas
BY_CHANCE = 1e-4  # rows that are less likely than this under training have changed
_KINDS = {"ignored": Column, "measure": Measure, "category": Category, "coded": Coded, "words": Words}
_FORMS = {"numbers": Numbers, "dates": Dates, "clock": Clock}
_NAMES = {kind: name for name, kind in (_KINDS | _FORMS).items()}


@dataclass
class Schema:
    columns: list[Column]
    named: bool  # whether training had labels, by which later tables are then matched

    @cached_property
    def used(self) -> list[Column]:
        return [column for column in self.columns if type(column) is not Column]

    @cached_property
    def _names(self) -> list[str]:
        return [column.name for column in self.used]

    def read(self, X: Any, owner: str = "the model") -> Table:
        """The rows of X. A column that has plainly changed since training gets a warning."""
        if self.named and (records := as_records(X)):
            if len(records) <= FEW_ROWS:
                return self._read_few(fields(records, self._names))
            X = from_records(records, self._names)
        elif self.named and isinstance(X, pd.DataFrame) and 0 < len(X) <= FEW_ROWS:
            labels = X.columns.tolist()
            if len(set(labels)) == len(labels) and set(labels).issuperset(self._names):
                rows = [dict(zip(labels, row, strict=True)) for row in X.to_numpy(object).tolist()]
                return self._read_few(fields(rows, self._names))
        frame = self.frame(X, owner)
        parts = [column.read(frame[column.name]) for column in self.used]
        self._warn(np.array([part.values for part in parts]).reshape(-1, len(frame)).T)
        return Table.join(parts, len(frame))

    def frame(self, X: Any, owner: str = "the model") -> pd.DataFrame:
        """X under the labels of training. Without labels on both sides, columns are matched by position."""
        frame, named = as_frame(X)
        if not (named and (self.named or {*frame.columns} >= {column.name for column in self.columns})):
            if frame.shape[1] != len(self.columns):
                raise ValueError(
                    f"X has {frame.shape[1]} features, but {owner} is expecting {len(self.columns)} "
                    "features as input"
                )
            frame = frame.set_axis([column.name for column in self.columns], axis=1)
        require_columns(frame, self._names)
        return frame

    def blank(self) -> Table:
        """A row of gaps."""
        return self._read_few([[None] * len(self.used)])

    def _read_few(self, rows: list[list[Any]]) -> Table:
        found: list[float] = []
        measures: list[float] = []
        levels: list[int] = []
        flags = np.zeros((len(rows), self._starts[-1]), np.uint8)
        for row, cells in enumerate(rows):
            for column, start, cell in zip(self.used, self._starts, cells, strict=False):
                try:
                    reading = column.cell(cell)
                except CellError as error:
                    raise error.at(column.name, row, cell) from None
                found.append(reading[0])
                measures += reading[1]
                for flag in reading[2]:
                    flags[row, start + flag] = 1
                levels += reading[3]
        for column, down in zip(self.used, zip(*rows, strict=True), strict=True) if len(rows) > 1 else ():
            if isinstance(column, Measure | Coded) and (doubt := values.in_doubt(column.form, down)):
                raise doubt[1].at(column.name, doubt[0], down[doubt[0]])
        self._warn(np.array(found).reshape(len(rows), -1))
        return Table(
            np.array(measures).reshape(len(rows), -1),
            flags,
            np.array(levels, np.int32).reshape(len(rows), -1),
        )

    @cached_property
    def _starts(self) -> list[int]:
        """Where each column's flags begin, after the one that is never set."""
        return np.cumsum([1, *(column.width for column in self.used)]).tolist()  # type: ignore[no-any-return]

    @cached_property
    def _spans(self) -> Array:
        return (
            np.array([column.span or (-math.inf, math.inf) for column in self.used]).reshape(-1, 2).T.copy()
        )

    def _warn(self, found: Array) -> None:
        """`found` has each cell's `Reading.value`."""
        low, high = self._spans
        usual = (found >= low) & (found <= high)
        if usual.all():
            return
        for i in np.flatnonzero(2 * usual.sum(axis=0) < len(found)):
            column, present = self.used[i], int((found[:, i] == found[:, i]).sum())
            if not present:
                change, chance = "has only gaps", max(column.gaps, 1e-3) ** len(found)
            elif isinstance(column, Measure | Coded):
                change, chance = (
                    "lies far outside its range in training",
                    float(2 * usual[:, i].sum() >= present),
                )
            else:
                change = "has no value that was seen in training"
                chance = usual[:, i].any() or max(column.novelty, 1e-3) ** present
            if chance < BY_CHANCE:
                warnings.warn(f"the column {column.name!r} {change}: has it changed?", stacklevel=4)

    def to_json(self) -> dict[str, Any]:
        def entry(column: Column) -> dict[str, Any]:
            found = {"kind": _NAMES[type(column)], **asdict(column)}
            if isinstance(column, Measure | Coded):
                found["form"]["kind"] = _NAMES[type(column.form)]
            return found

        return {"columns": list(map(entry, self.columns)), "named": self.named}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Schema":
        def build(kinds: dict[str, Any], entry: dict[str, Any]) -> Any:
            given = {key: build(_FORMS, value) if key == "form" else value for key, value in entry.items()}
            return kinds[given.pop("kind")](**given)

        return cls([build(_KINDS, entry) for entry in saved["columns"]], bool(saved["named"]))
