"""`fastmlp train` on a table."""

import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd

from ..tabular import values
from ..tabular.reading import find_column
from . import plots, tables, targets
from .console import Report, count

HOLDOUT = 0.2
LISTED_COLUMNS, LISTED_CLASSES = 60, 6


def _read(args: Namespace) -> tuple[pd.DataFrame, str]:
    """The table, and the name of its target."""
    wanted = args.target
    if wanted is None or (args.header is False and wanted in ("last", "-1")):
        names = list(tables.read(args, infer=False))
        if args.header is not False:
            listed = ", ".join(map(repr, names[:100]))
            raise ValueError(f"name the column to predict with --target; the columns are {listed}")
        wanted = names[-1]
    frame = tables.read(args, target=wanted, kinds=dict.fromkeys(args.text or (), "text"))
    args.text = [find_column(frame, name) for name in args.text or ()]
    if frame.shape[1] == 1:
        raise ValueError(
            f"{args.source} has only the column {frame.columns[0]!r}: there is nothing to learn from"
        )
    return frame, find_column(frame, wanted)


def _prepare(target: pd.Series, args: Namespace, report: Report) -> tuple[str, pd.Series]:
    """The task, and the target's values for it, in the rows that have one."""
    if target.dtype.kind == "M":
        raise ValueError(f"the target {target.name!r} holds dates: predict a number of days instead")
    if args.task == "regression":
        target = values.to_numbers(target, args.decimal)
    exact = target.name in args.text
    target = target[targets.present(target, report, target.dropna().unique().tolist() if exact else [])]
    task, reason = (args.task, "") if args.task else targets.decide_task(target)
    y = target.astype(float) if task == "regression" else targets.as_labels(target, report, exact)
    if y.nunique() == 1:
        raise ValueError(
            f"the target {y.name!r} is {y.tolist()[0]!r} in every row: there is nothing to learn"
        )
    report.say(f"Target {y.name!r}: {task}" + (f", as {reason} (--task overrides this)" if reason else ""))
    if task == "classification":
        shares = y.value_counts(normalize=True)
        listed = [f"{label!r} {share:.1%}" for label, share in shares.iloc[:LISTED_CLASSES].items()]
        report.say(f"{len(shares):,} classes: {', '.join(listed + ['...'] * (len(shares) > LISTED_CLASSES))}")
    return task, y


def train(args: Namespace, report: Report) -> None:
    share = HOLDOUT if args.holdout is None else args.holdout
    if args.plot is not None and not share:
        raise ValueError("--plot draws the held-out rows, and --holdout 0 leaves none")
    frame, name = _read(args)
    report.say(f"{args.source}: {count(len(frame), 'row')}, {count(frame.shape[1], 'column')}")
    task, y = _prepare(frame[name], args, report)
    classifies = task == "classification"
    X = frame.drop(columns=name).loc[y.index].astype(dict.fromkeys(set(args.text) - {name}, "category"))
    held = targets.held_out(
        pd.factorize(y, sort=True)[0] if classifies else np.zeros(len(y), int), share, args.seed
    )
    if share and not held.any():
        raise ValueError(
            f"{count(len(y), 'row')} are too few to hold any out: `--holdout 0` trains on them all"
        )

    from ..tabular import TabularClassifier, TabularRegressor

    model = (TabularClassifier if classifies else TabularRegressor)(
        random_state=args.seed, threads=args.threads
    )
    start = time.perf_counter()
    model.fit(X[~held], y[~held])
    seconds = time.perf_counter() - start
    model.metadata_ = {
        "target": name,
        "table": {**frame.attrs, "header": args.header is not False, "columns": list(frame)},
        "baseline": (
            y[~held].value_counts(normalize=True).loc[model.classes_].tolist()
            if classifies
            else y[~held].mean()
        ),
    }
    if args.out is not None:
        model.save(args.out)

    report.say("Columns:")
    report.table([list(pair) for pair in model.columns_.items()][:LISTED_COLUMNS])
    if len(model.columns_) > LISTED_COLUMNS:
        report.say(f"  and {len(model.columns_) - LISTED_COLUMNS:,} more, which --json lists")
    report.say(f"Trained on {count((~held).sum(), 'row')} in {seconds:.2f} s")
    report.facts |= {"task": task, "target": name, "train_rows": int((~held).sum()), "train_seconds": seconds}
    if share:
        report.say(f"On {count(held.sum(), 'held-out row')} (`--holdout 0` trains on them too):")
        truth, predicted = tables.score(model, X[held], y[held], report)
    if args.out is not None:
        report.say(f"Saved the model to {args.out}")
    classes = model.classes_.tolist() if classifies else None
    if args.plot is not None:
        plots.draw_table(
            args.plot, f"{Path(args.source).name}: {name}, held-out rows", truth, predicted, classes
        )
        report.say(f"Drew {args.plot}")
    report.facts |= {"seed": args.seed, "classes": classes, "columns": model.columns_}
