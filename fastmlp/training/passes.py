"""One pass over the data, and BatchNorm's final statistics: the same for every backend."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..backend import Backend, Totals
from ..data.rows import Data, State, Steps, as_dense, direct_pieces
from ..spec.distortion import Distortion

SHUFFLE, SPLIT, CALIBRATE, WARP, INITIALISE = range(5)  # independent random streams of one seed
CALIBRATION_ROWS, CALIBRATION_BATCH = 4096, 1024
BLOW_UP = 1e4  # a loss this many times its natural scale has diverged, even if it is finite


class DivergenceError(FloatingPointError, ValueError):
    """Training blew up. The model has the weights that it had before the failing epoch."""


def stream(seed: int, purpose: int, position: int = 0) -> np.random.Generator:
    return np.random.default_rng((purpose, position, seed))


def plan_steps(rows: int, batch_size: int, batch_norm: bool) -> Steps:
    """Under BatchNorm a last row on its own, which would have no variance, joins the batch before it."""
    if batch_norm and batch_size == 1 and rows > 1:
        raise ValueError("batch_size=1 cannot train BatchNorm: one row has no variance. Use 2 or more")
    batch_size = min(batch_size, rows)
    return Steps(batch_size, -(-rows // batch_size) - (batch_norm and rows % batch_size == 1))


def check_batches(rows: int, batch_size: int, batch_norm: bool) -> None:
    """Refuse a `fit` in which BatchNorm would never see two rows together."""
    if batch_norm and rows == 1:
        raise ValueError("fit cannot train BatchNorm on one row, which has no variance")
    plan_steps(rows, batch_size, batch_norm)


def batch_scales(data: Data, steps: Steps) -> np.ndarray | None:
    """One over each batch's total weight, and 0 for a batch that has none."""
    if data.weights is None:
        return None
    weights = data.weights[data.index(slice(None))]
    totals = np.add.reduceat(weights, np.arange(steps.count) * steps.batch_size, dtype=float)
    return np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)


def run_pass(
    backend: Backend, data: Data, steps: Steps, distortion: Distortion | None = None
) -> Iterator[Totals]:
    """Train on the rows in their order, yielding the totals so far now and then."""
    before = Totals(0, 0.0, 0.0)
    if distortion is None:
        pieces = direct_pieces(data, steps, backend.spec.dtype)
    else:
        notes: dict[str, object] = {}
        pieces = (
            (replace(_distorted(backend, data, part, distortion), notes=notes), some)
            for part, some in steps.pieces(len(data), data.X.shape[1])
        )
    for piece, some in pieces:
        for done in backend.train(piece, some):
            totals = before.plus(done) if before.rows else done
            yield totals
        before = totals


def _distorted(backend: Backend, data: Data, rows: slice, distortion: Distortion) -> Data:
    images = data.select(np.arange(rows.start, rows.stop))
    if not (images.direct and isinstance(data.X, np.ndarray)):
        images = Data(as_dense(data.X[images.subset], backend.spec.dtype))
    seed = int(stream(backend.spec.seed, WARP, backend.steps_taken).integers(2**32))
    return data.piece(rows, backend.distort(images, distortion, seed))


def has_diverged(
    backend: Backend, data: Data | None, loss: float, before: object, first_loss: float | None = None
) -> bool:
    """Whether a pass that began at the snapshot `before` ended in values that are not finite, or absurd.

    A loss is absurd beside the size of the targets and the loss of the run's first epoch or, in that
    epoch, of the weights before it.
    """
    if not (math.isfinite(loss) and backend.state_is_finite()):
        return True
    if loss < BLOW_UP or data is None:
        return False
    excess = loss / BLOW_UP - 1
    if not backend.spec.loss.classifies and data.y is not None:
        excess -= float(np.einsum("ij,ij", data.y, data.y, dtype=float)) / len(data.y)
    if first_loss is None and excess > 0:
        after = backend.snapshot()
        try:
            backend.restore(before)
            first_loss = backend.score(data).loss
        finally:  # also on Ctrl-C
            backend.restore(after)
    return excess > (first_loss or 0)


def calibrate(backend: Backend, data: Data, distortion: Distortion | None = None) -> None:
    """Recompute BatchNorm's statistics from the current weights, on a bounded sample of the rows."""
    if not backend.spec.batch_norm or len(data) < 2:
        return
    rows = min(len(data), CALIBRATION_ROWS)
    sample = stream(backend.spec.seed, CALIBRATE).choice(len(data), rows, replace=False)
    sizes, parts = [], []
    for positions in np.array_split(sample, -(-rows // CALIBRATION_BATCH)):
        batch = data.select(np.sort(positions))
        if distortion is not None:
            batch = replace(_distorted(backend, batch, slice(0, len(batch)), distortion), notes={})
        sizes.append(len(batch))
        parts.append(backend.batch_statistics(batch))
    backend.write(pool_statistics(parts, sizes))


def pool_statistics(parts: list[State], sizes: list[int]) -> State:
    """The running means and unbiased variances of groups of rows taken together."""
    pooled, counts = {}, np.array(sizes, float)[:, None]
    for name in (name for name in parts[0] if name.endswith("running_mean")):
        other = name.replace("mean", "var")
        means, variances = (np.array([part[key] for part in parts], float) for key in (name, other))
        pooled[name] = (counts * means).sum(0) / counts.sum()
        squares = (counts - 1) * variances + counts * (means - pooled[name]) ** 2
        pooled[other] = squares.sum(0) / (counts.sum() - 1)
    return pooled
