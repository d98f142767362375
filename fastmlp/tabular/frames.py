"""Whatever the caller passes as X -> a pandas frame with the columns of training."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.utils import check_array

MOST_COLUMNS = 20_000


def listing(names: Iterable[Any], most: int = 20) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def _from_polars(column: Any) -> Any:
    if column.dtype.is_nested():
        return column.to_list()
    declared = column.dtype.base_type().__name__ in ("Categorical", "Enum")
    return pd.Categorical(column.to_numpy()) if declared else column.to_numpy()


def _has_fields(X: Any) -> bool:
    """A dict of columns, a list of dicts or a structured array."""
    if isinstance(X, np.ndarray):
        return X.dtype.names is not None
    return isinstance(X[0] if isinstance(X, list) and X else X, dict) and not issparse(X)  # DOK is a dict


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """A frame whose labels are strings, and whether they are the caller's rather than positions."""
    if hasattr(X, "collect_schema") and hasattr(X, "collect"):  # a lazy frame
        X = X.collect()
    if hasattr(X, "iter_columns"):  # polars, whose own conversion would need pyarrow
        X = pd.DataFrame({column.name: _from_polars(column) for column in X.iter_columns()})
    elif hasattr(X, "to_pandas"):
        X = X.to_pandas()
    elif _has_fields(X):
        X = pd.DataFrame(X)
    named = isinstance(X, pd.DataFrame)
    if not named:
        if isinstance(X, np.ma.MaskedArray):
            X = pd.DataFrame(X).to_numpy()
        dtype = object if isinstance(X, list | tuple) else None  # else one word makes every number text
        X = pd.DataFrame(check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X"), copy=False)
    if 0 in X.shape:
        raise ValueError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} columns")
    if X.shape[1] > MOST_COLUMNS:
        raise ValueError(f"X has {X.shape[1]:,} columns; the limit is {MOST_COLUMNS:,}")
    return X.set_axis([str(label) for label in X.columns], axis=1), named


def require_columns(frame: pd.DataFrame, names: Iterable[str]) -> None:
    """Each name must label exactly one column."""
    counts = Counter(frame.columns)
    if missing := [name for name in names if not counts[name]]:
        raise ValueError(f"X lacks the columns {listing(missing)}; it has {listing(counts)}")
    if repeated := sorted({name for name in names if counts[name] > 1}):
        raise ValueError(f"X has more than one column named {listing(repeated)}: rename them")
