"""Networks trained on folds of the rows, and their average."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import files
from ..data import Array, State, row_slices
from ..layers import Dense
from ..model import MLP
from ..optimizers import Adam
from .encoding import Encoding, Table


@dataclass
class Ensemble:
    encoding: Encoding
    members: list[MLP]

    def outputs(self, table: Table, threads: int | None) -> Array:
        parts = []
        for rows in row_slices(len(table), self.members[0].inputs):
            X = self.encoding.apply(table[rows])
            parts.append(
                np.mean([m.outputs(X, len(m.layers), m.loss.link) for m in self.members], axis=0, dtype=float)
            )
        return np.concatenate(parts)

    def pack(self) -> tuple[dict[str, Any], State]:
        arrays, headers = files.prefixed("encoding", vars(self.encoding)), []
        for i, member in enumerate(self.members):
            header, state = member.pack(optimizer_state=False)
            headers.append(header)
            arrays |= files.prefixed(f"member{i}", state)
        return {"members": headers}, arrays

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: State) -> "Ensemble":
        members = [MLP.unpack(h, files.under(f"member{i}", arrays)) for i, h in enumerate(header["members"])]
        return cls(Encoding(**files.under("encoding", arrays)), members)


def train(
    table: Table,
    y: Array,
    weights: Array | None,
    classes: int,
    seed: int,
    threads: int | None,
    progress: bool | None,
) -> Ensemble:
    encoding, members = Encoding.fit(table, 16), []
    X = encoding.apply(table)
    for i in range(5):
        layers = [Dense(128, "relu", dropout=0.15)] * 2 + [Dense(classes or 1)]
        model = MLP(
            X.shape[1],
            layers,
            "cross_entropy" if classes else "squared_error",
            Adam(3e-3, (0.9, 0.95), weight_decay=0.1),
            seed=seed + i,
            threads=threads,
        )
        model.fit(
            X, y, 10, 32 if len(X) < 2000 else 128, sample_weight=weights, schedule="linear", progress=False
        )
        members.append(model)
    return Ensemble(encoding, members)
