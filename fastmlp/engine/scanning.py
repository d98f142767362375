"""Checking that values are finite, at the speed of memory."""

import ctypes

import numpy as np

from ..data.rows import Array
from ..kernels.entries import compiled
from ..kernels.scan import Scan, scan
from . import sources, threads
from .pool import POOL

SECONDS_A_BYTE = 3e-11
CALL_BYTES = 2**28  # Python sees Ctrl-C between calls


def is_finite(X: Array, dtype: str, scale: float, most_threads: int | None) -> bool:
    """Whether dense rows that the kernels can read are finite in `dtype`, once scaled."""
    if X.nbytes > CALL_BYTES and len(X) > 1:
        return all(is_finite(half, dtype, scale, most_threads) for half in np.array_split(X, 2))
    X = X.reshape(1, -1) if X.flags.c_contiguous else X
    job = Scan(columns=X.shape[1], team=POOL.team())
    job.source.scale = scale
    sources.describe(job.source, X)
    count = threads.reserved(most_threads, X.nbytes * SECONDS_A_BYTE)
    return bool(compiled(scan, dtype)(ctypes.addressof(job), count))
