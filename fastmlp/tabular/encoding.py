"""Measures and flags -> the network's inputs.

A measure gives its robustly scaled value, a flag if it can be missing, and a piecewise-linear code: one
ramp for each bin, which rises from the bin's lower edge to its upper edge and is flat elsewhere.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from ..data.rows import Array, State, row_slices
from .columns import Parts

SAMPLE_ROWS = 50_000  # that settle scales and bins
MOST_BINS, BIN_ROOM = 16, 384  # of equal population: for a measure, and for all together
MOST_LEAVES, LEAF_ROOM = 64, 512
SIGNIFICANCE = 8.0  # the chi-squared that a tree's split needs
RAMP_HEIGHT = 0.6
HUGE, TINY = 1e300, 1e-300


@dataclass
class Table:
    """The rows of all the columns, as read."""

    measures: Array  # (rows, measures) float64
    flags: Any  # (rows, flags) CSR; the first is never set, so that a table of no columns has an input
    levels: Array  # (rows, categories) int32

    @classmethod
    def join(cls, parts: list[Parts], rows: int) -> "Table":
        measures = np.column_stack([np.empty((rows, 0)), *(m for part in parts for m in part.measures)])
        starts = np.cumsum([1, *(part.width for part in parts)])
        shifted = [(part.rows, part.flags + start) for part, start in zip(parts, starts, strict=False)]
        places = np.concatenate([np.empty((2, 0), np.int32), *shifted], axis=1, dtype=np.int32)
        flags = sparse.csr_array((np.ones(places.shape[1], np.uint8), places), (rows, starts[-1]))
        levels = np.column_stack([np.empty((rows, 0), np.int32), *(c for part in parts for c in part.levels)])
        return cls(measures, flags, levels)

    def __len__(self) -> int:
        return len(self.measures)

    def __getitem__(self, rows: Array | slice) -> "Table":
        return Table(self.measures[rows], self.flags[rows], self.levels[rows])


def _center_and_scale(x: Array) -> tuple[float, float]:
    """The median and the interquartile range or, where most values are the same, how far the others lie."""
    least, lower, center, upper, most = np.quantile(x, [0, 0.25, 0.5, 0.75, 1])
    if upper > lower or least == most:
        return center, (upper - lower) or abs(most) or 1
    return center, min((most - least) / 2, np.median(np.abs(x[x != center] - center))) or 1


def _edges(x: Array, targets: Array, bins: int, leaves: int) -> Array:
    """Quantiles, and the values on both sides of each place where a tree finds that the target jumps."""
    distinct, ranks, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(distinct) < 3 or bins < 2:
        return distinct[:0]
    capped = np.minimum(counts, max(len(x) // (2 * bins), 1))  # or one common value would use up the bins
    edges = np.quantile(np.repeat(distinct, capped), np.linspace(0, 1, bins + 1), method="nearest")
    if leaves >= 2:
        least_gain = SIGNIFICANCE * float(targets.var(axis=0).mean()) / len(x)
        tree = DecisionTreeRegressor(
            max_leaf_nodes=leaves, min_samples_leaf=5, min_impurity_decrease=least_gain, random_state=0
        )
        nodes = tree.fit(ranks[:, None], targets).tree_
        below = nodes.threshold[nodes.feature >= 0].astype(int)
        edges = np.r_[edges, distinct[below], distinct[below + 1]]
    edges = np.unique(edges)
    return edges[np.r_[True, np.diff(edges) > TINY]]  # type: ignore[no-any-return]


class Encoding:
    def __init__(self, center: Array, scale: Array, gaps: Array, edges: Array, counts: Array) -> None:
        """For each measure: its median, its spread, whether it can be missing, and its number of `edges`."""
        if not center.shape == scale.shape == gaps.shape == counts.shape or counts.sum() != len(edges):
            raise ValueError("the arrays of its encoding do not fit together")
        self.arrays: State = {
            "center": center,
            "scale": scale,
            "gaps": gaps,
            "edges": edges,
            "counts": counts,
        }
        self.center, self.scale, self.gaps = center, scale, np.flatnonzero(gaps)
        self.edges = {i: part for i, part in enumerate(np.split(edges, counts.cumsum())) if len(part) > 1}
        self.bins = np.maximum(counts - 1, 0)
        self.starts = (
            np.arange(self.bins.sum()) - np.repeat(self.bins.cumsum() - self.bins, self.bins)
        ).astype(np.float32)
        self.at_center = self._ramps(center[None])

    @classmethod
    def fit(cls, table: Table, targets: Array, rng: np.random.Generator) -> "Encoding":
        sample = rng.permutation(len(table))[:SAMPLE_ROWS]
        targets, count = targets[sample], table.measures.shape[1]
        bins = (
            min(MOST_BINS, BIN_ROOM // max(count, 1)) if count <= BIN_ROOM // 4 else 4 * (count <= BIN_ROOM)
        )
        leaves = min(MOST_LEAVES, LEAF_ROOM // max(count, 1))
        center, scale, edges = np.zeros(count), np.ones(count), [np.empty(0)] * count
        for i, measure in enumerate(table.measures.T):
            x = measure[sample]
            if (finite := np.isfinite(x)).any():
                x = x[finite].clip(-HUGE, HUGE)
                center[i], scale[i] = _center_and_scale(x)
                edges[i] = _edges(x, targets[finite], bins, leaves)
        gaps = np.asarray(np.isnan(table.measures).any(axis=0))
        counts = np.array([len(e) for e in edges], np.int64)
        return cls(center, scale, gaps, np.concatenate([np.empty(0), *edges]), counts)

    def width(self, table: Table) -> int:
        return len(self.center) + len(self.gaps) + len(self.starts) + int(table.flags.shape[1])

    def gains(self, width: int, values: float, ramps: float) -> Array:
        """A factor for each input: these on the scaled values and on the ramps, and 1 on the flags."""
        counts = [len(self.center), len(self.gaps), len(self.starts)]
        return np.repeat(np.array([values, 1, ramps, 1], np.float32), [*counts, width - sum(counts)])

    def owners(self, measures: Array, flags: Array) -> Array:
        """From a label for each measure and each flag, one for each input."""
        return np.concatenate([measures, measures[self.gaps], np.repeat(measures, self.bins), flags])

    def _ramps(self, x: Array) -> Array:
        places = np.zeros(x.shape, np.float32)  # 2.5 is half way through the third bin
        for i, edges in self.edges.items():
            places[:, i] = np.interp(x[:, i], edges, np.arange(len(edges)))
        ramps = np.repeat(places, self.bins, axis=1)
        ramps -= self.starts
        np.clip(ramps, 0, 1, out=ramps)
        ramps *= RAMP_HEIGHT
        return ramps

    def apply(self, table: Table) -> Array:
        """(rows, width) float32, zero at the medians, so that the kernels can skip most of it."""
        result = np.empty((len(table), self.width(table)), np.float32)
        cuts = np.cumsum([len(self.center), len(self.gaps), len(self.starts)])
        for rows in row_slices(len(table), 4 * result.shape[1]):
            scaled, gaps, ramps, flags = np.split(result[rows], cuts, axis=1)
            missing = np.isnan(table.measures[rows])
            x = np.where(missing, self.center, table.measures[rows])
            with np.errstate(over="ignore"):
                z = ((x - self.center) / self.scale).clip(-1e6, 1e6)
            scaled[:] = z / np.sqrt(1 + (z / 3) ** 2)  # a smooth clip to (-3, 3)
            gaps[:], flags[:] = missing[:, self.gaps], sparse.csr_array(table.flags[rows]).toarray()
            np.subtract(self._ramps(x), self.at_center, out=ramps)
        return result
