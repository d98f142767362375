"""One pass over the data: the same for every backend."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ..backend import Backend, Totals
from ..data.rows import Data, Rows, Steps, compact, direct_pieces, is_by_column, is_mapped
from ..spec import options
from ..spec.distortion import Distortion
from ..spec.memory import has_room
from .schedules import CONSTANT, Schedule

SHUFFLE, SPLIT, CALIBRATE, WARP, INITIALISE = range(5)  # independent random streams of one seed
COPY_EPOCHS = 3  # from here on, gathering rows out of columns in each epoch costs several times one copy


def stream(seed: int, purpose: int, position: int = 0) -> np.random.Generator:
    return np.random.default_rng((purpose, position, seed))


def plan_steps(rows: int, batch_size: int, batch_norm: bool) -> Steps:
    """Under BatchNorm a last row on its own, which would have no variance, joins the batch before it."""
    if batch_norm and batch_size == 1 and rows > 1:
        raise ValueError("batch_size=1 cannot train BatchNorm: one row has no variance. Use 2 or more")
    batch_size = min(batch_size, rows)
    return Steps(batch_size, -(-rows // batch_size) - (batch_norm and rows % batch_size == 1))


@dataclass(slots=True)
class Course:
    """How a run goes through its rows."""

    epochs: int
    batch_size: int
    shuffle: bool
    schedule: Schedule = CONSTANT
    distortion: Distortion | None = None

    def __post_init__(self) -> None:
        self.epochs = options.whole("epochs", self.epochs)
        self.batch_size = options.whole("batch_size", self.batch_size)
        self.shuffle = options.flag("shuffle", self.shuffle)

    def check(self, rows: int, batch_norm: bool) -> None:
        """Refuse a `fit` in which BatchNorm would never see two rows together."""
        if batch_norm and rows == 1:
            raise ValueError("fit cannot train BatchNorm on one row, which has no variance")
        plan_steps(rows, self.batch_size, batch_norm)

    def steps(self, rows: int, batch_norm: bool, epoch: int) -> Steps:
        """The steps of the epoch of that index, with their rates."""
        steps = plan_steps(rows, self.batch_size, batch_norm)
        steps.rates = self.schedule.factors(epoch * steps.count, steps.count, self.epochs * steps.count)
        return steps


def batch_scales(data: Data, steps: Steps) -> np.ndarray | None:
    """One over each batch's total weight, and 0 for a batch that has none."""
    if (weights := data.used_weights) is None:
        return None
    totals = np.add.reduceat(weights, np.arange(steps.count) * steps.batch_size, dtype=float)
    return np.divide(1, totals, out=np.zeros_like(totals), where=totals > 0)


def readied(backend: Backend, X: Rows, epochs: int) -> Rows:
    """X in a form that saves converting it in every epoch, where that is worth a copy."""
    if is_by_column(X) and epochs >= COPY_EPOCHS and not is_mapped(X) and has_room(4 * X.nbytes):
        return backend.gather(X, slice(None))
    return compact(X) if epochs > 1 else X


def run_pass(
    backend: Backend, data: Data, steps: Steps, distortion: Distortion | None = None
) -> Iterator[Totals]:
    """Train on the rows in their order, yielding the totals so far now and then."""
    before = Totals(0, 0.0, 0.0)
    if distortion is None:
        pieces = direct_pieces(data, steps, backend.gather)
    else:
        notes: dict[str, object] = {}
        pieces = (
            (replace(distorted(backend, data, part, distortion), notes=notes), some)
            for part, some in steps.pieces(len(data), data.X.shape[1])
        )
    for piece, some in pieces:
        for done in backend.train(piece, some):
            totals = before.plus(done) if before.rows else done
            yield totals
        before = totals


def distorted(backend: Backend, data: Data, rows: slice, distortion: Distortion) -> Data:
    images = data.select(np.arange(rows.start, rows.stop))
    if not (images.direct and isinstance(data.X, np.ndarray)):
        images = Data(backend.gather(data.X, data.index(rows)))
    seed = int(stream(backend.spec.seed, WARP, backend.steps_taken).integers(2**32))
    return data.piece(rows, backend.distort(images, distortion, seed))
