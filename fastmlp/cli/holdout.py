"""Which rows of a table are kept back for scoring: the latest, whole groups, or a random share."""

from argparse import Namespace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..data import splits
from ..data.rows import Array
from ..tabular import columns, folds
from ..tabular.frames import Written
from ..tabular.values import Dates
from .console import count

LEAST_DATES, LEAST_ROWS = 3, 9  # fewer may be in order by chance


class Split(NamedTuple):
    held: Array  # a mask
    groups: Array | None
    times: Array | None
    kind: str
    heading: str


def _sorted_date(X: Written) -> tuple[str, Array] | None:
    """The first column of dates in order, and its times. A row without one has that of the row above."""
    for name, column in X.items():
        if isinstance(form := X.forms[name], Dates):
            dates = pd.Series(columns.parse(columns.without(column, columns.strays(column, form)), form))
            times = dates.ffill().bfill()
            enough = dates.count() >= max(LEAST_ROWS, len(dates) / 2) and dates.nunique() >= LEAST_DATES
            if enough and (times.is_monotonic_increasing or times.is_monotonic_decreasing):
                return str(name), times.to_numpy()
    return None


def _latest(times: Array, groups: Array | None, share: float) -> Array:
    """Rows of one time, or of one group, stay together."""
    if groups is not None:
        times = pd.Series(times).groupby(groups).transform("mean").to_numpy()
    cut = np.quantile(times, 1 - share, method="higher")
    return times >= cut if cut > times.min() else times > cut  # type: ignore[no-any-return]


def _at_random(y: Array, units: Array, share: float, seed: int, classifies: bool) -> Array:
    """That share of each class, or range of the target, but no class as a whole."""
    held = np.zeros(len(y), bool)
    if share * (units.max() + 1) >= 1:
        held[splits.hold_out(y, share, np.random.default_rng(seed), units)[1]] = True
    if classifies:
        held &= ~np.isin(units, units[(np.bincount(y, ~held) == 0)[y]])
    return held


def choose(frame: pd.DataFrame, X: Written, target: pd.Series, share: float, args: Namespace) -> Split:
    classifies = args.task == "classification"
    y = pd.factorize(target, sort=True)[0] if classifies else target.to_numpy()
    groups, times = folds.ranks("--group", frame[args.group] if args.group else None, len(y)), None
    if clock := args.time:
        if X.forms[clock] is None:
            raise ValueError(f"--time needs dates or numbers, and the column {clock!r} holds text")
        times = folds.ranks("time", columns.parse(frame[clock], X.forms[clock]), len(y))
    elif found := _sorted_date(X):
        clock, times = found[0], folds.ranks("time", found[1], len(y))
    if not share:
        return Split(np.zeros(len(y), bool), groups, times, "none", "")
    if times is not None:
        held = _latest(times, groups, share)
        why = "" if args.time else ", as the file is in that order"
        heading = f"On the latest {count(held.sum(), 'row')} by {clock!r}{why}:"
    else:
        units = folds.copies([column for _, column in X.items()], y) if groups is None else groups
        held = _at_random(y, units, share, args.seed, classifies)
        if groups is None and not held.any():  # each class is one row over and over
            held = _at_random(y, np.arange(len(y)), share, args.seed, classifies)
        whole = f" of other values of {args.group!r}" if args.group else ""
        heading = f"On {count(held.sum(), 'held-out row')}{whole} (`--holdout 0` trains on them too):"
    if not held.any():
        what = "times" if clock else "groups" if args.group else "rows"
        raise ValueError(f"there are too few {what} to hold any out: `--holdout 0` trains on them all")
    return Split(held, groups, times, "time" if clock else "groups" if args.group else "random", heading)
