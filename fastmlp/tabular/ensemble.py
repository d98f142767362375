"""A trained ensemble: a mixture of families of networks and of neighbours, over one encoding."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from ..data.rows import Array, State, row_slices
from ..io import files
from ..learner import Learner, MakeBackend, make_engine
from ..model import MLP, as_model, learner_of
from ..spec import options
from .encoding import Encoding, Table
from .neighbours import Neighbours, as_logits
from .steps import HasSteps


def linked(link: str, z: Array) -> Array:
    """Probabilities, rates or values from outputs along the last axis."""
    if link == "softmax":
        z = np.exp(z - z.max(axis=-1, keepdims=True))
        return z / z.sum(axis=-1, keepdims=True)  # type: ignore[no-any-return]
    return np.exp(z) if link == "exp" else z


def pack_networks(networks: list[MLP], prefix: str) -> tuple[list[dict[str, Any]], State]:
    packed = [learner_of(network).pack(optimizer_state=False) for network in networks]
    arrays: State = {}
    for j, (_, state) in enumerate(packed):
        arrays |= files.prefixed(f"{prefix}.{j}", state)
    return [header for header, _ in packed], arrays


def unpack_networks(
    headers: list[dict[str, Any]], arrays: State, prefix: str, backend: MakeBackend
) -> list[MLP]:
    return [
        as_model(Learner.unpack(header, files.under(f"{prefix}.{j}", arrays), backend), MLP)
        for j, header in enumerate(headers)
    ]


@dataclass
class Family:
    """Networks of one recipe, or neighbours. The mean of their outputs, times `sharpness`, is its logits."""

    networks: list[MLP]
    sharpness: float
    share: float = 1.0
    neighbours: Neighbours | None = None


@dataclass
class Ensemble(HasSteps):
    encoding: Encoding
    families: list[Family]  # those of networks first

    @cached_property
    def networks(self) -> list[MLP]:
        return [network for family in self.families for network in family.networks]

    @cached_property
    def neighbours(self) -> list[Neighbours]:
        return [family.neighbours for family in self.families if family.neighbours]

    @cached_property
    def link(self) -> str:
        return self.networks[0].loss.link

    @cached_property
    def outputs(self) -> int:
        return self.networks[0].layers[-1].units

    @cached_property
    def _mixer(self) -> Any:
        """`pooling` leads from the members' outputs to the families' logits."""
        counts = [len(family.networks) or 1 for family in self.families]
        factors = [family.sharpness / count for family, count in zip(self.families, counts, strict=True)]
        pooling, shares = (
            np.repeat(np.diag(factors), counts, axis=1),
            [family.share for family in self.families],
        )
        return self._steps.Mixer(pooling=pooling, shares=np.array(shares), link=self.link)

    @cached_property
    def _learners(self) -> list[tuple[Learner, int]]:
        return [(learner_of(network), len(network.layers)) for network in self.networks]

    def _mix(self, X: Array) -> Array:
        outputs = [learner.outputs(X, depth, "identity") for learner, depth in self._learners]
        found = [neighbours.predict(X) for neighbours in self.neighbours]
        outputs += [as_logits(estimates) if self.link == "softmax" else estimates for estimates, _ in found]
        mixed: Array = self._mixer.mix(outputs)
        return self.neighbours[0].recall(mixed, found[0][1]) if found else mixed

    def predict(self, table: Table, threads: int | None) -> Array:
        """Probabilities, or the targets on the scale on which they were learnt."""
        if self._learners[-1][0].threads != threads:
            for learner, _ in self._learners:
                learner.threads = threads
        if len(table) == 1:
            return self._mix(self.encoding.apply(table))
        result = np.empty((len(table), self.outputs))
        each = max(self.networks[0].inputs // 4, 2 * len(self.networks) * self.outputs)
        for rows in row_slices(len(table), each):
            result[rows] = self._mix(self.encoding.apply(table[rows]))
        return result

    def check(self, table: Table, outputs: int) -> None:
        """Refuse the parts of a file that do not belong together."""
        self.encoding.check(table)
        width = self.encoding.width(table)
        kinds = [(bool(family.networks), bool(family.neighbours)) for family in self.families]
        if (
            {(network.inputs, network.layers[-1].units) for network in self.networks} != {(width, outputs)}
            or kinds != sorted(kinds, reverse=True)
            or not all(sum(kind) == 1 for kind in kinds)
        ):
            raise ValueError("its columns, networks and target do not fit together")
        for neighbours in self.neighbours:
            neighbours.check(width, outputs)

    def pack(self) -> tuple[list[dict[str, Any]], State]:
        arrays, header = files.prefixed("encoding", self.encoding.arrays), []
        for i, family in enumerate(self.families):
            networks, states = pack_networks(family.networks, f"network{i}")
            header.append({"networks": networks, "sharpness": family.sharpness, "share": family.share})
            arrays |= states
            if family.neighbours:
                stored = {field.name: getattr(family.neighbours, field.name) for field in fields(Neighbours)}
                arrays |= files.prefixed(f"neighbours{i}", stored)
        return header, arrays

    @classmethod
    def unpack(cls, header: Sequence[dict[str, Any]], arrays: State, backend: MakeBackend) -> "Ensemble":
        families = [
            Family(
                unpack_networks(family["networks"], arrays, f"network{i}", backend),
                options.real("sharpness", family["sharpness"]),
                options.real("share", family["share"], 0, 1, "[]"),
                Neighbours(**stored) if (stored := files.under(f"neighbours{i}", arrays)) else None,
            )
            for i, family in enumerate(header)
        ]
        ensemble = cls(Encoding.unpack(files.under("encoding", arrays)), families)
        for part in (ensemble, ensemble.encoding, *ensemble.neighbours):
            part.compiled = backend is make_engine
        return ensemble
