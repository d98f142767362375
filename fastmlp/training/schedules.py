"""Learning rates over a run, as factors on the optimizer's rate."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.rows import Array
from ..spec import options

SHAPES: dict[str, Callable[[Array], Array]] = {
    "constant": np.ones_like,
    "cosine": lambda progress: 0.5 + 0.5 * np.cos(np.pi * progress),
    "linear": lambda progress: 1 - progress,
}


@dataclass(frozen=True)
class Schedule:
    """A rise over the first `warmup` share of the steps, then `shape` of the progress through the rest."""

    shape: str | Callable[[float], float] = "constant"
    warmup: float = 0.0

    def __post_init__(self) -> None:
        if not callable(self.shape):
            options.one_of("schedule", self.shape, tuple(SHAPES))
        options.real("warmup", self.warmup, 0, 1)

    def factors(self, first: int, count: int, total: int) -> Array | None:
        """For `count` steps from step `first` of `total`. None stands for all ones."""
        if self.shape == "constant" and not self.warmup:
            return None
        steps, rising = np.arange(first, first + count, dtype=float), int(self.warmup * total)
        progress = np.maximum(steps - rising, 0) / (total - rising)
        if isinstance(self.shape, str):
            factors = SHAPES[self.shape](progress)
        else:
            factors = np.array([float(self.shape(p)) for p in progress.tolist()])
            for wrong in np.flatnonzero(~(np.isfinite(factors) & (factors >= 0)))[:1]:
                options.real(f"schedule({progress[wrong]:g})", factors[wrong])
        return factors * np.minimum((steps + 1) / (rising + 1), 1)


CONSTANT = Schedule()
