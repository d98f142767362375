"""`predict` and `evaluate` for a model of a table."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..data.rows import Array
from ..tabular import columns, inference, reading
from ..tabular.encoding import Table
from ..tabular.frames import listing
from ..tabular.reading import find_column
from ..tabular.storage import Saved
from ..tabular.values import Labels, Numbers
from ..tabular.writing import Columns
from . import scores, targets
from .arguments import refuse_flags
from .console import Report, count, note
from .table_input import kept_columns, read_for, target_names

NUMPY_ROWS = 100


def _ready_for(rows: int, model: Saved, args: Namespace) -> Saved:
    """The model comes on NumPy, which has answered for a few rows before Numba could be imported."""
    return model if rows <= NUMPY_ROWS and not args.explain else Saved.load(args.model)


def _thresholded(model: Saved, shares: Array, given: tuple[str | None, float]) -> Array:
    """The position of a class wherever it is at least so likely, and elsewhere of the likeliest other."""
    (label, least), classes = given, np.asarray(model.classes).tolist()
    sought = targets.positive(model) if label is None else Labels(classes, values_too=False).find(label)
    if sought is None or sought < 0:
        raise ValueError(f"give --threshold CLASS={least} with one of the classes {listing(classes)}")
    note(f"Predicting {classes[sought]!r} from a probability of {least}")
    others = np.where(np.arange(len(classes)) == sought, -1, shares).argmax(axis=1)
    return np.where(shares[:, sought] >= least, sought, others)


def _contributions(model: Saved, table: Table, outputs: dict[str, Any], threads: int | None) -> Columns:
    """For each suffix and its output, which may differ by row: the average, and what each column adds."""
    contributions, average = model.predictor.explain(table, threads)
    used, result = {column.name for column in model.schema.used}, []
    for suffix, output in outputs.items():
        chosen = contributions[np.arange(len(table)), :, output].astype(np.float32)
        result.append((f"average{suffix}", np.broadcast_to(average[output], len(table)).astype(np.float32)))
        named = zip(model.schema.columns, chosen.T, strict=True)
        result += [
            (f"contribution{suffix}_{column.name}", one) for column, one in named if column.name in used
        ]
    return result


def predict(model: Saved, args: Namespace) -> Columns:
    if model.classes is not None:
        refuse_flags(args, ["interval"], "a model of classes")
    elif args.probabilities or args.threshold is not None:
        raise ValueError(f"{args.model} predicts a number, and so gives no probabilities")
    frame, schema = read_for(model, args, [])
    kept, table, model = kept_columns(args, frame), schema.read(frame), _ready_for(len(frame), model, args)
    predicted = model.predictor.predict(table, args.threads)
    if model.classes is None:
        outputs: dict[str, Any] = {f"_{name}": i for i, name in enumerate(model.targets or ())} or {"": 0}
        result = [(f"prediction{suffix}", predicted[:, i]) for suffix, i in outputs.items()]
        if args.interval is not None:
            ends = model.predictor.interval(table, args.interval, args.threads)
            sides = list(enumerate(("lower", "upper")))
            result += [(side + suffix, ends[:, i, j]) for suffix, i in outputs.items() for j, side in sides]
    else:
        best = _thresholded(model, predicted, args.threshold) if args.threshold else predicted.argmax(axis=1)
        result = [("prediction", model.classes[best])]
        result += scores.probability_columns(model.classes, predicted) if args.probabilities else []
        outputs = {"": best if (sought := targets.positive(model)) is None else sought}
        if args.explain:
            which = "each row's class" if sought is None else repr(model.classes.tolist()[sought])
            note(f"The contributions are to the probability of {which}")
    return result + (_contributions(model, table, outputs, args.threads) if args.explain else []) + kept


def score(model: Saved, predicted: Array, y: pd.DataFrame, report: Report) -> Array:
    """Report the model's figures. Returns the truth: (rows, targets), or positions among the classes."""
    report.facts["test_rows"] = len(y)
    if model.classes is not None:
        return _score_classes(model, predicted, y.iloc[:, 0], report)
    truth = y.to_numpy(float)
    guesses = np.ravel(model.metadata.get("baseline", truth.mean(axis=0)))
    is_quantile = model.predictor.ensemble.networks[0].loss.name == "quantile"
    for name, real, ours, guess in zip(y, truth.T, predicted.T, guesses, strict=True):
        own = Report(report.as_json) if model.targets else report
        if model.targets:
            report.say(f"{name}:")
            report.facts.setdefault("targets", {})[name] = own.facts
        figures = [
            scores.of_numbers(real, one) | ({"below": float(np.mean(real <= one))} if is_quantile else {})
            for one in (ours, guess)
        ]
        scores.show(own, figures[0], figures[1], "always the mean")
    if model.targets:
        each = report.facts["targets"].values()
        report.facts |= {key: float(np.mean([facts[key] for facts in each])) for key in own.facts}
    return truth  # type: ignore[no-any-return]


def _score_classes(model: Saved, shares: Array, y: pd.Series, report: Report) -> Array:
    classes = np.asarray(model.classes).tolist()
    codes, found = columns.read_each(y, Labels(classes, values_too=False).find)
    truth: Array = np.array(found)[codes]
    if (unknown := truth < 0).any():
        strange = listing(y[unknown].unique()[:5].tolist())
        if unknown.all():
            raise ValueError(f"no label, such as {strange}, is among the model's: {listing(classes)}")
        report.say(
            f"Counted as wrong: {count(unknown.sum(), 'row')} with a label not seen in training ({strange})"
        )
    counts = np.bincount(truth[~unknown], minlength=len(classes))
    usual = model.metadata.get("baseline", counts / counts.sum())
    positive = targets.positive(model)
    sought = range(len(classes)) if positive is None else [positive]
    ours, baseline = (
        scores.of_classes(truth, one) | scores.of_detection(truth, one, sought)
        for one in (shares, np.broadcast_to(usual, shares.shape))
    )
    scores.show(report, ours, baseline, f"always {classes[np.argmax(usual)]!r}")
    label = None if positive is None else classes[positive]
    subject = "means over the classes" if label is None else f"for {label!r}"
    report.say(f"  AUC, precision and recall are {subject}")
    report.facts |= {"rows_with_unknown_label": int(unknown.sum()), "positive_class": label}
    return truth


def evaluate(model: Saved, args: Namespace, report: Report) -> None:
    names, outputs = args.target or target_names(model), len(model.targets or [0])
    if len(names) != outputs:
        raise ValueError(f"{args.model} predicts {count(outputs, 'column')}: name each with --target COLUMN")
    frame, schema = read_for(model, args, names)
    cells = frame[[find_column(frame, name) for name in names]]
    if inputs := [column.name for column in schema.columns if column.name in cells]:
        raise ValueError(f"the column {inputs[0]!r} is one of the model's inputs, not its target")
    if model.targets and {*cells} == {*target_names(model)}:
        cells = cells[target_names(model)]
    report.say(f"{args.source}: {count(len(frame), 'row')}, target {listing(cells)}")
    worded = model.classes is not None and model.classes.dtype.kind not in "iuf"
    marks = {getattr(getattr(column, "form", None), "decimal", None) for column in schema.used}
    usual = "," if "," in marks else "." if "." in marks else None
    binary = model.classes is not None and model.classes.tolist() == [0, 1]
    fixed = dict.fromkeys(cells, None if worded else Numbers(yes_or_no=binary))
    forms = inference.forms_of(cells, fixed, args.decimal, None, usual)
    for name, unit in zip(cells, model.metadata.get("units", ()), strict=False):
        if unit and isinstance(form := forms[name], Numbers):
            forms[name] = replace(form, unit=unit)
    y = pd.DataFrame({name: reading.typed(column, forms[name]) for name, column in cells.items()})
    rows = targets.present(y, report, [] if model.classes is None else model.classes.tolist())
    model = _ready_for(len(frame), model, args)
    score(model, model.predictor.predict(schema.read(frame[rows]), args.threads), y[rows], report)
