"""The members that each effort tries. docs/tables.md has the measurements behind them."""

import math
from dataclasses import dataclass, replace

import numpy as np

USUAL_WIDTH = 400  # with more inputs, a network gets fewer epochs


@dataclass(frozen=True)
class Recipe:
    units: tuple[int, ...]
    epochs: int
    least_steps: int  # a small table gets more epochs
    most_rows: int  # and a large one fewer: the rows that a network sees in all, but at least one epoch
    activation: str = "relu"
    dropout: float = 0.1
    decay: float = 0.5
    lr: float = 1e-2
    smoothing: float = 0.0
    keep_best: bool = True  # the epoch with the least loss on the held rows, rather than the last
    values: float = 2.0  # a gain on the measures' scaled values
    ramps: float = 0.3  # and on their piecewise-linear codes
    frequency: float = 0.0  # the scale at which periodic embeddings of the measures start, if there are any
    focus: float = 1.0  # the power to which a scout's gains are raised
    rows: tuple[float, float] = (0, math.inf)  # the sizes of table on which it is tried

    def batch_size(self, rows: int) -> int:
        return int(np.clip(2 ** round(math.log2(rows / 12)), 16, 128 if rows < 8_000 else 256))

    def passes(self, rows: int, width: int) -> int:
        wanted = min(max(self.epochs, self.least_steps // math.ceil(rows / self.batch_size(rows))), 300)
        return max(round(min(wanted, self.most_rows / rows) / max(width / USUAL_WIDTH, 1) ** 0.5), 1)

    def weights(self, width: int) -> int:
        return int(np.dot((width, *self.units[:-1]), self.units))

    def work(self, rows: int, width: int) -> float:
        """In weights times rows, which is near enough in proportion to the time."""
        return float(self.passes(rows, width) * rows * self.weights(width))


@dataclass(frozen=True)
class Locality:
    """A member of neighbours."""

    size: int  # the points on which a cell's regression rests
    ramps: float  # the weight of the piecewise-linear codes in a distance

    def work(self, rows: int) -> float:
        return float(rows * min(rows, self.size) ** 2 * 3)


@dataclass(frozen=True)
class Effort:
    recipes: tuple[Recipe, ...]
    localities: tuple[Locality, ...]
    trial_rows: int  # every recipe is trained on enough folds to hold out so many rows
    families: int  # that are served, at most
    networks: int  # that are served, at most
    weights: int  # that are served, at most, for a table of the usual width


SCOUT = Recipe((128,), 6, 120, 100_000, values=1, ramps=1)
BRIEF = Recipe((128, 128), 30, 400, 200_000, dropout=0.2)
WAVY = replace(BRIEF, ramps=0, frequency=1)
SMOOTH = Recipe((96,) * 3, 40, 800, 300_000, "silu", 0, 0.1, 2e-2, 0.1, False, 3, rows=(0, 5_000))
WIDE = Recipe((320, 160), 50, 500, 1_500_000, "relu", 0.15, 0.3, 5e-3, 0.1, False, rows=(2_500, math.inf))
THINNED = Recipe(
    (192,) * 3, 40, 400, 600_000, "relu", 0.3, 0.3, 1e-2, 0.1, False, focus=0, rows=(5_000, math.inf)
)

EFFORTS = {
    "fast": Effort((BRIEF, replace(SMOOTH, least_steps=600, rows=(0, math.inf))), (), 1_000, 2, 4, 300_000),
    "default": Effort((BRIEF, WAVY, SMOOTH, WIDE, THINNED), (Locality(1_024, 0),), 2_000, 4, 10, 700_000),
    "best": Effort(
        (BRIEF, SMOOTH, WIDE, THINNED), (Locality(2_048, 0), Locality(2_048, 0.5)), 6_000, 8, 40, 5_000_000
    ),
}
