"""Aligned memory for the kernels."""

import ctypes
from typing import Any

import numpy as np

from ..data.rows import Array
from ..kernels.layout import PANEL_BYTES


def address(array: Array | None) -> int:
    return 0 if array is None else int(array.ctypes.data)


def allocate(count: int, dtype: Any) -> Array:
    """Zeros on cache lines of their own. Pages that are never touched take no memory."""
    size = count * np.dtype(dtype).itemsize
    raw = np.zeros(size + 2 * PANEL_BYTES, np.uint8)
    start = -address(raw) % PANEL_BYTES
    return np.frombuffer(raw, dtype, count, start)


def lanes_of(dtype: str) -> int:
    return PANEL_BYTES // np.dtype(dtype).itemsize


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


class Arena:
    """Keeps alive the arrays and records whose addresses are in a record."""

    def __init__(self, dtype: str) -> None:
        self.dtype, self.lanes = dtype, lanes_of(dtype)
        self.kept: list[object] = []

    def keep(self, anything: object) -> None:
        self.kept.append(anything)

    def array(self, count: int, dtype: Any = None) -> Array:
        self.keep(array := allocate(count, dtype or self.dtype))
        return array

    def copy(self, values: Array, dtype: Any = None) -> int:
        array = self.array(len(values), dtype)
        array[:] = values
        return address(array)

    def records(self, kind: Any, records: list[Any]) -> int:
        self.keep(array := (kind * len(records))(*records))
        return ctypes.addressof(array)

    def new(self, count: int, dtype: Any = None, fill: float = 0) -> int:
        array = self.array(count, dtype)
        if fill:
            array[:] = fill
        return address(array)
