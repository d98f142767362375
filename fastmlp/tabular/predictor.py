"""All that a fitted table model does with rows that have been read. It needs no scikit-learn."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from ..data.rows import Array, State, row_slices
from ..io import files
from ..learner import MakeBackend
from ..spec import options
from .encoding import Table
from .ensemble import Ensemble, pack_networks, unpack_networks
from .intervals import Intervals
from .reasons import Reasons
from .targets import Scaling

Part = TypeVar("Part")


def _present(part: Part | None, what: str) -> Part:
    if part is None:
        raise ValueError(f"this model was fitted by fastmlp 0.1, and has no {what}: fit it again")
    return part


@dataclass
class Predictor:
    ensemble: Ensemble
    scaling: Scaling | None  # None for a classifier
    reasons: Reasons | None = None
    intervals: Intervals | None = None

    def predict(self, table: Table, threads: int | None = None) -> Array:
        """(rows, classes) probabilities, or (rows, targets) values."""
        outputs = self.ensemble.predict(table, threads)
        return outputs if self.scaling is None else self.scaling.undo(outputs)

    def interval(self, table: Table, level: float, threads: int | None = None) -> Array:
        """(rows, targets, 2): the lower and upper ends."""
        level, intervals = options.real("level", level, 0, 1, "()"), _present(self.intervals, "intervals")
        assert self.scaling is not None
        predicted, encode = self.ensemble.predict(table, threads), self.ensemble.encoding.apply
        for network in intervals.networks:
            network.threads = threads
        pieces = row_slices(len(table), len(intervals.gains))
        ends = np.concatenate(
            [intervals.around(encode(table[rows]), predicted[rows], level) for rows in pieces]
        )
        if self.ensemble.link == "exp":  # a count is not negative
            ends = ends.clip(0)
        return self.scaling.undo(ends.swapaxes(1, 2), lifted=False).swapaxes(1, 2)

    def explain(self, table: Table, threads: int | None = None) -> tuple[Array, Array]:
        """(rows, columns, outputs) contributions, and the average prediction from which they lead."""
        reasons = _present(self.reasons, "reasons")
        return reasons.explain(table, lambda rows: self.predict(rows, threads)), reasons.average

    def check(self, blank: Table, columns: int, classes: int) -> None:
        """Refuse the parts of a file that do not belong together. `blank` is any row, as read."""
        outputs = classes if self.scaling is None else len(self.scaling.shift)
        self.ensemble.check(blank, outputs)
        if (reasons := self.reasons) is not None:
            widths = [
                [array.shape[1] for array in vars(table).values()] for table in (blank, reasons.typical)
            ]
            if not (
                widths[0] == widths[1] == list(map(len, reasons.owners))
                and (reasons.importances.shape, reasons.average.shape) == ((columns,), (outputs,))
            ):
                raise ValueError("its columns and its reasons do not fit together")

    def pack(self) -> tuple[dict[str, Any], State]:
        families, arrays = self.ensemble.pack()
        header: dict[str, Any] = {"ensemble": families}
        if self.scaling is not None:
            header["scaling"] = self.scaling.to_json()
        if self.reasons is not None:
            arrays |= files.prefixed("reasons", self.reasons.pack())
        if self.intervals is not None:
            stored = dict(vars(self.intervals))
            header["intervals"], states = pack_networks(stored.pop("networks"), "size")
            arrays |= states | files.prefixed("intervals", stored)
        return header, arrays

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: State, backend: MakeBackend) -> "Predictor":
        scaling = Scaling.from_json(header["scaling"]) if "scaling" in header else None
        predictor = cls(Ensemble.unpack(header["ensemble"], arrays, backend), scaling)
        if reasons := files.under("reasons", arrays):
            predictor.reasons = Reasons.unpack(reasons)
        if "intervals" in header:
            networks = unpack_networks(header["intervals"], arrays, "size", backend)
            predictor.intervals = Intervals(networks, **files.under("intervals", arrays))
        return predictor
