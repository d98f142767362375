"""Reading the table that a command names."""

from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.rows import Array
from ..tabular import columns, inference, reading
from ..tabular.columns import Coded, Measure
from ..tabular.frames import listing
from ..tabular.reading import Sheet, find_column
from ..tabular.schema import Schema
from ..tabular.storage import Saved
from ..tabular.values import CellError, Dates, Numbers
from ..tabular.writing import Columns

PROOFS = 3  # cells that show how a file was saved, and are no mere slips


def read(
    args: Namespace,
    header: bool,
    known: Collection[str],
    text: Collection[str] | None,
    missing: Sequence[str] | None,
    decimal: str | None = None,
    choices: Sequence[Sequence[str]] = (),
) -> Sheet:
    """The table that the command names. Its flags come before `header` and `decimal`."""
    header = header if args.header is None else args.header
    return reading.read_sheet(
        args.source, header, known, text, args.decimal or decimal, missing or (), args.encoding, choices
    )


def _named(args: Namespace, frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    frame = reading.respelled(frame, set(names))
    if missing := [name for name in names if name not in frame]:
        raise ValueError(
            f"{args.source} lacks the model's columns {listing(missing)}; it has {listing(frame)}"
        )
    return frame


def kept_columns(args: Namespace, frame: pd.DataFrame) -> Columns:
    """The columns of `--keep`, as they are spelled."""
    names = [find_column(frame, name) for name in args.keep or ()]
    return [(name, reading.typed(frame[name], None)) for name in names]


def _finite(column: pd.Series, form: Numbers) -> Array:
    numbers = columns.parse(column, form)
    if not (finite := np.isfinite(numbers)).all():
        row = int(finite.argmin())
        error = CellError(
            "is not a finite number, which an MLP needs", advice="fill it in, or remove the row"
        )
        raise error.at(column.name, row, numbers[row])
    return numbers


def read_numbers(
    args: Namespace, names: list[str] | None, inputs: int
) -> tuple[Array, Array | None, Columns]:
    """For an `MLP`: the rows, the columns of `--target`, and those of `--keep`."""
    names = [] if args.header is False else names or []
    frame, usual = read(args, True, [*names, *(args.target or ())], args.keep or (), args.missing)
    kept, frame = kept_columns(args, frame), _named(args, frame, names)
    answers = [find_column(frame, name) for name in args.target or ()]
    if not names:
        spare = [name for name, _ in kept if frame.shape[1] - len(answers) > inputs]
        names = list(frame.drop(columns=[*answers, *spare]))
    frame = frame[list(dict.fromkeys([*names, *answers]))]
    forms: Any = inference.forms_of(frame, dict.fromkeys(frame, Numbers()), args.decimal, None, usual)
    X = np.array([_finite(frame[name], forms[name]) for name in names]).T
    if not answers:
        return X, None, kept
    y = np.column_stack([_finite(frame[name], forms[name]) for name in answers])
    return X, y if len(answers) > 1 else y[:, 0], kept


def _as_saved(schema: Schema, sheet: Sheet, args: Namespace) -> Schema:
    """The schema with the conventions that the flags name, or with which this file was plainly saved."""
    formed = [column for column in schema.used if isinstance(column, Measure | Coded)]

    def proved(option: str, kind: type) -> Any:
        written = [sheet.frame[column.name] for column in formed if isinstance(column.form, kind)]
        cells = [cell for column in written if column.dtype.kind == "O" for cell in column[:5_000].tolist()]
        return inference.agreed(option, cells, PROOFS)

    locale = "," if sheet.usual == "" else "."  # the mark that goes with the file's separator
    decimal = args.decimal or (locale if proved("decimal", Numbers) == locale else None)
    dayfirst, changed = proved("dayfirst", Dates), {}
    for column in formed:
        if isinstance(form := column.form, Numbers):
            changed[column.name] = replace(column, form=replace(form, decimal=decimal or form.decimal))
        elif isinstance(form, Dates):
            order = next((one for one in (args.dayfirst, form.dayfirst) if one is not None), dayfirst)
            changed[column.name] = replace(column, form=replace(form, dayfirst=order))  # type: ignore[arg-type]
    return Schema([changed.get(column.name, column) for column in schema.columns], named=True)


def read_for(model: Saved, args: Namespace, answers: list[str]) -> tuple[pd.DataFrame, Schema]:
    """The input, with the model's names for its columns, and the schema by which to read it."""
    saved, schema = model.metadata.get("table", {}), model.schema
    used, features = [column.name for column in schema.used], [column.name for column in schema.columns]
    forms = {column.name: getattr(column, "form", None) for column in schema.used}
    text = [name for name, form in forms.items() if not isinstance(form, Numbers) or form.decimal == ","]
    whole = saved.get("columns", [*features, *(answers or ["target"])])
    choices = [whole, [name for name in whole if name not in target_names(model)], features]
    spelled = [*text, *answers, *(args.keep or ())]
    missing = [*saved.get("missing", ()), *(args.missing or ())]
    sheet = read(args, saved.get("header", True), [*used, *answers], spelled, missing, ".", choices)
    sheet = sheet._replace(frame=_named(args, sheet.frame, used))
    return sheet.frame, _as_saved(schema, sheet, args)


def target_names(model: Saved) -> list[str]:
    return [str(name) for name in np.ravel(model.metadata.get("target", model.targets or []))]
