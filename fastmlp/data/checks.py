"""The one input check: whatever a caller passes becomes `Data`, or an error that names the cause."""

import math
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from ..spec import options
from ..spec.network import Spec
from .rows import PIECE_VALUES, Array, Data, Rows, State, as_dense, is_direct, row_slices

FEW_VALUES = 8192  # beyond which BLAS may wake its threads
SUM_SLACK = 0.01  # a row's probabilities may have been rounded


def _is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # if nobody has imported it, this is not one of its types
    return sparse is not None and bool(sparse.issparse(value))


def is_frame(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def unframed(frame: Any) -> Any:
    """A pandas frame's numbers, if that is what it holds. NumPy could turn a mixture into Python objects."""
    if frame.size <= FEW_VALUES and (array := frame.to_numpy()).dtype.kind in "biuf":
        return array  # which takes less time than a look at the types
    types = set(frame.dtypes.tolist())
    if not types or any(dtype.kind not in "biuf" for dtype in types):
        return frame
    if all(isinstance(dtype, np.dtype) for dtype in types):
        return frame.to_numpy(np.result_type(*types))
    return frame.to_numpy(float, na_value=np.nan)


def _sound(name: str, X: Any) -> Any:
    """A sparse matrix rebuilt from its parts, which the caller may have edited and SciPy's C code trusts."""
    try:
        if X.format == "lil":
            if len(X.rows) != X.shape[0] or list(map(len, X.rows)) != list(map(len, X.data)):
                raise ValueError("its lists of columns and of values do not match")
            X = X.tocsr()
        if X.format in ("csr", "csc", "bsr"):
            X = type(X)((X.data, X.indices, X.indptr), shape=X.shape)
            X.check_format()
            if (X.indptr[1:] < X.indptr[:-1]).any():  # SciPy's test overflows, and skips an empty matrix
                raise ValueError("indptr decreases")
        elif X.format in ("coo", "dia"):
            X = type(X)((X.data, X.coords if X.format == "coo" else X.offsets), shape=X.shape)
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{name} is not a valid sparse matrix: {error}") from None
    return X


def numbers(name: str, value: Any) -> Array:
    """`value` as an array of booleans, integers or floats."""
    if type(value) is np.ndarray and value.dtype.kind in "biuf":
        return value
    if value is None:
        raise TypeError(f"{name} must be an array of numbers, not None")
    if is_frame(value):
        value = unframed(value)
    elif hasattr(value, "mask") and isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    elif _is_sparse(value):
        value = _sound(name, value).toarray()
    try:
        array = np.asarray(value)
        if array.dtype == object:
            if hasattr(value, "isna"):  # pandas' NA has no float value
                array = np.where(value.isna(), np.nan, array)
            array = array.astype(float)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not values of type {array.dtype}")
    return array


def _refuse(name: str, value: Any, row: int, column: int | None, dtype: str) -> NoReturn:
    place = f"row {row}" if column is None else f"row {row}, column {column}"
    if np.isfinite(value):
        raise ValueError(f"{name} has {value!s} at {place}, which is too large for {dtype}")
    raise ValueError(
        f"{name} has {'NaN' if np.isnan(value) else 'infinity'} at {place}; every value must be finite"
    )


def surely_finite(values: Array) -> bool:
    """A quick test of a few floats. False only means that it cannot tell."""
    return values.size <= FEW_VALUES and math.isfinite(np.vdot(values, values))


def _within(values: Array, low: float, high: float) -> bool:
    """`argmin` and `argmax` start far sooner than `min` and `max`."""
    return not values.size or bool(
        low <= values.item(values.argmin()) and values.item(values.argmax()) <= high
    )


def finite(name: str, values: Array, dtype: str, first_row: int = 0, scale: float = 1.0) -> Array:
    """`values` as a C-ordered array of `dtype`, in which all are finite."""
    if values.dtype == dtype and scale == 1:
        converted = scaled = np.ascontiguousarray(values)
        if surely_finite(converted):
            return converted
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            converted = np.ascontiguousarray(values, dtype)
            scaled = converted if scale == 1 else converted * scale
    good = np.isfinite(scaled)
    if not good.all():
        row, *column = place = np.unravel_index(np.argmin(good), good.shape)
        _refuse(name, values[place], first_row + int(row), int(column[0]) if column else None, dtype)
    return converted


def refuse_features(name: str, X: Rows, spec: Spec) -> NoReturn:
    """Name the value that a backend found not to be finite."""
    for rows in row_slices(*X.shape):
        piece = X[rows] if isinstance(X, np.ndarray) else X[rows].toarray()
        finite(name, piece, spec.dtype, rows.start, spec.rescale[0])
    raise ValueError(f"{name} has values that are too large for {spec.dtype}")


def _sparse_features(name: str, X: Any, dtype: str) -> Rows:
    """CSR with finite values. The kernels trust its structure."""
    from scipy import sparse

    if X.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not values of type {X.dtype}")
    X = sparse.csr_array(_sound(name, X))
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(X.data, dtype)
    if not np.isfinite(values).all():
        entry = int(np.argmin(np.isfinite(values)))
        _refuse(
            name, X.data[entry], int(np.searchsorted(X.indptr, entry, "right")) - 1, X.indices[entry], dtype
        )
    X.data = values
    return X


def features(name: str, X: Any, spec: Spec) -> Rows:
    """Rows of the right width. Dense values are left for a backend to scan, which is faster."""
    sparse = type(X) is not np.ndarray and _is_sparse(X)
    if not sparse:
        X = numbers(name, X)
        if X.ndim > 2 and len(X):
            X = X.reshape(len(X), -1)
    if X.ndim and X.shape[0] == 0:
        raise ValueError(f"{name} has no rows; expected at least one")
    if X.ndim != 2:
        raise ValueError(
            f"{name} has shape {X.shape}; expected (rows, {spec.inputs}). For one row, pass [row]"
        )
    if X.shape[1] != spec.inputs:
        raise ValueError(f"{name} has {X.shape[1]} columns; the model expects {spec.inputs}")
    if sparse:
        return _sparse_features(name, X, spec.dtype)
    if X.size > 4 * PIECE_VALUES or is_direct(X):
        return X
    dense = as_dense(X, spec.dtype)
    return X if dense is not X and X.dtype.kind == "f" and not np.isfinite(dense).all() else dense


def _one_each(name: str, values: Array, rows: int) -> None:
    if values.ndim == 0 or len(values) != rows:
        raise ValueError(f"{name} has {len(values) if values.ndim else 'no'} rows, but X has {rows}")


def _refuse_outside(name: str, values: Array, good: Array, expected: str) -> None:
    if not good.all():
        place = np.unravel_index(np.argmin(good), good.shape)
        raise ValueError(f"{name} has {values[place]!s} at row {place[0]}; expected {expected}")


def targets(name: str, y: Any, rows: int, spec: Spec) -> Array:
    """int32 labels for cross-entropy, or a real matrix. A built-in loss needs a column for each output."""
    y, outputs, loss = numbers(name, y), spec.outputs, spec.loss.name
    _one_each(name, y, rows)
    if loss == "cross_entropy" and y.shape != (rows, outputs):
        if y.size != rows:
            raise ValueError(
                f"{name} has shape {y.shape}; expected one label a row, or {outputs} probabilities"
            )
        y = y.reshape(rows)
        if y.dtype.kind == "f" or not _within(y, 0, outputs - 1):
            exact = finite(name, y, "float64")
            good = (exact >= 0) & (exact < outputs) & (exact == np.floor(exact))
            _refuse_outside(name, y, good, f"a whole label from 0 to {outputs - 1}")
        return np.ascontiguousarray(y, np.int32)
    if loss == "function":
        return finite(name, y.reshape(rows, -1), spec.dtype)
    y = y[:, None] if y.ndim == 1 else y
    if loss == "quantile" and y.shape == (rows, 1) and isinstance(spec.loss.quantile, tuple):
        y = np.repeat(y, outputs, axis=1)  # several quantiles of one target
    if y.shape != (rows, outputs):
        raise ValueError(
            f"{name} has shape {y.shape}; expected ({rows}, {outputs}), a column for each output"
        )
    values = finite(name, y, spec.dtype)
    if spec.loss.classifies and not _within(values, 0, 1):
        _refuse_outside(name, y, (values >= 0) & (values <= 1), "a label or probability from 0 to 1")
    if loss == "cross_entropy":
        sums = values.sum(axis=1)
        _refuse_outside(f"the sum of {name}", sums, abs(sums - 1) <= SUM_SLACK, "probabilities that sum to 1")
    elif loss == "poisson":
        _refuse_outside(name, y, values >= 0, "a count or rate of at least 0")
    return values


def balancing(labels: Array, weights: Array | None, classes: int) -> Array:
    """A factor for each class, which gives all that are present the same total weight."""
    totals = np.bincount(labels, weights, classes)
    return totals.sum() / max(np.count_nonzero(totals), 1) / np.where(totals > 0, totals, 1)  # type: ignore[no-any-return]


def class_weights(class_weight: Any, y: Array, spec: Spec, weights: Array | None = None) -> Array:
    """Each row's weight from its class."""
    classes, may_classify = max(spec.outputs, 2), spec.loss.classifies or spec.loss.name == "function"
    if not may_classify or (y.ndim == 2 and (y.shape[1] > 1 or not np.isin(y, range(classes)).all())):
        raise ValueError("class_weight needs one class label a row; use sample_weight instead")
    labels = y.reshape(-1).astype(np.intp)
    if isinstance(class_weight, str) and class_weight == "balanced":
        table = balancing(labels, weights, classes)
    elif isinstance(class_weight, Mapping):
        table = np.ones(classes)
        for label, weight in class_weight.items():
            if label not in range(classes):
                raise ValueError(f"class_weight has the label {label!r}; expected 0 to {classes - 1}")
            table[int(label)] = options.real(f"class_weight[{label}]", weight)
    else:
        raise ValueError(
            f'class_weight must be "balanced" or a dict from label to weight, not {class_weight!r}'
        )
    return table[labels]


def sample_weights(name: str, given: Any, rows: int) -> Array:
    """A finite float64 weight of at least 0 for each row. One number stands for all."""
    values = numbers(name, given)
    values = values if values.ndim else np.full(rows, values)
    _one_each(name, values, rows)
    if values.size != rows:
        raise ValueError(f"{name} has shape {values.shape}; expected one weight a row")
    weights = finite(name, values.reshape(-1), "float64")
    _refuse_outside(name, weights, weights >= 0, "a weight of at least 0")
    return weights


def require_weight(weights: Array) -> None:
    if not weights.any():
        raise ValueError("all weights are zero; at least one row must have a weight above 0")


def flushed(weights: Array, dtype: str) -> Array:
    """Weights in the model's type, without those so small that they would slow it."""
    return np.where(weights < 1e-30, 0, weights).astype(dtype)


def row_weights(name: str, sample_weight: Any, class_weight: Any, y: Array, spec: Spec) -> Array | None:
    """Weights with a largest value of one, so that no product of them can overflow."""
    weights = None
    if sample_weight is not None:
        weights = sample_weights(name, sample_weight, len(y))
        weights = weights / (weights.max() or 1)
    if class_weight is not None:
        weights = class_weights(class_weight, y, spec, weights) * (1 if weights is None else weights)
    if weights is None:
        return None
    require_weight(weights)
    return flushed(weights / weights.max(), spec.dtype)


def weighed_targets(role: str, y: Any, sample_weight: Any, rows: int, spec: Spec) -> tuple[Array, Any]:
    """The targets, and a weight for each row. Weights for each output become their mean, and part of y."""
    name = f"{role}sample_weight"
    given = None if sample_weight is None else numbers(name, sample_weight)
    if given is None or given.shape != (rows, spec.outputs):
        return targets(f"{role}y", y, rows, spec), given
    if spec.outputs > 1 and spec.loss.name in ("cross_entropy", "function"):
        raise ValueError(
            f"{name} has a weight for each output, but {spec.loss.name!r} is not a sum over outputs. "
            "Give one weight a row; a loss function can take its mask as further targets"
        )
    weights, y = finite(name, given, "float64"), numbers(f"{role}y", y)
    _refuse_outside(name, weights, weights >= 0, "a weight of at least 0")
    if y.shape == weights.shape:  # a masked target may be NaN
        y = np.where(weights > 0, y, 0)
    if spec.outputs == 1:
        return targets(f"{role}y", y, rows, spec), weights
    means = (weights / spec.outputs).sum(axis=1, keepdims=True)
    shares = flushed(weights / np.where(means > 0, means, 1), spec.dtype)
    return np.hstack([targets(f"{role}y", y, rows, spec), shares]), means


def dataset(
    spec: Spec, X: Rows, y: Any, sample_weight: Any = None, class_weight: Any = None, role: str = ""
) -> Data:
    """Checked rows with the caller's targets and weights."""
    y, sample_weight = weighed_targets(role, y, sample_weight, X.shape[0], spec)
    weights = row_weights(f"{role}sample_weight", sample_weight, class_weight, y, spec)
    return Data(X, y, weights, dense=spec.dense_input)


def gradient(given: Any, shape: tuple[int, ...], dtype: str) -> Array:
    """What the caller's function returned for outputs of this shape."""
    if type(given) is np.ndarray and given.shape == shape and given.dtype == dtype and surely_finite(given):
        return given
    values = numbers("the gradient", given)
    values = values[:, None] if values.ndim == 1 and shape[1] == 1 else values
    if values.shape != shape:
        raise ValueError(f"the gradient has shape {np.shape(given)}; expected {shape}, that of the outputs")
    return finite("the gradient", values, dtype)


def state(given: Any, shapes: Mapping[str, tuple[int, ...]], dtype: str) -> State:
    """Finite arrays with exactly these names and shapes."""
    if not isinstance(given, Mapping):
        raise TypeError(f"the state must be a dict of arrays, not {type(given).__name__}")
    missing, unknown = (
        [name for name in shapes if name not in given],
        [name for name in given if name not in shapes],
    )
    if missing or unknown:
        raise ValueError(f"the state does not fit the model: missing {missing}, unexpected {unknown}")
    arrays = {}
    for name, shape in shapes.items():
        array = numbers(name, given[name])
        if array.shape != shape:
            raise ValueError(f"{name} has shape {array.shape}; expected {shape}")
        arrays[name] = finite(name, array, dtype)
        if name.endswith(("running_var", "moment2")):
            _refuse_outside(name, array, array >= 0, "a variance of at least 0")
        if name.endswith("spread"):
            _refuse_outside(name, array, abs(array) >= np.finfo(dtype).tiny, "a spread other than 0")
    return arrays
