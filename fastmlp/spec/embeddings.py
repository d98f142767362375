"""Learned embeddings of single columns, and their first weights. docs/layers.md has the formulas."""

import itertools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import options
from .layers import MAX_UNITS


def _settle_shared(embedding: "Embedding") -> None:
    options.settle(
        embedding,
        column=options.whole("column", embedding.column, 0),
        units=options.whole("units", embedding.units, 1, MAX_UNITS),
        scale=options.real("scale", embedding.scale, 0, 1e30),
    )


@dataclass(frozen=True)
class Categorical:
    """A row of a table for each of the codes 0 to `levels` - 1, and zeros for any other value.

    It takes the column's place. The table starts normal, with the standard deviation `scale`.
    """

    column: int
    levels: int
    units: int
    _: KW_ONLY
    scale: float = 1.0

    def __post_init__(self) -> None:
        _settle_shared(self)
        options.settle(self, levels=options.whole("levels", self.levels, 1, MAX_UNITS))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (self.levels, self.units)}

    def initial_state(self, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        return {"weight": rng.standard_normal((self.levels, self.units), np.float32) * self.scale}


@dataclass(frozen=True)
class PiecewiseLinear:
    """The share of each bin between `edges` that lies below the value, times a row of weights for the bin.

    It joins the column. Above the last edge the outputs start with the standard deviation `scale`.
    """

    column: int
    edges: Sequence[float]
    units: int
    _: KW_ONLY
    scale: float = 1.0

    def __post_init__(self) -> None:
        _settle_shared(self)
        if np.ndim(self.edges) != 1:
            raise TypeError(f"edges must be a list of numbers, not {self.edges!r}")
        edges = tuple(options.real("an edge", edge, -1e30, 1e30) for edge in self.edges)
        if len(edges) < 2 or any(left >= right for left, right in itertools.pairwise(edges)):
            raise ValueError(f"column {self.column} needs two or more edges, each above the one before")
        options.settle(self, edges=edges)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"weight": (len(self.edges) - 1, self.units)}

    def initial_state(self, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        bins = len(self.edges) - 1
        return {"weight": rng.standard_normal((bins, self.units), np.float32) * (self.scale / bins**0.5)}


@dataclass(frozen=True)
class Periodic:
    """Sine waves of the value, with learned frequencies and phases, mixed into `units` outputs.

    It joins the column. The frequencies start normal, with the standard deviation `scale`.
    """

    column: int
    units: int
    _: KW_ONLY
    frequencies: int = 16
    scale: float = 0.1

    def __post_init__(self) -> None:
        _settle_shared(self)
        options.settle(self, frequencies=options.whole("frequencies", self.frequencies, 1, MAX_UNITS))

    def shapes(self) -> dict[str, tuple[int, ...]]:
        waves = self.frequencies
        return {"weight": (self.units, waves), "frequency": (waves,), "phase": (waves,)}

    def initial_state(self, rng: np.random.Generator) -> dict[str, NDArray[Any]]:
        waves = self.frequencies
        return {
            "weight": (rng.random((self.units, waves), np.float32) - 0.5) * (2 / waves**0.5),
            "frequency": rng.standard_normal(waves, np.float32) * self.scale,
            "phase": rng.random(waves, np.float32) - 0.5,
        }


Embedding: TypeAlias = Categorical | PiecewiseLinear | Periodic


def check_embeddings(embeddings: Any, inputs: int, dtype: str) -> tuple[Embedding, ...]:
    if not isinstance(embeddings, list | tuple) or not all(isinstance(one, Embedding) for one in embeddings):
        raise TypeError(
            f"embeddings must be a list of Categorical, PiecewiseLinear and Periodic, not {embeddings!r}"
        )
    seen = set()
    for embedding in embeddings:
        column = options.whole("an embedding's column", embedding.column, 0, inputs - 1)
        if column in seen:
            raise ValueError(f"column {column} has two embeddings")
        seen.add(column)
        if isinstance(embedding, PiecewiseLinear):
            narrowest = np.diff(np.array(embedding.edges, dtype)).min()
            if narrowest < np.finfo(dtype).tiny:
                raise ValueError(f"two edges of column {column} are the same in {dtype}")
    return tuple(embeddings)
