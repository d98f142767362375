"""`predict` and `evaluate` for a model of a table."""

from argparse import Namespace
from typing import Any, get_args

import numpy as np
import pandas as pd

from ..data.rows import Array
from ..tabular import values
from ..tabular.reading import find_column, read_table
from ..tabular.values import Kind
from ..tabular.writing import Columns
from . import scores, targets
from .console import Report, count


def read(args: Namespace, header: bool = True, **settings: Any) -> pd.DataFrame:
    """The table that the command names. Its flags come before `header` and `settings`."""
    flags = {name: getattr(args, name) for name in ("decimal", "dayfirst", "encoding")}
    settings |= {name: value for name, value in flags.items() if value is not None}
    return read_table(args.source, header if args.header is None else args.header, **settings)


def _require(args: Namespace, frame: pd.DataFrame, names: list[str]) -> None:
    if missing := [name for name in names if name not in frame]:
        lacking, present = (", ".join(map(repr, some[:30])) for some in (missing, frame.columns))
        raise ValueError(f"{args.source} lacks the model's columns {lacking}; it has {present}")


def _kept(args: Namespace, header: bool = True, **settings: Any) -> Columns:
    """The columns of `--keep` as they are spelled, which takes a reading of their own."""
    if not args.keep:
        return []
    frame = read(args, header, infer=False, **settings)
    return [(name, frame[name]) for name in (find_column(frame, wanted) for wanted in args.keep)]


def read_numbers(
    args: Namespace, names: list[str] | None, inputs: int
) -> tuple[Array, Array | None, Columns]:
    """For an `MLP`: the rows, the column of `--target`, and those of `--keep`."""
    if args.header is False:
        names = None
    frame = read(args, target=args.target, kinds=dict.fromkeys(names or (), "number"))
    y = None if args.target is None else frame.pop(find_column(frame, args.target))
    _require(args, frame, names or [])
    kept = _kept(args)
    if names is None and frame.shape[1] > inputs:
        frame = frame.drop(columns=[name for name, _ in kept])
    X = np.column_stack([values.to_numbers(frame[name]) for name in names or frame])
    return X, None if y is None else values.to_numbers(y).to_numpy(float, na_value=np.nan), kept


def _read_as_trained(model: Any, args: Namespace, target: str | None) -> tuple[pd.DataFrame, Columns]:
    """The input, with each column that the model uses under its name and of its kind."""
    saved, features = model.metadata_.get("table", {}), list(model.columns_)
    known = saved.get("kinds", {})
    used = [name for name, phrase in model.columns_.items() if not phrase.startswith("ignored")]
    kinds: dict[str, Kind] = dict.fromkeys([*known, *features], "text")
    for name in used:  # a model saved from Python has only the phrases, such as "number, 3 missing"
        said = [kind for kind in get_args(Kind) if model.columns_[name].startswith(kind)]
        kinds[name] = known.get(name) or (said[0] if said else "text")
    if target is not None:
        worded = hasattr(model, "classes_") and model.classes_.dtype.kind not in "iuf"
        kinds[target] = "text" if worded else "number"
    header = saved.get("header", True)
    layouts = [saved.get("columns", [*features, target or "target"]), features]
    conventions = {name: saved.get(name) for name in ("decimal", "dayfirst")}
    frame = read(args, header, kinds=kinds, infer=False, names=layouts, **conventions)
    _require(args, frame, used)
    return frame, _kept(args, header, names=layouts)


def _features(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    return frame.reindex(columns=list(model.columns_))


def predict(model: Any, args: Namespace) -> Columns:
    if args.probabilities and not hasattr(model, "classes_"):
        raise ValueError(f"{args.model} predicts a number, and so gives no probabilities")
    frame, kept = _read_as_trained(model, args, None)
    if not args.probabilities:
        return [("prediction", model.predict(_features(model, frame))), *kept]
    shares = model.predict_proba(_features(model, frame))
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
    truth = pd.Index(classes, dtype=object).get_indexer(values.match_labels(y, classes).astype(object))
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
    name = args.target or model.metadata_.get("target")
    if name is None:
        raise ValueError(f"{args.model} does not name its target: give --target COLUMN")
    frame, _ = _read_as_trained(model, args, name)
    target = frame[find_column(frame, name)]
    if target.name in model.columns_:
        raise ValueError(f"the column {target.name!r} is one of the model's inputs, not its target")
    report.say(f"{args.source}: {count(len(frame), 'row')}, target {target.name!r}")
    rows = targets.present(target, report, list(getattr(model, "classes_", ())))
    score(model, _features(model, frame)[rows], target[rows], report)
