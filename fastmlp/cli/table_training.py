"""`fastmlp train` on a table."""

import time
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..data.rows import Array
from ..tabular import inference
from ..tabular.frames import Written, listing
from ..tabular.reading import find_column
from . import holdout, plots, tables, targets
from .console import Report, count

HOLDOUT = 0.2
LISTED_COLUMNS, LISTED_CLASSES = 60, 6


def _read(args: Namespace) -> tuple[pd.DataFrame, str | None]:
    """The file's cells and its usual decimal mark. The flags that name columns get the file's spelling."""
    last = args.header is False and args.target in (None, ["last"], ["-1"])
    named = [] if last else args.target or []
    spelled = [*(named if args.task != "regression" else ()), *(args.text or ())]
    frame, usual = tables.read(args, True, [*named, *spelled], None if last else spelled, args.missing)
    if not (named or last):
        raise ValueError(f"name the column to predict with --target; the columns are {listing(frame, 100)}")
    args.target = named or [frame.columns[-1]]
    for flag in ("target", "text", "ignore"):
        setattr(
            args, flag, list(dict.fromkeys(find_column(frame, name) for name in getattr(args, flag) or ()))
        )
    for flag in ("group", "time"):
        setattr(args, flag, getattr(args, flag) and find_column(frame, getattr(args, flag)))
    if frame.shape[1] == 1:
        raise ValueError(
            f"{args.source} has only the column {frame.columns[0]!r}: there is nothing to learn from"
        )
    return frame, usual


def _describe(y: pd.Series, task: str, reason: str, report: Report) -> None:
    if y.nunique() == 1:
        raise ValueError(
            f"the target {y.name!r} is {y.tolist()[0]!r} in every row: there is nothing to learn"
        )
    report.say(f"Target {y.name!r}: {task}" + (f", as {reason} (--task overrides this)" if reason else ""))
    if task == "classification":
        shares = y.value_counts(normalize=True)
        listed = [f"{label!r} {share:.1%}" for label, share in shares.iloc[:LISTED_CLASSES].items()]
        report.say(f"{len(shares):,} classes: {', '.join(listed + ['...'] * (len(shares) > LISTED_CLASSES))}")


def _fit(
    args: Namespace, X: Written, y: pd.Series, split: holdout.Split, rows: Array, columns: list[str]
) -> Any:
    """A model of these rows, with what `predict` and `evaluate` need to know."""
    from ..tabular import TabularClassifier, TabularRegressor

    classifies = args.task == "classification"
    settings = {"effort": args.effort or "default", "random_state": args.seed, "threads": args.threads}
    model = (TabularClassifier if classifies else TabularRegressor)(**settings)
    groups, times = (None if tie is None else tie[rows] for tie in (split.groups, split.times))
    model.fit(X[rows], y[rows], groups=groups, time=times)
    usual = y[rows].value_counts(normalize=True).loc[model.classes_] if classifies else y[rows].mean()
    model.metadata_ = {
        "target": y.name,
        "table": {"header": args.header is not False, "columns": columns, "missing": X.missing},
        "baseline": np.asarray(usual).tolist(),
    }
    return model


def train(args: Namespace, report: Report) -> None:
    share = HOLDOUT if args.holdout is None else args.holdout
    if args.plot is not None and not share:
        raise ValueError("--plot draws the held-out rows, and --holdout 0 leaves none")
    frame, usual = _read(args)
    report.say(f"{args.source}: {count(len(frame), 'row')}, {count(frame.shape[1], 'column')}")
    if len(args.target) > 1:
        raise ValueError("give --target once, and --ignore for a column that must not be an input")
    (name,) = args.target
    left_out = dict.fromkeys(args.ignore, "ignored: --ignore") | {args.group: "ignored: --group"}
    left_out = {column: why for column, why in left_out.items() if column not in (None, name)}
    as_text = dict.fromkeys([*args.text, *left_out.keys() - {args.time}])
    forms = inference.forms_of(frame, as_text, args.decimal, args.dayfirst, usual)
    y, args.task, reason = targets.prepare(frame[name], forms[name], args, report)
    _describe(y, args.task, reason, report)

    frame = frame.loc[y.index]
    X = Written(
        frame.drop(columns=[name, *left_out]).astype(
            dict.fromkeys({*args.text} - {name, *left_out}, "category")
        )
    )
    X.forms, X.missing = forms, args.missing or []
    split = holdout.choose(frame, X, y, share, args)
    start = time.perf_counter()
    model = _fit(args, X, y, split, ~split.held, list(frame))
    seconds, trained = time.perf_counter() - start, int((~split.held).sum())

    read_as = model.columns_ | left_out
    report.say("Columns:")
    report.table([[column, read_as[column]] for column in frame if column in read_as][:LISTED_COLUMNS])
    if len(read_as) > LISTED_COLUMNS:
        report.say(f"  and {len(read_as) - LISTED_COLUMNS:,} more, which --json lists")
    report.say(f"Trained on {count(trained, 'row')} in {seconds:.2f} s")
    classes = model.classes_.tolist() if args.task == "classification" else None
    report.facts |= {"task": args.task, "target": name, "train_rows": trained, "train_seconds": seconds}
    report.facts |= {"seed": args.seed, "classes": classes, "columns": read_as, "split": split.kind}
    if share:
        report.say(split.heading)
        truth, predicted = tables.score(model, X[split.held], y[split.held], report)
    if args.out is not None:
        again = share > 0 and split.times is not None  # the latest rows are those most like the future
        (_fit(args, X, y, split, np.ones(len(y), bool), list(frame)) if again else model).save(args.out)
        report.say(f"Saved the model to {args.out}" + f", trained again on all {len(y):,} rows" * again)
    if args.plot is not None:
        plots.draw_table(
            args.plot, f"{Path(args.source).name}: {name}, held-out rows", truth, predicted, classes
        )
        report.say(f"Drew {args.plot}")
