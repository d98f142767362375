"""A table's target column: which rows have a value, what kind of task it is, and a held-out share."""

import shlex

import numpy as np
import pandas as pd

from ..data.rows import Array
from ..tabular import values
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


def decide_task(target: pd.Series) -> tuple[str, str]:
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


def as_labels(target: pd.Series, report: Report, exact: bool) -> pd.Series:
    """Whole numbers or text. Unless `exact`, Yes, yes, Y and "Yes." become the commonest of them."""
    if target.dtype.kind in "iu":
        return target.astype(np.int64)
    labels = values.to_text(target)
    changes = {} if exact else values.usual_spellings(labels)
    if changes:
        pairs = ", ".join(f"{old!r} as {new!r}" for old, new in list(changes.items())[:10])
        report.say(f"Read the label {pairs} (`--text {shlex.quote(str(target.name))}` keeps them apart)")
    return labels.replace(changes)


def held_out(groups: Array, share: float, seed: int) -> Array:
    """A mask of that share of each group, which leaves each group a row to train on."""
    order = np.lexsort((np.random.default_rng(seed).random(len(groups)), groups))
    steps = np.floor(np.arange(len(groups) + 1) * share + 1e-9)
    mask = np.empty(len(groups), bool)
    mask[order] = np.diff(steps) > 0
    spent = np.bincount(groups, ~mask) == 0
    return mask & ~spent[groups]  # type: ignore[no-any-return]
