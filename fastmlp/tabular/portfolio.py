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
    means_alone: bool = False  # a category that has means goes without its flags, which are soon overfitted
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
BRIEF = Recipe((128, 128), 30, 400, 200_000, dropout=0.2, means_alone=True)
WAVY = replace(BRIEF, frequency=1)
# These three fit their rows closely. A temperature undoes their label smoothing.
_CLOSE = replace(BRIEF, smoothing=0.1, keep_best=False, decay=0.3, means_alone=False)
SMOOTH = replace(
    _CLOSE,
    units=(96,) * 3,
    epochs=40,
    least_steps=1_000,
    most_rows=300_000,
    activation="silu",
    dropout=0,
    decay=0.1,
    lr=2e-2,
    values=3,
    rows=(0, 8_000),
)
DEEP = replace(SMOOTH, units=(160,) * 3, most_rows=700_000, decay=0.3, values=2, rows=(8_000, math.inf))
WIDE = replace(
    _CLOSE, units=(320, 160), epochs=50, most_rows=1_500_000, dropout=0.15, lr=5e-3, rows=(2_500, math.inf)
)
THINNED = replace(
    _CLOSE, units=(192,) * 3, epochs=40, most_rows=600_000, dropout=0.3, focus=0, rows=(5_000, math.inf)
)

_DEFAULT = (WAVY, SMOOTH, DEEP, WIDE, THINNED)
_ANY = (0, math.inf)
_BEST = (
    WAVY,
    replace(BRIEF, units=(256,), dropout=0.1, ramps=1, means_alone=False),
    replace(BRIEF, lr=3e-3, decay=3, most_rows=400_000),
    replace(WAVY, units=(256, 128), dropout=0.3, ramps=0, frequency=0.3, most_rows=400_000),
    replace(SMOOTH, least_steps=1_500, decay=0.3),
    replace(SMOOTH, units=(128,) * 3, least_steps=3_000, decay=0.05),
    replace(DEEP, units=(192,) * 3, epochs=60, most_rows=1_500_000),
    replace(WIDE, units=(384, 256, 128), epochs=80, least_steps=1_000, most_rows=3_000_000, rows=_ANY),
    replace(THINNED, rows=_ANY),
    replace(THINNED, units=(256, 256), dropout=0.45, epochs=60, rows=(2_500, math.inf)),
)

EFFORTS = {
    "fast": Effort(
        (BRIEF, replace(SMOOTH, least_steps=600, rows=_ANY)),
        (),
        trial_rows=1_000,
        families=2,
        networks=4,
        weights=300_000,
    ),
    "default": Effort(
        _DEFAULT, (Locality(1_024, 0),), trial_rows=2_000, families=4, networks=10, weights=700_000
    ),
    "best": Effort(
        _BEST,
        (Locality(3_072, 0), Locality(1_024, 0.5)),
        trial_rows=4_000,
        families=8,
        networks=24,
        weights=4_000_000,
    ),
}
