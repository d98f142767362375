"""Checked data, and the ways to walk through it."""

import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..spec.network import Spec

Array: TypeAlias = NDArray[Any]
Rows: TypeAlias = Any  # a two-dimensional array, or a SciPy CSR matrix
State: TypeAlias = dict[str, Array]

PIECE_VALUES = 2**21  # rows that need converting are converted this many values at a time
SAMPLE_ROWS = 65
_DIRECT = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))


def is_csr(X: Rows) -> bool:
    return not isinstance(X, np.ndarray)


def is_direct(X: Rows) -> bool:
    """Whether the kernels can read these rows where they lie."""
    if is_csr(X):
        return bool(X.nnz <= 0.3 * X.shape[0] * X.shape[1])  # a fuller matrix is faster as dense pieces
    return X.dtype in _DIRECT and (X.strides[1] == X.itemsize or X.shape[1] == 1)


def is_by_column(X: Rows) -> bool:
    """Whether floats lie column after column, as in a data frame."""
    floats = not is_csr(X) and X.dtype in (np.float32, np.float64) and X.flags.aligned
    return bool(floats and X.strides[0] == X.itemsize and not is_direct(X))


def is_mapped(X: Rows) -> bool:
    """Whether the rows lie in a file, which may be larger than memory."""
    while isinstance(X, np.ndarray):
        X = X.base
    return isinstance(X, mmap.mmap)


def as_dense(X: Rows, dtype: str) -> Array:
    """Rows as an array that the kernels can read. Too large a value becomes infinite."""
    X = X if isinstance(X, np.ndarray) else X.toarray()
    if is_direct(X):
        return X  # type: ignore[no-any-return]
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(X, np.uint8 if X.dtype in (bool, np.uint8) else dtype)


def compact(X: Rows) -> Rows:
    """Pixels or flags held in a wide integer type as bytes, which saves converting them in every epoch."""
    wide = isinstance(X, np.ndarray) and X.dtype.kind in "iu" and X.itemsize > 1
    return np.ascontiguousarray(X, np.uint8) if wide and X.min() >= 0 and X.max() <= 255 else X


def spread_sample(X: Rows) -> Array:
    """At most SAMPLE_ROWS rows, from all over X, as an array."""
    rows = X.shape[0]
    picks = (np.arange(SAMPLE_ROWS) * 0.6180339887 % 1 * rows).astype(np.intp)  # golden-ratio steps
    sample = X if rows <= SAMPLE_ROWS else X[picks]
    return sample.toarray() if is_csr(X) else sample  # type: ignore[no-any-return]


def row_slices(rows: int, width: int) -> Iterator[slice]:
    size = max(PIECE_VALUES // width, 1)
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))


def split_targets(y: Array, spec: Spec) -> tuple[Array, Array | int]:
    """The targets proper, and how much each counts within its row."""
    weighed = spec.loss.name != "function" and y.shape[1:] == (2 * spec.outputs,)
    return (y[:, : spec.outputs], y[:, spec.outputs :]) if weighed else (y, 1)


@dataclass(slots=True)
class Data:
    """Features, and for each row its target (an int32 label or a row of reals) and weight.

    With a weight for each output, a row of `y` goes on with those weights over their mean.
    """

    X: Rows
    y: Array | None = None
    weights: Array | None = None
    subset: Array | None = None  # the rows in use; None: all
    dense: bool = False  # sparse rows must be made dense, a piece at a time
    notes: dict[str, Any] = field(default_factory=dict)  # what a backend has found out about X

    def __len__(self) -> int:
        return int(self.X.shape[0]) if self.subset is None else len(self.subset)

    @property
    def direct(self) -> bool:
        return is_direct(self.X) and not (self.dense and is_csr(self.X))

    @property
    def used_weights(self) -> Array | None:
        """The weights of the rows in use, in their order."""
        return None if self.weights is None else self.weights[self.index(slice(None))]

    @property
    def total_weight(self) -> float:
        weights = self.used_weights
        return len(self) if weights is None else float(weights.sum(dtype=float))

    def counted(self) -> Array:
        """The positions of the rows whose weight is not zero."""
        weights = self.used_weights
        return np.arange(len(self)) if weights is None else np.flatnonzero(weights)

    def select(self, positions: Array) -> "Data":
        """The rows at these positions, without copying them."""
        subset = positions if self.subset is None else self.subset[positions]
        return Data(self.X, self.y, self.weights, subset, self.dense, self.notes)

    def sealed(self) -> "Data":
        """A copy of all that the kernels index by, which the caller's code could edit in mid-run."""
        X = self.X
        X = type(X)((X.data.view(), X.indices.copy(), X.indptr.copy()), X.shape) if is_csr(X) else X.view()
        return replace(self, X=X, y=None if self.y is None else self.y.copy())

    def piece(self, rows: slice, X: Array) -> "Data":
        """The rows at a range of positions, with `X` as their features."""
        index = self.index(rows)
        y, weights = (None if values is None else values[index] for values in (self.y, self.weights))
        return Data(X, y, weights, notes=self.notes)

    def index(self, rows: slice) -> Array | slice:
        return rows if self.subset is None else self.subset[rows]


@dataclass(slots=True)
class Steps:
    """Consecutive batches of `batch_size` rows, of which the last takes all that are left."""

    batch_size: int
    count: int
    rates: Array | None = None  # a factor on the learning rate for each step
    scales: Array | None = None  # a factor on each step's summed loss; None: 1 / rows

    def pieces(self, rows: int, width: int, values: int = 0) -> Iterator[tuple[slice, "Steps"]]:
        """Cut into runs of whole steps with about PIECE_VALUES values each, or `values` if that is more."""
        size = max(max(PIECE_VALUES, values) // width // self.batch_size, 1)
        for first in range(0, self.count, size):
            last = min(first + size, self.count)
            rates, scales = (
                None if factors is None else factors[first:last] for factors in (self.rates, self.scales)
            )
            stop = rows if last == self.count else last * self.batch_size
            yield slice(first * self.batch_size, stop), Steps(self.batch_size, last - first, rates, scales)


def direct_pieces(
    data: Data, steps: Steps, gather: Callable[[Rows, Array | slice], Array]
) -> Iterator[tuple[Data, Steps]]:
    """The work as it is if the kernels can read the rows, else in converted pieces."""
    if data.direct:
        yield data, steps
        return
    # Scattered rows of a column-major matrix cost as much to read as all of them, so its pieces are few.
    scattered = is_by_column(data.X) and data.subset is not None and not is_mapped(data.X)
    values = min(data.X.size // 5, 32 * PIECE_VALUES) if scattered else 0
    for rows, part in steps.pieces(len(data), data.X.shape[1], values):
        yield data.piece(rows, gather(data.X, data.index(rows))), part
