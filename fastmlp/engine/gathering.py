"""Rows in a form that the kernels can read. Column-major floats have a kernel for it."""

import ctypes

import numpy as np

from ..data.rows import Array, Rows, as_dense, is_by_column
from ..kernels.entries import compiled
from ..kernels.gather import Gather, gather
from . import threads
from .buffers import address
from .pool import POOL

SECONDS_A_VALUE = 5e-10


def dense_rows(X: Rows, rows: Array | slice, dtype: str, most_threads: int | None) -> Array:
    """X[rows] as an array. The rows of a column-major matrix are read in the order in which they lie."""
    if not is_by_column(X):
        return as_dense(X[rows], dtype)
    picks = np.arange(*rows.indices(len(X))) if isinstance(rows, slice) else rows.astype(np.int64)
    places = np.arange(len(picks))
    if not isinstance(rows, slice):  # one sort of both is several times faster than argsort
        bits = len(picks).bit_length()
        both = np.sort(picks << bits | places)
        picks, places = both >> bits, both & (1 << bits) - 1
    output = np.empty((len(picks), X.shape[1]), dtype)
    job = Gather(picks=address(picks), places=address(places), output=address(output), team=POOL.team())
    setattr(job, "singles" if X.dtype == np.float32 else "doubles", address(X))
    job.rows, job.columns = output.shape
    job.row_stride, job.column_stride = (stride // X.itemsize for stride in X.strides)
    count = threads.reserved(most_threads, output.size * SECONDS_A_VALUE)
    compiled(gather, dtype)(ctypes.addressof(job), count)
    return output
