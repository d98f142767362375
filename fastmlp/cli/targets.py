"""A table's target column: which rows have a value, and what kind of task it is."""

import shlex
from argparse import Namespace

import numpy as np
import pandas as pd

from ..data.rows import Array
from ..tabular import columns, reading, values
from ..tabular.values import Dates, Form, Numbers
from .console import Report, count

MOST_NUMBERED_CLASSES = 20
_NO_LABEL = frozenset({"n/a", "#n/a", "nan", "null", "<na>"})


def present(target: pd.Series, report: Report, classes: list[object]) -> Array:
    """Which rows have a target; the others are reported. A word such as N/A is none, unless in `classes`."""
    missing = target.isna()
    if target.dtype.kind == "f":
        missing |= np.isinf(target)
    elif pd.api.types.is_string_dtype(target.dropna()):
        labels = target.dropna().unique().tolist()
        blanks = [label for label in labels if label.lower() in _NO_LABEL]
        # R writes NA for a missing value, but beside codes such as EU it is one more code.
        codes = [label for label in labels if len(label) == 2 and label.isupper() and label != "NO"]
        missing |= target.isin(blanks + ["NA"] * (codes == ["NA"])) & ~target.isin(classes)
    if missing.all():
        raise ValueError(f"no row has a value in the column {target.name!r}")
    if missing.any():
        report.say(f"Left out {count(missing.sum(), 'row')} with no target")
    report.facts["rows_without_target"] = int(missing.sum())
    return ~np.asarray(missing)


def _decide_task(target: pd.Series) -> tuple[str, str]:
    """The task, and the reason for it."""
    distinct = target.nunique()
    if not pd.api.types.is_numeric_dtype(target):
        if distinct > max(MOST_NUMBERED_CLASSES, len(target) / 2):
            raise ValueError(
                f"the target {target.name!r} is text with {distinct:,} different values in {len(target):,} "
                "rows, like an id. If it is the right column, give --task classification or --task regression"
            )
        return "classification", "it holds text"
    if distinct <= 2:
        return "classification", f"it holds {count(distinct, 'value')}"
    if distinct <= min(MOST_NUMBERED_CLASSES, len(target) / 3) and (target % 1 == 0).all():
        return "classification", f"it holds only {distinct} whole numbers"
    return "regression", f"it holds {distinct:,} different numbers"


def _labels(spelled: pd.Series, report: Report, exact: bool) -> pd.Series:
    """Unless `exact`, Yes, yes, Y and "Yes." become the commonest of them."""
    spellings = columns.commonest(*columns.distinct(spelled))[0]
    if exact or max(map(len, spellings)) <= 2:  # a and A, or Aa and AA, are different labels
        return spelled
    usual: dict[str, str] = {}
    changes = {
        one: same for one in spellings if (same := usual.setdefault(values.label_key(one), one)) != one
    }
    if changes:
        pairs = ", ".join(f"{old!r} as {new!r}" for old, new in list(changes.items())[:10])
        report.say(f"Read the label {pairs} (`--text {shlex.quote(str(spelled.name))}` keeps them apart)")
    return spelled.replace(changes)


def prepare(
    cells: pd.Series, form: Form | None, args: Namespace, report: Report
) -> tuple[pd.Series, str, str]:
    """The target in the rows that have one, the task, and the reason for that unless `--task` gave it."""
    if isinstance(form, Dates):
        raise ValueError(f"the target {cells.name!r} holds dates: predict a number of days instead")
    if args.task == "regression":
        form = form if isinstance(form, Numbers) else Numbers(args.decimal)
    elif reading.holds_names(cells):
        form = None
    target, exact = reading.typed(cells, form, strict=args.task == "regression"), cells.name in args.text
    target = target[present(target, report, target.dropna().unique().tolist() if exact else [])]
    task, reason = (args.task, "") if args.task else _decide_task(target)
    if task == "regression":
        return target.astype(float), task, reason
    if target.dtype.kind in "if" and (target % 1 == 0).all():
        return target.astype(np.int64), task, reason
    return _labels(reading.typed(cells[target.index], None), report, exact), task, reason
