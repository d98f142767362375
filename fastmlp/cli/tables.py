"""`predict` and `evaluate` for a model of a table."""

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
from ..tabular.values import Dates, Labels, Numbers
from ..tabular.writing import Columns
from . import scores, targets
from .console import Report, count

PROOFS = 5  # cells that show how a file was saved, and are no mere slips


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


def _kept(args: Namespace, frame: pd.DataFrame) -> Columns:
    """The columns of `--keep`, as they are spelled."""
    return [
        (name, reading.typed(frame[name], None))
        for name in (find_column(frame, one) for one in args.keep or ())
    ]


def read_numbers(
    args: Namespace, names: list[str] | None, inputs: int
) -> tuple[Array, Array | None, Columns]:
    """For an `MLP`: the rows, the columns of `--target`, and those of `--keep`."""
    names = [] if args.header is False else names or []
    frame, usual = read(args, True, [*names, *(args.target or ())], args.keep or (), args.missing)
    kept, frame = _kept(args, frame), _named(args, frame, names)
    answers = [find_column(frame, name) for name in args.target or ()]
    if not names:
        spare = [name for name, _ in kept if frame.shape[1] - len(answers) > inputs]
        names = list(frame.drop(columns=[*answers, *spare]))
    frame = frame[list(dict.fromkeys([*names, *answers]))]
    forms: Any = inference.forms_of(frame, dict.fromkeys(frame, Numbers()), args.decimal, None, usual)
    X, y = (
        np.array([columns.parse(frame[name], forms[name]) for name in some]).T for some in (names, answers)
    )
    return X, (y if len(answers) > 1 else y[:, 0]) if answers else None, kept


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


def _read_for(model: Any, args: Namespace, answers: list[str]) -> pd.DataFrame:
    """The input, with the model's names for its columns. The model is set to read it."""
    saved, schema = model.metadata_.get("table", {}), model._schema
    used, features = [column.name for column in schema.used], [column.name for column in schema.columns]
    forms = {column.name: getattr(column, "form", None) for column in schema.used}
    text = [name for name, form in forms.items() if not isinstance(form, Numbers) or form.decimal == ","]
    whole = saved.get("columns", [*features, *(answers or ["target"])])
    learnt = np.ravel(model.metadata_.get("target", [])).tolist()
    choices = [whole, [name for name in whole if name not in learnt], features]
    spelled, missing = (
        [*text, *answers, *(args.keep or ())],
        [*saved.get("missing", ()), *(args.missing or ())],
    )
    sheet = read(args, saved.get("header", True), [*used, *answers], spelled, missing, ".", choices)
    sheet = sheet._replace(frame=_named(args, sheet.frame, used))
    model._schema = _as_saved(schema, sheet, args)
    return sheet.frame


def predict(model: Any, args: Namespace) -> Columns:
    if args.probabilities and not hasattr(model, "classes_"):
        raise ValueError(f"{args.model} predicts a number, and so gives no probabilities")
    frame = _read_for(model, args, [])
    kept = _kept(args, frame)
    if not args.probabilities:
        return [("prediction", model.predict(frame)), *kept]
    shares = model.predict_proba(frame)
    best = model.classes_[shares.argmax(axis=1)]
    return [("prediction", best), *scores.probability_columns(model.classes_, shares), *kept]


def score(model: Any, X: pd.DataFrame, y: pd.Series, report: Report) -> tuple[Array, Array]:
    """Report the model's figures. Returns the truth and the predictions, classes by their positions."""
    guess = model.metadata_.get("baseline")
    report.facts["test_rows"] = len(y)
    if not hasattr(model, "classes_"):
        truth, predicted = y.to_numpy(float), model.predict(X)
        baseline = scores.of_numbers(truth, truth.mean() if guess is None else guess)
        scores.show(report, scores.of_numbers(truth, predicted), baseline, "always the mean")
        return truth, predicted
    classes = model.classes_.tolist()
    codes, found = columns.read_each(y, Labels(classes, values_too=False).find)
    truth = np.array(found)[codes]
    if (unknown := truth < 0).any():
        strange = ", ".join(map(repr, y[unknown].unique()[:5].tolist()))
        if unknown.all():
            raise ValueError(f"no label, such as {strange}, is among the model's: {str(classes[:20])[1:-1]}")
        report.say(
            f"Counted as wrong: {count(unknown.sum(), 'row')} with a label not seen in training ({strange})"
        )
    report.facts["rows_with_unknown_label"] = int(unknown.sum())
    shares = model.predict_proba(X)
    usual = (
        np.bincount(truth[~unknown], minlength=len(classes)) / (~unknown).sum() if guess is None else guess
    )
    baseline = scores.of_classes(truth, np.broadcast_to(usual, shares.shape))
    scores.show(report, scores.of_classes(truth, shares), baseline, f"always {classes[np.argmax(usual)]!r}")
    return truth, shares.argmax(axis=1)


def evaluate(model: Any, args: Namespace, report: Report) -> None:
    names = args.target or np.ravel(model.metadata_.get("target", [])).tolist()
    if len(names) != 1:
        raise ValueError(f"{args.model} does not name its target: give --target COLUMN")
    frame = _read_for(model, args, names)
    cells = frame[find_column(frame, names[0])]
    if cells.name in model.columns_:
        raise ValueError(f"the column {cells.name!r} is one of the model's inputs, not its target")
    report.say(f"{args.source}: {count(len(frame), 'row')}, target {cells.name!r}")
    classes: Array = getattr(model, "classes_", np.empty(0))
    fixed = {cells.name: Numbers() if classes.dtype.kind in "iuf" else None}
    marks = {getattr(getattr(column, "form", None), "decimal", None) for column in model._schema.used}
    usual = "," if "," in marks else "." if "." in marks else None
    target = reading.typed(
        cells, inference.forms_of(cells.to_frame(), fixed, args.decimal, None, usual)[cells.name]
    )
    rows = targets.present(target, report, classes.tolist())
    score(model, frame[rows], target[rows], report)
