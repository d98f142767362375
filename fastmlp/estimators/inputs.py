"""scikit-learn's input checks, skipped for plain arrays that would pass them.

Dense values are scanned once, by the engine. When one of our checks fails, `explain` lets scikit-learn
speak first, so that its errors keep their wording.
"""

from typing import Any

import numpy as np
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.validation import validate_data

from ..data import checks
from ..data.rows import Array, Rows, is_direct
from ..spec import options
from ..spec.network import Spec

SPARSE = ("csr", "csc", "coo")
TRAINING_TYPES = (np.float64, np.float32, np.uint8)  # others become the first
SHORT_FRAME = 256  # a longer frame, which may be sparse, is left to scikit-learn


def _plain(values: Any, kinds: str) -> Array | None:
    if type(values) is list:
        values = np.asarray(values)
    return values if type(values) is np.ndarray and values.dtype.kind in kinds and values.size else None


def _plain_rows(estimator: Any, X: Any) -> Array | None:
    """Numbers of the fitted width: an array or, if the features have names, a small frame with just those."""
    known = estimator.__dict__
    names = known.get("feature_names_in_")
    if names is not None:
        short = checks.is_frame(X) and len(X) <= SHORT_FRAME
        X = checks.unframed(X) if short and X.columns.tolist() == list(names) else None
    rows = _plain(X, "biuf")
    return rows if rows is not None and rows.shape[1:] == (known.get("n_features_in_"),) else None


def rows_to_predict(estimator: Any, X: Any) -> Rows:
    rows = _plain_rows(estimator, X)
    if rows is None:
        return validate_data(estimator, X, reset=False, accept_sparse=SPARSE, ensure_all_finite=False)
    return rows


def rows_to_fit(estimator: Any, X: Any, y: Any, reset: bool, labels: bool) -> tuple[Rows, Any]:
    """With `reset`, this records the number and the names of the features."""
    rows = None if reset else _plain_rows(estimator, X)
    targets = None if rows is None else _plain(y, "biufU" if labels else "biuf")
    if rows is None or targets is None or targets.ndim not in (1, 2) or len(targets) != len(rows):
        rows, targets = validate_data(
            estimator,
            X,
            y,
            reset=reset,
            accept_sparse=SPARSE,
            dtype=TRAINING_TYPES,
            ensure_all_finite=False,
            multi_output=True,
            y_numeric=not labels,
        )
    # Converted once, instead of in every epoch, unless it may be larger than memory.
    if isinstance(rows, np.ndarray) and not is_direct(rows) and not isinstance(X, np.memmap):
        rows = np.ascontiguousarray(rows, rows.dtype if rows.dtype in TRAINING_TYPES else np.float64)
    return rows, column_or_1d(targets, warn=True) if targets.shape[1:] == (1,) else targets


def explain(estimator: Any, **arrays: Any) -> None:
    """Raise scikit-learn's error for a NaN or an infinity in one of the arrays, if there is one."""
    for name, values in arrays.items():
        values = values if isinstance(values, np.ndarray) else values.data  # a sparse matrix's entries
        try:
            if values.size:
                check_array(values, dtype=None, ensure_2d=False, input_name=name, estimator=estimator)
        except ValueError as error:
            raise error from None


def class_factors(class_weight: dict[Any, Any], classes: Array) -> list[float]:
    """The weight of each class, from a dict by label."""
    labels = classes.tolist()
    unknown = class_weight.keys() - set(labels)
    # A fold may lack a class, but then the dict leaves none out.
    if unknown and not class_weight.keys() >= set(labels):
        raise ValueError(f"class_weight has the labels {unknown}, which are not among the classes {labels}")
    return [options.real(f"class_weight[{label!r}]", class_weight.get(label, 1)) for label in labels]


def row_weights(name: str, given: Any, class_weight: Any, y: Array, spec: Spec) -> tuple[Array | None, float]:
    """Weights with a largest value of one, and what they were divided by."""
    if given is None and class_weight is None:
        return None, 1.0
    weights = np.ones(len(y)) if given is None else checks.sample_weights(name, given, len(y))
    if class_weight is not None:
        weights = weights * checks.class_weights(class_weight, y, spec, weights)
    return checks.row_weights(name, weights, None, y, spec), float(weights.max())
