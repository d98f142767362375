"""Each column's contribution to a prediction: Shapley values, sampled against a few typical training rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..data.rows import Array, State, row_slices
from ..io import files
from .encoding import Owners, Table

MOST_TYPICAL, LEAST_TYPICAL = 24, 4
PATH_ROOM = 1_024  # typical rows times columns


def typical_rows(X: Array, columns: int) -> Array:
    """The positions of a few rows whose mean is close to that of all the rows (herding)."""
    offsets = X - X.mean(axis=0)
    lengths, total, chosen = np.square(offsets).sum(axis=1), np.zeros(X.shape[1], X.dtype), []
    for _ in range(min(np.clip(PATH_ROOM // columns, LEAST_TYPICAL, MOST_TYPICAL), len(X))):
        chosen.append(int(np.argmin(offsets @ total + lengths / 2)))
        total += offsets[chosen[-1]]
        lengths[chosen[-1]] = np.inf
    return np.array(chosen)


@dataclass
class Reasons:
    importances: Array  # for each column
    average: Array  # prediction for the training rows
    typical: Table
    owners: Owners

    def explain(self, table: Table, predict: Callable[[Table], Array]) -> Array:
        """(rows, columns, outputs), which add up over the columns to the prediction less the average.

        Each typical row is turned into the row a column at a time, in one order and in its reverse, and a
        column is credited with the change that it makes.
        """
        used, count = np.unique(np.concatenate(self.owners)), len(self.typical)
        orders = np.random.default_rng(0).permuted(np.tile(np.arange(len(used)), (count, 1)), axis=1)
        turns = np.concatenate([orders, len(used) - 1 - orders])  # (paths, used): when each column changes
        result = np.zeros((len(table), len(self.importances), len(self.average)))
        width = sum(map(len, self.owners)) + len(self.average)
        for path, turn in enumerate(turns):
            start, changed = self.typical[np.r_[path % count]], turn < np.arange(len(used) + 1)[:, None]
            for rows in row_slices(len(table), len(changed) * width):
                steps = self._between(start, table[rows].dense(), changed, used)
                along = predict(steps).reshape(-1, len(changed), len(self.average))
                result[rows, used] += np.diff(along, axis=1)[:, turn] / len(turns)
        # The typical rows' mean prediction is not quite the average. The columns share what is left.
        weights = self.importances[used] + 1e-12
        result[:, used] += np.outer(
            weights / weights.sum(), predict(self.typical).mean(axis=0) - self.average
        )
        return result

    def _between(self, start: Table, ends: Table, changed: Array, used: Array) -> Table:
        """For each of `ends` and each step, a row with its `changed` columns, and else `start`'s."""
        arrays = []
        for old, new, owners in zip(vars(start).values(), vars(ends).values(), self.owners, strict=True):
            mixed = np.where(changed[:, used.searchsorted(owners)], new[:, None], old)
            arrays.append(mixed.reshape(len(ends) * len(changed), len(owners)))
        return Table(*arrays)

    def pack(self) -> State:
        arrays = {"importances": self.importances, "average": self.average}
        return (
            arrays
            | files.prefixed("typical", vars(self.typical))
            | files.prefixed("owners", self.owners._asdict())
        )

    @classmethod
    def unpack(cls, arrays: State) -> "Reasons":
        typical, owners = Table(**files.under("typical", arrays)), Owners(**files.under("owners", arrays))
        return cls(arrays["importances"], arrays["average"], typical, owners)
