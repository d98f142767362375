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
from ..tabular.storage import Saved
from . import holdout, plots, table_input, tables, targets
from .console import Report, count

HOLDOUT = 0.2
LISTED_COLUMNS, LISTED_CLASSES = 30, 6


def _read(args: Namespace) -> tuple[pd.DataFrame, str | None]:
    """The file's cells and its usual decimal mark. The flags that name columns get the file's spelling."""
    last = args.header is False and args.target in (None, ["last"], ["-1"])
    named = [] if last else args.target or []
    spelled = [*(named if args.task != "regression" else ()), *(args.text or ())]
    frame, usual = table_input.read(args, True, [*named, *spelled], None if last else spelled, args.missing)
    if not (named or last):
        raise ValueError(f"name the column to predict with --target; the columns are {listing(frame, 100)}")
    args.target = named or [frame.columns[-1]]
    for flag in ("target", "text", "ignore"):
        found = [find_column(frame, name) for name in getattr(args, flag) or ()]
        setattr(args, flag, list(dict.fromkeys(found)))
    for flag in ("group", "time"):
        setattr(args, flag, getattr(args, flag) and find_column(frame, getattr(args, flag)))
    if {args.group, args.time} & {*args.target}:
        raise ValueError("--group and --time must name other columns than the target")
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
    args: Namespace, X: Written, y: pd.DataFrame, split: holdout.Split, rows: Array, names: list[str]
) -> Any:
    """A model of these rows, with what `predict` and `evaluate` need, such as the file's column `names`."""
    from ..tabular import TabularClassifier, TabularRegressor

    classifies, target = args.task == "classification", y[rows].squeeze(axis=1)
    flags = {name: getattr(args, name) for name in ("effort", "loss", "quantile", "threads")}
    settings = {name: value for name, value in flags.items() if value is not None}
    model = (TabularClassifier if classifies else TabularRegressor)(random_state=args.seed, **settings)
    groups, times = (None if tie is None else tie[rows] for tie in (split.groups, split.times))
    model.fit(X[rows], target, groups=groups, time=times)
    usual = target.value_counts(normalize=True).loc[model.classes_] if classifies else target.mean()
    model.metadata_ = {
        "target": np.squeeze(args.target).tolist(),
        "table": {"header": args.header is not False, "columns": names, "missing": X.missing},
        "units": [getattr(X.forms[name], "unit", None) for name in args.target],
        "baseline": np.asarray(usual).tolist(),
    }
    return model


def _list_columns(read_as: dict[str, str], importances: dict[str, float], report: Report) -> None:
    """Those that matter most come first."""
    order = sorted(read_as, key=lambda name: (read_as[name].startswith("ignored"), -importances.get(name, 0)))
    rows = [[name, f"{importances.get(name, 0):6.1%}", read_as[name]] for name in order[:LISTED_COLUMNS]]
    report.say("Columns, by importance:")
    report.table(rows)
    if len(order) > LISTED_COLUMNS:
        report.say(f"  and {len(order) - LISTED_COLUMNS:,} more, which --json lists")
    report.facts |= {"columns": read_as, "importances": importances}


def train(args: Namespace, report: Report) -> None:
    share = HOLDOUT if args.holdout is None else args.holdout
    if args.plot is not None and not share:
        raise ValueError("--plot draws the held-out rows, and --holdout 0 leaves none")
    if args.quantile is not None:
        if args.loss not in (None, "quantile"):
            raise ValueError(f"--quantile does not apply to --loss {args.loss}")
        args.loss = "quantile"
    frame, usual = _read(args)
    report.say(f"{args.source}: {count(len(frame), 'row')}, {count(frame.shape[1], 'column')}")
    left_out = dict.fromkeys(args.ignore, "ignored: --ignore") | {args.group: "ignored: --group"}
    left_out = {name: why for name, why in left_out.items() if name not in (None, *args.target)}
    as_text = dict.fromkeys([*args.text, *left_out.keys() - {args.time}])
    forms = inference.forms_of(frame, as_text, args.decimal, args.dayfirst, usual)
    y, args.task, reason = targets.prepare(frame[args.target], forms, args, report)
    for _, target in y.items():
        _describe(target, args.task, reason, report)

    frame = frame.loc[y.index]
    inputs = frame.drop(columns=[*args.target, *left_out])
    if inputs.columns.empty:
        raise ValueError("no column is left to learn from")
    X = Written(inputs.astype({name: "category" for name in args.text if name in inputs}))
    X.forms, X.missing = forms, args.missing or []
    split = holdout.choose(frame, X, y.iloc[:, 0], share, args)
    start = time.perf_counter()
    estimator = _fit(args, X, y, split, ~split.held, list(frame))
    seconds, trained, model = time.perf_counter() - start, int((~split.held).sum()), Saved.of(estimator)

    importances = dict(zip(X, estimator.feature_importances_.tolist(), strict=True))
    _list_columns(estimator.columns_ | left_out, importances, report)
    report.say(f"Trained on {count(trained, 'row')} in {seconds:.2f} s")
    classes = None if model.classes is None else model.classes.tolist()
    report.facts |= {"task": args.task, "target": model.metadata["target"], "classes": classes}
    report.facts |= {"seed": args.seed, "train_rows": trained, "train_seconds": seconds, "split": split.kind}
    if share:
        report.say(split.heading)
        predicted = model.predictor.predict(model.schema.read(X[split.held]), args.threads)
        truth = tables.score(model, predicted, y[split.held], report)
    if args.out is not None:
        if again := share > 0 and split.times is not None:  # the latest rows are those most like the future
            estimator = _fit(args, X, y, split, np.ones(len(y), bool), list(frame))
        estimator.save(args.out)
        report.say(f"Saved the model to {args.out}" + f", trained again on all {len(y):,} rows" * again)
    if args.plot is not None:
        title = f"{Path(args.source).name}: {', '.join(y)}, held-out rows"
        if classes is None:
            plots.draw_numbers(args.plot, title, truth, predicted, list(y), importances)
        else:
            positive = targets.positive(model)
            plots.draw_classes(args.plot, title, truth, predicted, classes, positive, importances)
        report.say(f"Drew {args.plot}")
