"""A table's target column: which rows have a value, and what kind of task it is."""

import shlex
import warnings
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

from ..data.rows import Array
from ..tabular import columns, reading, values
from ..tabular.storage import Saved
from ..tabular.targets import tame
from ..tabular.values import Dates, Form, Numbers
from .console import Report, count

MOST_NUMBERED_CLASSES = 20
_NO_LABEL = frozenset({"n/a", "#n/a", "nan", "null", "<na>"})


def _lacking(target: pd.Series, classes: list[Any]) -> pd.Series:
    """A word such as N/A is no target, unless it is in `classes`."""
    if target.dtype.kind in "if":
        return ~np.isfinite(target)
    labels = target.dropna().unique().tolist()
    blanks = [label for label in labels if label.lower() in _NO_LABEL]
    # R writes NA for a missing value, but beside codes such as EU it is one more code.
    codes = [label for label in labels if len(label) == 2 and label.isupper() and label != "NO"]
    return target.isna() | (target.isin(blanks + ["NA"] * (codes == ["NA"])) & ~target.isin(classes))


def present(y: pd.DataFrame, report: Report, classes: list[Any]) -> Array:
    """Which rows have every target. The others are reported."""
    missing: Array = np.any([_lacking(target, classes) for _, target in y.items()], axis=0)
    if missing.all():
        raise ValueError(f"no row has a value in the column {' and '.join(map(repr, y))}")
    if missing.any():
        report.say(f"Left out {count(missing.sum(), 'row')} with no target")
    report.facts["rows_without_target"] = int(missing.sum())
    return ~missing


def positive(model: Saved) -> int | None:
    """Which of two classes is looked for: yes or 1, or else the rarer in training, or else the second."""
    if model.classes is None or len(model.classes) != 2:
        return None
    keys = [values.label_key(label) for label in model.classes]
    shares = model.metadata.get("baseline", [0.5, 0.5])
    return next((i for i in (1, 0) if keys[i] in ("yes", "1")), int(shares[1] <= shares[0]))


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
    cells: pd.DataFrame, forms: dict[str, Form | None], args: Namespace, report: Report
) -> tuple[pd.DataFrame, str, str]:
    """The targets in the rows that have them, the task, and the reason for that unless `--task` gave it."""
    task, reason, (name, *others) = args.task, "", cells
    if others or args.loss is not None:
        if task == "classification":
            raise ValueError("--loss, and a second --target, are for regression")
        task = "regression"

    def typed(column: pd.Series, form: Form | None) -> pd.Series:
        if isinstance(form, Dates):
            raise ValueError(f"the target {column.name!r} holds dates: predict a number of days instead")
        if task == "regression":
            return reading.typed(column, form if isinstance(form, Numbers) else Numbers(args.decimal))
        return reading.typed(column, None if reading.holds_names(column) else form, strict=False)

    y, exact = pd.DataFrame({one: typed(cells[one], forms[one]) for one in cells}), name in args.text
    rows = present(y, report, y[name].dropna().unique().tolist() if exact else [])
    if task is None:
        task, reason = _decide_task(y[name][rows])
    if task == "regression":
        for target in y.to_numpy(float).T:  # here, where a wild target's row is that of the file
            rows = tame(target, rows)
        warnings.filterwarnings("ignore", ".* will sway the fit")  # which `fit` would say again
        return y[rows].astype(float), task, reason
    y = y[rows]
    if y[name].dtype.kind in "if" and (y[name] % 1 == 0).all():
        return y.astype(np.int64), task, reason
    return _labels(reading.typed(cells[name][y.index], None), report, exact).to_frame(), task, reason
