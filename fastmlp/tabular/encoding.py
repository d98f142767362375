"""Measures and flags -> the network's inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.preprocessing import RobustScaler

from ..data import Array, row_slices
from .columns import Parts

SAMPLE_ROWS = 100_000
HUGE = 1e300


@dataclass
class Table:
    """The rows of all the columns, as read."""

    measures: Array
    flags: Any

    @classmethod
    def join(cls, parts: list[Parts], rows: int) -> "Table":
        measures = np.column_stack([np.empty((rows, 0)), *(m for part in parts for m in part.measures)])
        flags = [sparse.csr_array(part.flags) for part in parts if part.flags is not None]
        return cls(
            measures, sparse.hstack([sparse.csr_array((rows, 1), dtype=np.uint8), *flags], format="csr")
        )

    def __len__(self) -> int:
        return len(self.measures)

    def __getitem__(self, rows: Array | slice) -> "Table":
        return Table(self.measures[rows], self.flags[rows])


@dataclass
class Encoding:
    center: Array
    scale: Array
    gaps: Array
    source: Array
    low: Array
    high: Array

    @classmethod
    def fit(cls, table: Table, bins: int) -> "Encoding":
        center, scale, source, low, high = [], [], [], [], []
        for i, measure in enumerate(table.measures.T):
            x = measure[np.isfinite(measure)].clip(-HUGE, HUGE)
            x = x if len(x) else np.zeros(1)
            scaler = RobustScaler().fit(x[:, None])
            center.append(scaler.center_[0])
            scale.append(scaler.scale_[0])
            edges = np.unique(np.quantile(x, np.linspace(0, 1, bins + 1)))
            source += [i] * (len(edges) - 1)
            low += list(edges[:-1])
            high += list(edges[1:])
        gaps = np.flatnonzero(np.isnan(table.measures).any(axis=0))
        return cls(
            np.array(center), np.array(scale), gaps, np.array(source, np.int64), np.array(low), np.array(high)
        )

    def apply(self, table: Table) -> Array:
        width = len(self.center) + len(self.gaps) + len(self.source) + table.flags.shape[1]
        result = np.empty((len(table), width), np.float32)
        for rows in row_slices(len(table), width):
            raw = table.measures[rows]
            x = np.where(np.isnan(raw), self.center, raw)
            z = ((x - self.center) / self.scale).clip(-1e6, 1e6)
            steps = ((x[:, self.source] - self.low) / (self.high - self.low)).clip(0, 1) - (
                self.low < self.center[self.source]
            )
            result[rows] = np.hstack(
                [
                    z / np.sqrt(1 + z * z / 9),
                    np.isnan(raw[:, self.gaps]),
                    steps * 0.5,
                    table.flags[rows].toarray(),
                ]
            )
        return result
