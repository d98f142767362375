"""Running the kernels of table models. They trust these shapes and types."""

import ctypes
from typing import Any

import numpy as np

from ..data.rows import Array
from ..kernels import tables
from ..kernels.entries import compiled
from .buffers import Arena, lanes_of

TOGETHER = 16  # points that meet a cell's members while they are in the cache


class _Described:
    """A record of the kernels, with copies of the arrays that it points to."""

    def __init__(self, kind: Any, **fields: Any) -> None:
        self._arena, self._record = Arena("float64"), kind()
        for name, value in fields.items():
            if isinstance(value, np.ndarray):
                value = self._arena.copy(value.ravel(), kind.__annotations__[name].__metadata__[0])
            setattr(self._record, name, value)
        self._address = ctypes.addressof(self._record)


class Encoder(_Described):
    def __init__(self, **fields: Any) -> None:
        """The fields of `tables.Code`, but for the counts."""
        counts = {"gap_count": "gaps", "ramp_count": "ramped", "cross_count": "crosses", "key_count": "keys"}
        fields |= {count: len(fields[name]) for count, name in counts.items()}
        super().__init__(tables.Code, value_count=fields["values"].shape[1], **fields)
        self._encode = compiled(tables.encode, "float64")

    def encode(self, measures: Array, flags: Array, levels: Array, width: int) -> Array:
        X = np.empty((len(measures), width), np.float32)
        typed = np.asarray(measures, np.float64), np.asarray(flags, np.uint8), np.asarray(levels, np.int32)
        self._encode(self._address, *typed, X)
        return X


def _padded(array: Array, mode: Any = "constant") -> Array:
    """To whole vectors along the last axis."""
    return np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, -array.shape[-1] % lanes_of("float64"))], mode)


class Searcher(_Described):
    def __init__(self, **fields: Any) -> None:
        """The fields of `tables.Cells`, without counts or padding, and with slopes transposed."""
        fields |= {name: _padded(fields[name]) for name in ("projection", "centers", "points")}
        fields["members"] = _padded(fields["members"], "edge")
        fields["slopes"] = _padded(fields["slopes"].swapaxes(1, 2))
        count, self._outputs, self._size = fields["slopes"].shape
        self._width, inputs = fields["points"].shape[1], len(fields["inputs"])
        fields |= {"width": self._width, "input_count": inputs, "count": count, "size": self._size}
        super().__init__(tables.Cells, **fields)
        self._locate = compiled(tables.locate, "float64")
        self._estimate = compiled(tables.estimate, "float64")

    def estimate(self, X: Array) -> tuple[Array, Array]:
        rows = len(X)
        points, estimates = np.zeros((rows + 3, self._width)), np.empty((rows, self._outputs))
        homes, repeats = np.zeros((rows, 1), np.int32), np.full((rows, 1), -1, np.int32)
        self._locate(self._address, np.asarray(X, np.float32), points, homes)
        order: Any = slice(rows)
        back = order
        if rows > 1:
            order = homes[:, 0].argsort()
            back, points[:rows] = order.argsort(), points[order]
        scratch = np.empty((TOGETHER if rows > 4 else 4, self._size))
        self._estimate(self._address, points, homes[order], estimates, repeats, scratch)
        return estimates[back], repeats[back, 0]


class Mixer:
    def __init__(self, pooling: Array, shares: Array, link: str) -> None:
        self._mix = compiled(tables.mix, "float64")
        exponential, normalised = link != "identity", link == "softmax"
        self._settings = pooling.astype(float), shares[:, None].astype(float), exponential, normalised

    def mix(self, outputs: list[Array]) -> Array:
        rows, width = outputs[0].shape
        mixed = np.zeros((rows + 1, width))
        self._mix(np.concatenate(outputs, dtype=np.float64), *self._settings, mixed)
        return mixed[:rows]
