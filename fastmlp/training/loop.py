"""The one epoch loop: train, undo an epoch that diverged, review, and end on the best weights."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np

from ..backend import LossError, Totals
from ..data.rows import Data, State
from ..learner import Learner

BLOW_UP = 1e4  # a loss this many times its natural scale has diverged, even if it is finite
ADVICE = "Lower the learning rate, or scale the features and targets"


class DivergenceError(FloatingPointError, ValueError):
    """Training blew up. The model has the weights that it had before the failing epoch."""


class Loop(ABC):
    """A subclass says what an epoch is, and what to make of it."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.best: State = {}

    @abstractmethod
    def train(self, epoch: int) -> Totals:
        """Run the epoch of that index."""

    def review(self, epoch: int, totals: Totals) -> bool:
        """Record a sound epoch, `keep` its weights if they are the best yet, and say whether to stop."""
        return False

    def is_sound(self, epoch: int, totals: Totals, before: object) -> bool:
        """Whether the epoch that began at the snapshot `before` may stand."""
        return self.learner.is_finite()

    def divergence(self, epoch: int, totals: Totals) -> str:
        return (
            f"training diverged in epoch {epoch + 1} (loss {totals.loss / totals.rows:.3g}); the model keeps "
            f"weights from before that epoch. {ADVICE}"
        )

    def keep(self) -> None:
        """End on the present weights, unless later ones are kept."""
        self.best = self.learner.read()

    def run(self, epochs: Iterable[int]) -> bool:
        """Returns whether `review` stopped the run. However it ends, the kept weights are restored."""
        try:
            return any(self.review(epoch, self._guarded(epoch)) for epoch in epochs)
        finally:
            if self.best:
                self.learner.write(self.best)

    def _guarded(self, epoch: int) -> Totals:
        before = self.learner.backend.snapshot()
        try:
            totals = self.train(epoch)
            if self.is_sound(epoch, totals, before):
                return totals
        except LossError:
            self._undo(before)
            raise
        except KeyboardInterrupt:
            if not self.learner.is_finite():
                self._undo(before)
            raise
        self._undo(before)
        raise DivergenceError(self.divergence(epoch, totals))

    def _undo(self, before: object) -> None:
        self.learner.backend.restore(before)
        self.learner.reset_optimizer()


def has_diverged(
    learner: Learner, data: Data | None, loss: float, first_loss: float | None, before: object = None
) -> bool:
    """Whether a pass ended in values that are not finite, or absurd.

    A loss is absurd beside the size of the targets and the loss of the run's first epoch or, in that
    epoch, of the weights before it: the snapshot `before`, or else the present ones.
    """
    if not (math.isfinite(loss) and learner.is_finite()):
        return True
    if loss < BLOW_UP or data is None:
        return False
    excess, backend = loss / BLOW_UP - 1, learner.backend
    if not learner.spec.loss.classifies and data.y is not None:
        excess -= float(np.einsum("ij,ij", data.y, data.y, dtype=float)) / len(data.y)
    if first_loss is None and excess > 0:
        after = backend.snapshot()
        try:
            backend.restore(after if before is None else before)
            first_loss = backend.score(data).loss
        finally:  # also on Ctrl-C
            backend.restore(after)
    return excess > (first_loss or 0)
