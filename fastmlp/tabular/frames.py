"""Whatever the caller passes as X -> a pandas frame with the columns of training."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

MAX_COLUMNS = 20_000


def listing(names: Iterable[Any], most: int = 20) -> str:
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


class Written(pd.DataFrame):  # type: ignore[misc]
    """Rows of a file, with the `forms` that all of it shows, and its `missing` words for a gap."""

    _metadata = ["forms", "missing"]  # noqa: RUF012

    @property
    def _constructor(self) -> type:
        return Written


def _from_polars(column: Any) -> Any:
    if column.dtype.is_nested():
        return column.to_list()
    if zone := getattr(column.dtype, "time_zone", None):
        return pd.DatetimeIndex(column.to_numpy(), tz="UTC").tz_convert(zone)
    declared = column.dtype.base_type().__name__ in ("Categorical", "Enum")
    return pd.Categorical(column.to_numpy()) if declared else column.to_numpy()


def as_records(X: Any) -> Sequence[Mapping[Any, Any]] | None:
    """X as a list of dicts, if it is one, or is a lone dict of single values."""
    if isinstance(X, list | tuple):
        return X if X and isinstance(X[0], Mapping) else None
    lone = isinstance(X, Mapping) and not hasattr(X, "tocsr") and X  # SciPy's DOK is a dict
    return [X] if lone and not any(map(pd.api.types.is_list_like, X.values())) else None


def fields(records: Sequence[Mapping[Any, Any]], names: Sequence[str]) -> list[list[Any]]:
    """Each record's values under these keys."""
    rows = []
    for row, record in enumerate(records, 1):
        try:
            rows.append([record[name] for name in names])
        except (KeyError, IndexError, TypeError):
            if not isinstance(record, Mapping):
                raise TypeError(f"record {row} is not a dict like the first") from None
            spelled = {str(key): value for key, value in record.items()}
            if lacking := [name for name in names if name not in spelled]:
                problem = f"record {row} lacks the columns {listing(lacking)} (a gap needs None, or null)"
                raise ValueError(f"{problem}; it has {listing(spelled)}") from None
            rows.append([spelled[name] for name in names])
    return rows


def from_records(records: Sequence[Mapping[Any, Any]], names: Sequence[str] | None = None) -> pd.DataFrame:
    """A frame of these keys, or of all. Each record must have each."""
    if names is None:
        keys = (key for record in records if isinstance(record, Mapping) for key in record)
        names = list(dict.fromkeys(map(str, dict.fromkeys(keys))))
    return pd.DataFrame(fields(records, names), columns=names, dtype=object)


def _has_labels(row: Any) -> bool:
    """Whether it is a series or a named tuple. `itertuples` calls a column _1 if it cannot keep its name."""
    return isinstance(row, pd.Series) or not any(name[0] == "_" for name in getattr(row, "_fields", "_"))


def as_frame(X: Any) -> tuple[pd.DataFrame, bool]:
    """A frame whose labels are strings, and whether they are the caller's rather than positions."""
    if isinstance(X, pd.DataFrame):
        pass
    elif hasattr(X, "collect_schema"):  # polars, lazy or not, whose own conversion would need pyarrow
        X = pd.DataFrame({column.name: _from_polars(column) for column in X.lazy().collect().iter_columns()})
    elif hasattr(X, "to_pandas"):
        X = X.to_pandas()
    elif isinstance(X, list | tuple) and X and _has_labels(X[0]):
        X = pd.DataFrame(list(X))
    elif records := as_records(X):
        X = from_records(records).infer_objects()
    elif (isinstance(X, dict) and not hasattr(X, "tocsr")) or (isinstance(X, np.ndarray) and X.dtype.names):
        X = pd.DataFrame(X)
    named = isinstance(X, pd.DataFrame)
    if not named:
        from sklearn.utils import check_array  # which takes most of a second to import

        if isinstance(X, np.ma.MaskedArray):
            X = pd.DataFrame(X).to_numpy()
        dtype = object if isinstance(X, list | tuple) else None  # else one word makes every number text
        X = pd.DataFrame(check_array(X, dtype=dtype, ensure_all_finite=False, input_name="X"), copy=False)
        X = X.infer_objects()
    if 0 in X.shape:
        raise ValueError(f"X is empty: it has {X.shape[0]} rows and {X.shape[1]} columns")
    if X.shape[1] > MAX_COLUMNS:
        raise ValueError(f"X has {X.shape[1]:,} columns; the limit is {MAX_COLUMNS:,}")
    return X.set_axis([str(label) for label in X.columns], axis=1), named


def few_records(X: Any, most: int) -> Sequence[Mapping[Any, Any]] | None:
    """The rows of a frame of pandas or polars, if it has at most so many, and no label twice."""
    if not isinstance(X, pd.DataFrame):
        return X.to_dicts() if hasattr(X, "to_dicts") and len(X) <= most else None
    if len(X) > most or len(labels := dict.fromkeys(map(str, X.columns.tolist()))) < X.shape[1]:
        return None
    # `iloc` is thrice as fast for one row, but among floats alone it would round a huge integer.
    rows = [row] if len(X) == 1 and (row := X.iloc[0]).dtype == object else X.to_numpy(object)
    return [dict(zip(labels, row.tolist(), strict=True)) for row in rows]


def require_columns(frame: pd.DataFrame, names: Iterable[str], what: str = "X") -> None:
    """Each name must label exactly one column."""
    counts = Counter(frame.columns)
    if missing := [name for name in names if not counts[name]]:
        raise ValueError(f"{what} lacks the columns {listing(missing)}; it has {listing(counts)}")
    if repeated := sorted({name for name in names if counts[name] > 1}):
        raise ValueError(f"{what} has more than one column named {listing(repeated)}: rename them")
