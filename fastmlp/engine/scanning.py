"""Checking that values are finite, at the speed of memory."""

import ctypes
from functools import partial

import numpy as np

from ..data.rows import Array
from ..kernels import layout
from ..kernels.entries import compiled
from ..spec.network import Spec
from . import sources, threads

SECONDS_A_BYTE = 3e-11


class Scanner:
    def __init__(self, spec: Spec) -> None:
        self.dtype, self.kind, self.scale = spec.dtype, sources.KINDS[np.dtype(spec.dtype)], spec.rescale[0]

    def _scan(self, source: layout.Source, columns: int) -> bool:
        return bool(compiled("scan", self.dtype)(ctypes.addressof(source), columns))

    def values(self, address: int, count: int) -> bool:
        """Adjacent values of the model's type."""
        return self._scan(layout.Source(self.kind, address, rows=1, scale=1), count)

    def _rows(self, X: Array) -> bool:
        X = X.reshape(1, -1) if X.flags.c_contiguous else X
        source = layout.Source(scale=self.scale)
        sources.describe(source, X)
        return self._scan(source, X.shape[1])

    def rows(self, X: Array, most_threads: int | None) -> bool:
        """Dense rows, as the model will see them."""
        count = threads.allowed(most_threads, X.nbytes * SECONDS_A_BYTE)
        if count == 1 and X.nbytes < 2**28:
            return self._rows(X)
        pieces = np.array_split(X, min(len(X), max(count, X.nbytes >> 24)))
        return all(threads.map_in_turns([partial(self._rows, piece) for piece in pieces], count))
