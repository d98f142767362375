"""Measures, flags and levels -> the networks' inputs.

In order, the inputs are: each measure robustly scaled; a flag for each measure that can be missing; a
piecewise-linear code of the measures, with a ramp that rises across each bin and is flat elsewhere; the
flags; and the `Means` of the levels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..data.rows import Array, State
from ..io import files
from .columns import Parts
from .means import STRIDE, Means
from .steps import HasSteps

RAMP_HEIGHT = 0.6
REACH = 3.0  # a scaled value is clipped smoothly to this
FURTHEST = 1e6  # and before that sharply to this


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


class Encoding(HasSteps):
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
        shapes = {array.shape for array in (center, scale, gaps, counts)}
        if shapes != {(len(center),)} or edges.shape != (counts.sum(),):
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
        self._width_but_flags = len(center) + len(self.gaps) + len(self.ramped) + self.means.width
        with np.errstate(over="ignore"):
            self.at_center = ((center[self.ramped] - self.starts) / self.spans).clip(0, 1)

    @classmethod
    def unpack(cls, arrays: State) -> "Encoding":
        means = files.under("means", arrays)  # format 1 has none
        own = {name: array for name, array in arrays.items() if "/" not in name}
        return cls(**own, means=Means(**means) if means else None)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """From a pickle of format 1."""
        vars(self).update(vars(self.unpack(state["arrays"])))

    def width(self, table: Table) -> int:
        return self._width_but_flags + int(table.flags.shape[1])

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

    @cached_property
    def _encoder(self) -> Any:
        names = ("center", "scale", "gaps", "ramped", "starts", "spans", "at_center")
        fields = {name: vars(self)[name] for name in names} | vars(self.means)
        return self._steps.Encoder(
            **fields, reach=REACH, furthest=FURTHEST, height=RAMP_HEIGHT, stride=STRIDE
        )

    def check(self, table: Table) -> None:
        """Refuse a table of other columns."""
        crosses = self.means.crosses
        if (
            table.measures.shape[1] != len(self.center)
            or not np.isin(crosses, np.arange(table.levels.shape[1])).all()
        ):
            raise ValueError("its columns and its encoding do not fit together")

    def apply(self, table: Table) -> Array:
        """(rows, width) float32, zero at the medians, so that the kernels can skip most of it."""
        X: Array = self._encoder.encode(table.measures, table.dense().flags, table.levels, self.width(table))
        return X
