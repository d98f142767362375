"""The steps of a table model around its networks, in NumPy. `engine.tables` has the same on the kernels."""

from types import SimpleNamespace

import numpy as np

from ..data.rows import Array
from .functions import LINKS


class Encoder(SimpleNamespace):
    def encode(self, measures: Array, flags: Array, levels: Array, width: int) -> Array:
        missing = np.isnan(measures)
        x = np.where(missing, self.center, measures)
        with np.errstate(over="ignore"):
            z = ((x - self.center) / self.scale).clip(-self.furthest, self.furthest)
            rises = ((x[:, self.ramped] - self.starts) / self.spans).clip(0, 1)
        first, second = (levels[:, side] + 1 for side in self.crosses.T)
        keys = (np.arange(len(self.crosses)) * self.stride + first) * self.stride + second
        places = self.keys.searchsorted(keys)
        places[np.r_[self.keys, -1][places] != keys] = len(self.keys)
        parts = [
            z / np.sqrt(1 + (z / self.reach) ** 2),
            missing[:, self.gaps],
            (rises - self.at_center) * self.height,
        ]
        return np.hstack([*parts, flags, self.values[places].reshape(len(x), -1)], dtype=np.float32)


class Searcher(SimpleNamespace):
    def estimate(self, X: Array) -> tuple[Array, Array]:
        estimates, repeats = [], []
        for point in X[:, self.inputs] @ self.projection:
            cell = np.square(self.centers - point).sum(axis=1).argmin()
            squares = np.square(self.points[self.members[cell]] - point).sum(axis=1)
            estimates.append(self.intercepts[cell] + np.sqrt(squares + self.softness) @ self.slopes[cell])
            repeats.append(self.members[cell, squares.argmin()] if squares.min() < self.same else -1)
        return np.array(estimates), np.array(repeats)


class Mixer(SimpleNamespace):
    def mix(self, outputs: list[Array]) -> Array:
        logits = np.tensordot(self.pooling, outputs, 1)
        return np.tensordot(self.shares, [LINKS[self.link](z) for z in logits], 1)
