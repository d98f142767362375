"""A member that predicts from the nearest training rows, in a space that the networks have learnt.

The space is cut into cells. Each cell has a ridge regression on the distances to the rows in and around
it (kriging), so a prediction costs the same however large the table is.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..data.rows import Array
from .steps import HasSteps

SOFTNESS = 1e-4  # added to each squared distance, or the root would magnify rounding near zero
SAME = 1e-10  # a squared distance below which a row is a stored one
FLOOR = 0.03  # the estimate of a class's share bends about here, so as to stay positive


def extended(points: Array) -> Array:
    """With a point x as [x, 1, x . x], its product with these gives its softened squared distances."""
    points = points.astype(np.float64)
    return np.column_stack([-2 * points, np.square(points).sum(axis=1) + SOFTNESS, np.ones(len(points))]).T


def as_logits(shares: Array) -> Array:
    return np.log((shares + np.sqrt(shares * shares + 4 * FLOOR**2)) / 2)  # type: ignore[no-any-return]


@dataclass
class Neighbours(HasSteps):
    inputs: Array  # the positions of those that it reads
    projection: Array  # (inputs, dimensions)
    points: Array  # (points, dimensions): the distinct training rows
    centers: Array  # (cells, dimensions)
    members: Array  # (cells, size) positions among the points
    slopes: Array  # (cells, size, outputs) on the distance to each member
    intercepts: Array  # (cells, outputs)
    trust: Array  # (points,) the share of a point's own targets in the prediction for a repeat of it
    targets: Array  # (points, outputs)

    @cached_property
    def _searcher(self) -> Any:
        names = ("inputs", "projection", "points", "centers", "members", "slopes", "intercepts")
        return self._steps.Searcher(
            **{name: vars(self)[name] for name in names}, softness=SOFTNESS, same=SAME
        )

    def predict(self, X: Array) -> tuple[Array, Array]:
        """The estimates, and for each row the point that it repeats, or -1."""
        return self._searcher.estimate(X)  # type: ignore[no-any-return]

    def recall(self, predicted: Array, repeats: Array) -> Array:
        """The predictions, drawn towards the training targets of the rows that are repeats."""
        if repeats.max() < 0:
            return predicted
        trust = np.where(repeats < 0, 0, self.trust[repeats])[:, None]
        return predicted + trust * (self.targets[repeats] - predicted)  # type: ignore[no-any-return]

    def check(self, inputs: int, outputs: int) -> None:
        """Refuse arrays from a file that do not belong together."""
        (points, dimensions), (cells, size) = self.points.shape, self.members.shape
        shapes = {
            "inputs": (len(self.inputs),),
            "projection": (len(self.inputs), dimensions),
            "centers": (cells, dimensions),
            "slopes": (cells, size, outputs),
            "intercepts": (cells, outputs),
            "trust": (points,),
            "targets": (points, outputs),
        }
        if (
            any(getattr(self, name).shape != shape for name, shape in shapes.items())
            or not 0 <= self.inputs.min() <= self.inputs.max() < inputs
            or not 0 <= self.members.min() <= self.members.max() < points
        ):
            raise ValueError("the arrays of its neighbours do not fit together")
