"""A run in a file: the model of its last epoch, its history, its best weights and which data it saw."""

from dataclasses import dataclass, replace
from typing import Any

from ..data import checks
from ..data.names import Names
from ..data.rows import State
from ..io import files
from ..learner import Learner
from .history import History


@dataclass
class Checkpoint:
    header: dict[str, Any]  # with `arrays`, the packed model
    arrays: State
    history: History
    best: State
    rows: int
    fingerprints: dict[str, int]

    @property
    def names(self) -> Names:
        return Names(self.header["feature_names"], self.header.get("target_names"))

    def is_of(self, rows: int, fingerprints: dict[str, int]) -> bool:
        """Whether the run saw this data, as far as both sides have fingerprints."""
        shared = fingerprints.keys() & self.fingerprints.keys()
        return rows == self.rows and all(fingerprints[name] == self.fingerprints[name] for name in shared)

    def write(self, path: files.FilePath) -> None:
        fingerprints = {name: f"{value:016x}" for name, value in self.fingerprints.items()}
        header = self.header | {"history": self.history, "rows": self.rows, "fingerprints": fingerprints}
        files.write(path, "mlp", header, self.arrays | files.prefixed("best", self.best))

    @classmethod
    def read(cls, path: files.FilePath, learner: Learner) -> "Checkpoint":
        """The checkpoint, if it is one of this model."""
        with files.reading(path, "mlp") as (header, arrays):
            if "history" not in header:
                raise ValueError("it holds a model, but no run to resume")
            saved, spec = Learner.unpack(header, arrays, learner.make_backend).spec, learner.spec
            history = History({name: list(map(float, values)) for name, values in header["history"].items()})
            best = files.under("best", arrays)
            best = checks.state(best, saved.shapes, saved.dtype) if best else {}
            fingerprints = {name: int(text, 16) for name, text in header.get("fingerprints", {}).items()}
            checkpoint = cls(header, arrays, history, best, header["rows"], fingerprints)
        # The optimizer's settings may differ, so that a run that diverged can go on at a lower rate.
        alike = saved.optimizer.moments == spec.optimizer.moments
        if not alike or replace(saved, optimizer=spec.optimizer) != spec:
            raise ValueError(f"{path} is a checkpoint of another model")
        return checkpoint
