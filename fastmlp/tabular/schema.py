"""What `fit` learnt about a table's columns, applied to rows in any container."""

import warnings
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..data.rows import Array
from . import values
from .columns import Category, Coded, Column, Measure, Reading, Words
from .encoding import Table
from .frames import as_frame, as_records, few_records, fields, from_records, require_columns
from .values import CellError, Clock, Dates, Numbers

FEW_ROWS = 128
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
        if self.named and (records := as_records(X) or few_records(X, FEW_ROWS)):
            if len(records) <= FEW_ROWS:
                return self._read_few(fields(records, self._names))
            X = from_records(records, self._names)
        frame = self.frame(X, owner)
        parts = [column.read(frame[column.name]) for column in self.used]
        self._warn(part.values for part in parts)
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
        """Cell by cell, which spares a few rows the fixed costs of pandas."""
        found: list[float] = []
        measures: list[float] = []
        levels: list[int] = []
        (steps, width), count, unusual = self._steps, len(rows), False
        flags = bytearray(count * width)
        for row, cells in enumerate(rows):
            for (column, known, start, low, high), cell in zip(steps, cells, strict=True):
                try:
                    value, reals, ones, codes = (type(cell) is str and known.get(cell)) or column.cell(cell)
                except CellError as error:
                    raise error.at(column.name, row, cell) from None
                found.append(value)
                measures += reals
                levels += codes
                for flag in ones:
                    flags[row * width + start + flag] = 1
                if not low <= value <= high:
                    unusual |= count > 1 or value == value
        if count > 1:
            self._refuse_doubts(rows)
        if unusual:
            self._warn(np.reshape(found, (count, -1)).T)
        arrays = np.array(measures, float), np.frombuffer(flags, np.uint8), np.array(levels, np.int32)
        return Table(*[array.reshape(count, -1) for array in arrays])

    def _refuse_doubts(self, rows: list[list[Any]]) -> None:
        for column, cells in zip(self.used, zip(*rows, strict=True), strict=True):
            if isinstance(column, Measure | Coded) and (doubt := values.in_doubt(column.form, cells)):
                row, error = doubt
                raise error.at(column.name, row, cells[row])

    @cached_property
    def _steps(self) -> tuple[list[tuple[Column, dict[str, Reading], int, float, float]], int]:
        """Each column, the readings of its commonest levels, its first flag and its span; and the width."""
        steps, start = [], 1  # the first flag is never set
        for column in self.used:
            known = {level: column.cell(level) for level in getattr(column, "levels", ())[: column.width]}
            steps.append((column, known, start, column.span[0], column.span[1]))
            start += column.width
        return steps, start

    def _warn(self, found: Iterable[Array]) -> None:
        for column, cells in zip(self.used, found, strict=True):
            if change := column.change(cells):
                warnings.warn(f"the column {column.name!r} {change}: has it changed?", stacklevel=5)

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
