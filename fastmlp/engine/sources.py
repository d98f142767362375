"""Describing the caller's rows to the kernels, and finding out whether zeros can be skipped."""

from typing import NamedTuple

import numpy as np

from ..data.rows import SAMPLE_ROWS, Array, Data, Rows, is_csr, spread_sample
from ..kernels import layout
from ..kernels.input.background import would_round_away
from ..spec.network import Spec
from . import buffers
from .buffers import address, ceil_div

KINDS = {
    np.dtype(np.uint8): layout.UINT8,
    np.dtype(np.float32): layout.FLOAT32,
    np.dtype(np.float64): layout.FLOAT64,
}
SPARSE_SHARE = 0.6  # with more non-zeros than this, skipping the zeros does not pay


def can_skip(spec: Spec) -> bool:
    """Whether the first layer is large enough to repay looking for a background to take out."""
    return not spec.whole_input and spec.inputs >= 64 and spec.widths[1] >= 3 * buffers.lanes_of(spec.dtype)


class Background(NamedTuple):
    """Dense rows that are mostly one value a column: that value, and what the network makes of it."""

    center: Array
    row: Array


def find_background(data: Data, spec: Spec) -> Background | None:
    """Judged once, from a sample. A wrong guess costs time and never changes what is computed."""
    if "background" not in data.notes:
        worthwhile = not is_csr(data.X) and len(data.X) >= 4 * SAMPLE_ROWS and can_skip(spec)
        found = _background_of(spread_sample(data.X).astype(spec.dtype), spec) if worthwhile else None
        data.notes["background"] = found
    return data.notes["background"]  # type: ignore[no-any-return]


def _background_of(sample: Array, spec: Spec) -> Background | None:
    scale, shift = spec.rescale
    as_it_is = 1 if shift else np.count_nonzero(sample) / sample.size
    # A value that fills most of a column is its median. If the minimum is commoner, as in images, take that.
    ordered = np.sort(sample, axis=0)
    low, middle = ordered[0], ordered[len(sample) // 2]
    common = np.where((sample == low).sum(axis=0) >= (sample == middle).sum(axis=0), low, middle)
    with np.errstate(over="ignore"):
        unsafe = would_round_away(common * scale + shift, sample * scale + shift).any(axis=0)
        common[unsafe] = -shift / scale if scale else 0  # what the network sees as zero
    density = np.count_nonzero(sample != common) / sample.size
    if density > min(SPARSE_SHARE, as_it_is - 0.05) or not np.isfinite(common).all():
        return None
    lanes = buffers.lanes_of(spec.dtype)
    center, row = (buffers.allocate(ceil_div(spec.inputs, lanes) * lanes, spec.dtype) for _ in range(2))
    center[: spec.inputs], row[: spec.inputs] = common, common * scale + shift
    return Background(center, row)


def describe(source: layout.Source, X: Rows, subset: Array | None = None) -> object:
    """Point `source` at the rows. Returns what must stay alive while it is in use."""
    order = None if subset is None else np.ascontiguousarray(subset, np.int64)
    source.order, source.rows = address(order), X.shape[0] if order is None else len(order)
    if isinstance(X, np.ndarray):
        source.kind, source.data, source.row_bytes = KINDS[X.dtype], address(X), X.strides[0]
        return X, order
    starts, index = np.ascontiguousarray(X.indptr, np.int64), np.ascontiguousarray(X.indices, np.int32)
    source.kind = layout.CSR
    source.csr = layout.Lists(address(starts), address(starts) + 8, address(index), address(X.data))
    return X, order, starts, index


def most_entries(data: Data, rows: int) -> int:
    """A bound on the non-zeros in `rows` rows of CSR data, rounded up so that it seldom changes."""
    lengths = np.diff(data.X.indptr)
    lengths = lengths if data.subset is None else lengths[data.subset]
    return 1 << int(np.partition(lengths, -rows)[-rows:].sum()).bit_length()
