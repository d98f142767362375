"""Measures, flags and levels -> the networks' inputs.

In order, the inputs are: each measure robustly scaled; a flag for each measure that can be missing; a
piecewise-linear code of the measures, with a ramp that rises across each bin and is flat elsewhere; the
flags; and the `Means` of the levels.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..data.rows import Array, State
from ..io import files
from .columns import Parts
from .means import Means

RAMP_HEIGHT = 0.6
REACH = 3.0  # a scaled value is clipped smoothly to this
FURTHEST = 1e6  # and before that sharply to this
BLOCK_VALUES = 2**15  # that are encoded at a time, within the cache


@dataclass
class Table:
    """The rows of all the columns, as read."""

    measures: Array  # (rows, measures) float64
    flags: Any  # (rows, flags) CSR or dense; the first is never set, so that there is always an input
    levels: Array  # (rows, categories) positions, or -1

    @classmethod
    def join(cls, parts: list[Parts], rows: int) -> "Table":
        from scipy.sparse import csr_array  # slow to import, and not needed for a few rows

        measures = np.column_stack([np.empty((rows, 0)), *(m for part in parts for m in part.measures)])
        levels = np.column_stack([np.empty((rows, 0), np.int32), *(c for part in parts for c in part.levels)])
        starts = np.cumsum([1, *(part.width for part in parts)])
        shifted = [(part.rows, part.flags + start) for part, start in zip(parts, starts, strict=False)]
        places = np.concatenate([np.empty((2, 0), np.int32), *shifted], axis=1, dtype=np.int32)
        return cls(
            measures, csr_array((np.ones(places.shape[1], np.uint8), places), (rows, starts[-1])), levels
        )

    def __len__(self) -> int:
        return len(self.measures)

    def __getitem__(self, rows: Array | slice) -> "Table":
        return Table(self.measures[rows], self.flags[rows], self.levels[rows])

    def dense(self) -> "Table":
        return (
            self
            if isinstance(self.flags, np.ndarray)
            else Table(self.measures, self.flags.toarray(), self.levels)
        )


class Owners(NamedTuple):
    """The column that each measure, flag and category of a `Table` comes from."""

    measures: Array
    flags: Array
    levels: Array

    @classmethod
    def of(cls, parts: list[Parts]) -> "Owners":
        counts = np.array([(len(part.measures), part.width, len(part.levels)) for part in parts])
        measures, flags, levels = (np.repeat(np.arange(len(parts)), count) for count in counts.T)
        return cls(measures, np.r_[np.r_[measures, flags, 0][0], flags], levels)


class Encoding:
    def __init__(
        self,
        center: Array,
        scale: Array,
        gaps: Array,
        edges: Array,
        counts: Array,
        means: Means | None = None,
    ) -> None:
        """For each measure: its median, its spread, whether it can be missing, and its number of `edges`."""
        if not center.shape == scale.shape == gaps.shape == counts.shape or counts.sum() != len(edges):
            raise ValueError("the arrays of its encoding do not fit together")
        self.means = means or Means.none()
        self.arrays: State = {
            "center": center,
            "scale": scale,
            "gaps": gaps,
            "edges": edges,
            "counts": counts,
        }
        self.arrays |= files.prefixed("means", vars(self.means))
        self.center, self.scale, self.gaps = center, scale, np.flatnonzero(gaps)
        owners = np.repeat(np.arange(len(counts)), counts)
        lower = np.flatnonzero(owners[:-1] == owners[1:])
        self.ramped, self.starts, self.spans = owners[lower], edges[lower], edges[lower + 1] - edges[lower]
        with np.errstate(over="ignore"):
            self.at_center = self._ramps(center[None])[0]

    @classmethod
    def unpack(cls, arrays: State) -> "Encoding":
        means = files.under("means", arrays)  # format 1 has none
        own = {name: array for name, array in arrays.items() if "/" not in name}
        return cls(**own, means=Means(**means) if means else None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(self.unpack(state["arrays"])))

    def width(self, table: Table) -> int:
        return (
            len(self.center)
            + len(self.gaps)
            + len(self.ramped)
            + int(table.flags.shape[1])
            + self.means.width
        )

    def gains(self, width: int, values: float, ramps: float, means: float = 1.0) -> Array:
        """A factor for each input: these on the scaled values, ramps and means, and 1 on the flags."""
        counts = [len(self.center), len(self.gaps), len(self.ramped)]
        counts += [width - sum(counts) - self.means.width, self.means.width]
        return np.repeat(np.array([values, 1, ramps, 1, means], np.float32), counts)

    def owners(self, owners: Owners) -> Array:
        """(inputs, 2): the columns that each input comes from. They differ only for a pair of categories."""
        single = np.r_[
            owners.measures, owners.measures[self.gaps], owners.measures[self.ramped], owners.flags
        ]
        crossed = np.repeat(owners.levels[self.means.crosses], self.means.values.shape[1], axis=0)
        return np.concatenate([np.c_[single, single], crossed])

    def _ramps(self, x: Array) -> Array:
        ramps = x.take(self.ramped, axis=1)
        ramps -= self.starts
        ramps /= self.spans
        return ramps.clip(0.0, 1.0, out=ramps)

    def _block(self, measures: Array, *others: Array, out: Array) -> None:
        missing = np.isnan(measures)
        x = np.where(missing, self.center, measures)
        z = ((x - self.center) / self.scale).clip(-FURTHEST, FURTHEST)
        ramps = (self._ramps(x) - self.at_center) * RAMP_HEIGHT
        np.concatenate(
            [z * REACH / np.hypot(z, REACH), missing.take(self.gaps, axis=1), ramps, *others], 1, out=out
        )

    def apply(self, table: Table, means: Array | None = None) -> Array:
        """(rows, width) float32, zero at the medians, so that the kernels can skip most of it.

        Training rows bring `means` of their own.
        """
        result = np.empty((len(table), self.width(table)), np.float32)
        others = [table.dense().flags]
        if len(self.means.crosses):
            others.append(self.means.apply(table.levels) if means is None else means)
        size = BLOCK_VALUES // result.shape[1] + 1
        with np.errstate(over="ignore"):
            for start in range(0, len(result), size):
                rows = slice(start, start + size)
                self._block(table.measures[rows], *[other[rows] for other in others], out=result[rows])
        return result
