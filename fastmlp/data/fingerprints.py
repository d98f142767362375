"""A number that tells one data set from another, whatever container or blocks hold it."""

import numpy as np

from .rows import Array, Data, Rows, is_csr, row_slices


def _mixed(values: Array) -> Array:
    """Unsigned 64-bit values, scrambled so that each bit depends on all that went in."""
    for factor in 0xBF58476D1CE4E5B9, 0x94D049BB133111EB:
        values = values * np.uint64(factor)
        values ^= values >> 31
    return values


def _bits(values: Array, dtype: str) -> Array:
    bits = np.add(values, 0, dtype=dtype)  # adding turns -0.0 into 0.0
    wide = bits.view(f"u{bits.itemsize}").astype(np.uint64, copy=False)
    return wide ^ wide >> 32 if bits.itemsize == 8 else wide


def _row_sums(values: Rows, dtype: str) -> Array:
    """The bits of each row times a factor for each column. Zeros add nothing, so sparse equals dense."""
    values = values[:, None] if values.ndim == 1 else values
    factors = _mixed(np.arange(1, values.shape[1] + 1, dtype=np.uint64)) | 1
    if is_csr(values):
        parts = _bits(values.data, dtype), values.indices, values.indptr
        return type(values)(parts, values.shape) @ factors  # type: ignore[no-any-return]
    return np.concatenate([_bits(values[rows], dtype) @ factors for rows in row_slices(*values.shape)])


def fingerprint(data: Data, dtype: str, first_row: int = 0) -> int:
    """Of all the rows, targets and weights, in order. Those of consecutive blocks add up, modulo 2**64."""
    hashes = _mixed(np.arange(first_row, first_row + data.X.shape[0], dtype=np.uint64))
    for values in data.X, data.y, data.weights:
        if values is not None:
            hashes = _mixed(hashes + _row_sums(values, dtype))
    return int(hashes.sum())
