"""The members that each effort tries. docs/tables.md has the measurements behind them."""

import math
from dataclasses import dataclass, replace

import numpy as np

USUAL_WIDTH = 400  # with more inputs, a network gets fewer epochs


@dataclass(frozen=True)
class Waves:
    """Periodic embeddings of the measures that matter most."""

    scale: float  # at which the frequencies start
    columns: int = 24
    units: int = 6
    count: int = 16  # of frequencies, for each column


@dataclass(frozen=True)
class Recipe:
    units: tuple[int, ...]
    epochs: int
    least_steps: int  # a small table gets more epochs
    most_rows: int  # and a large one fewer: the rows that a network sees in all, but at least one epoch
    activation: str = "relu"
    batch_norm: bool = False
    layer_norm: bool = False
    dropout: float = 0.1
    decay: float = 0.5
    lr: float = 1e-2
    smoothing: float = 0.0
    keep_best: bool = True  # the epoch with the least loss on the held rows, rather than the last
    values: float = 2.0  # a gain on the measures' scaled values
    ramps: float = 0.3  # and on their piecewise-linear codes
    waves: Waves = Waves(0, columns=0)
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
    most_bytes: int  # of the saved member; a larger table goes without
    learnt: bool = False  # distances are those after a network's first weights, not between weighted columns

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

# For noisy tables. Most stop at their best epoch.
BRIEF = Recipe((128, 128), 30, 400, 200_000, dropout=0.2, means_alone=True)
WAVY = replace(BRIEF, waves=Waves(1))
_DECAYED = Recipe((128, 128), 25, 300, 200_000, dropout=0.2, decay=5, lr=2e-3, smoothing=0.1, ramps=0.5)
STEADY = replace(_DECAYED, rows=(2_500, math.inf))

# For tables with fine structure. These fit their rows closely, and a temperature undoes their smoothing.
_CLOSE = Recipe((256, 128), 50, 1_500, 1_500_000, decay=0.2, lr=6e-3, smoothing=0.1, keep_best=False)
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
    _CLOSE, units=(320, 160), least_steps=400, dropout=0.15, decay=0.3, lr=5e-3, rows=(2_500, math.inf)
)
_NORMED = replace(_CLOSE, batch_norm=True, dropout=0.25, ramps=0.15, rows=(300, math.inf))
NORMED = replace(_NORMED, epochs=30, least_steps=400, most_rows=600_000, rows=(5_000, math.inf))
_SHARP = replace(_NORMED, activation="gelu", dropout=0.35, waves=Waves(12, columns=3, units=16, count=32))

_DEFAULT = (WAVY, STEADY, SMOOTH, DEEP, WIDE, NORMED)
_BEST = (
    replace(WAVY, most_rows=500_000),
    replace(_DECAYED, most_rows=500_000, waves=Waves(0.3)),
    replace(_DECAYED, epochs=15, least_steps=150, lr=5e-3, keep_best=False, ramps=1, waves=Waves(0.3)),
    replace(BRIEF, most_rows=500_000, dropout=0.5, values=3, ramps=0.1),
    replace(SMOOTH, least_steps=1_500),
    replace(
        _CLOSE,
        units=(192, 192),
        least_steps=2_500,
        activation="silu",
        layer_norm=True,
        dropout=0,
        lr=2e-2,
        values=4,
        waves=Waves(0.3),
        focus=0,
        rows=(0, 8_000),
    ),
    replace(
        WIDE,
        units=(256, 256),
        epochs=140,
        most_rows=3_500_000,
        dropout=0.1,
        decay=0.2,
        lr=3e-3,
        values=3,
        ramps=0,
        waves=Waves(0.1, units=12),
    ),
    _NORMED,
    _SHARP,
    replace(_SHARP, epochs=30, waves=Waves(3, columns=5, units=12, count=32), rows=(2_500, math.inf)),
    replace(_NORMED, units=(384, 256, 128), activation="gelu", rows=(2_500, math.inf)),
    replace(_NORMED, units=(192,) * 3, epochs=80, activation="gelu", dropout=0.1, smoothing=0, ramps=0.3),
)

EFFORTS = {
    "fast": Effort(
        (BRIEF, replace(SMOOTH, least_steps=600, rows=(0, math.inf))),
        (),
        trial_rows=1_000,
        families=2,
        networks=4,
        weights=300_000,
    ),
    "default": Effort(
        _DEFAULT, (Locality(1_024, 14_000_000),), trial_rows=2_000, families=4, networks=10, weights=700_000
    ),
    "best": Effort(
        _BEST,
        (Locality(2_048, 40_000_000), Locality(1_024, 40_000_000, learnt=True)),
        trial_rows=4_000,
        families=6,
        networks=32,
        weights=6_000_000,
    ),
}
