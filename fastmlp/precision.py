"""Which layers `precision="fast"` narrows. It follows from the shapes and the data, for both backends."""

import numpy as np

from .data.rows import Array, Data, is_csr, spread_sample
from .kernels.layout import NARROW_ROWS
from .spec.network import Spec

LEAST_WIDTH = 96  # of a layer's input and its output, to repay the rounding
LEAST_DENSITY = 0.3  # with fewer non-zeros, skipping the zeros is faster
# A row's values share one scale, so a column needs this share of the largest: mostly filled, or mostly not.
FILLED_SHARE, SPARSE_SHARE = 1 / 32, 1 / 256


def _look_at(sample: Array, spec: Spec) -> tuple[bool, bool]:
    """Whether the columns are alike in size, and whether they are dense."""
    filled = (sample != np.sort(sample, axis=0)[len(sample) // 2]).mean(axis=0)
    values = sample * spec.rescale[0] + spec.rescale[1]
    spread, least = np.ptp(values, axis=0), np.where(filled > 0.5, FILLED_SHARE, SPARSE_SHARE)
    alike = ((spread == 0) | (spread >= least * np.abs(values).max())).all()
    return bool(alike or spec.standardize), bool(filled.mean() >= LEAST_DENSITY)


def narrow_layers(spec: Spec, data: Data, batch_size: int) -> frozenset[int]:
    """The indices of the layers whose products may be narrowed in training.

    Columns of mixed sizes leave none: what the small ones say is in the last digits of every layer.
    """
    if spec.precision == "full" or spec.dtype != "float32" or batch_size < NARROW_ROWS:
        return frozenset()
    layers = frozenset(i for i in range(len(spec.layers)) if min(spec.widths[i : i + 2]) >= LEAST_WIDTH)
    if not layers or is_csr(data.X):
        return layers - {0}
    if "narrow" not in data.notes:
        sample = spread_sample(data.X)[:, spec.plain_columns].astype(float)
        data.notes["narrow"] = _look_at(sample, spec) if sample.size else (True, True)
    alike, dense = data.notes["narrow"]
    return frozenset() if not alike else layers if dense or spec.encodes else layers - {0}
