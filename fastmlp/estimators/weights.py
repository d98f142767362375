"""`coefs_` and `intercepts_`: lists that can be read, edited and replaced, over the engine's own storage."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from ..data import checks
from ..data.rows import Array, State
from ..engine import Engine
from ..exchange.network import folded
from ..model import MLP
from ..spec.network import part_of

COEFS, INTERCEPTS = range(2)
Build = Callable[[Sequence[int], Any, int], MLP]  # from widths, a type and a seed


def _folded(model: MLP) -> list[tuple[Array, ...]]:
    """Read-only weights and biases that predict as the network with its BatchNorm does."""
    state = model.state_dict()
    pairs = [folded(part_of(state, i)) for i in range(len(model.layers))]
    for array in itertools.chain(*pairs):
        array.flags.writeable = False
    return list(zip(*pairs, strict=True))


def _as_lists(state: State, depth: int) -> list[list[Array]]:
    return [[state[f"{i}.{name}"] for i in range(depth)] for name in ("weight", "bias")]


def rebuilt(old: MLP | None, build: Build, widths: Sequence[int], dtype: Any) -> MLP:
    """A new network that, if it has the shapes of `old`, takes over its state and its optimizer's."""
    model = build(widths, dtype, 0 if old is None else old.seed)
    if old is not None:
        model.optimizer = old.optimizer
        if old.backend.spec.shapes == model.backend.spec.shapes:
            for slot in range(1 + old.optimizer.moments):
                model.backend.write(old.backend.read(slot), slot)
            model.backend.steps_taken = old.backend.steps_taken
    return model


class Weights:
    """A network, and the two lists if anyone has asked for them.

    The lists start as views of the engine's storage, so edits in place cost nothing. Once they hold any
    other array, they are copied into a network of its own before each use: arrays that were handed out
    earlier keep their values, and later edits to the caller's arrays are seen.
    """

    def __init__(self, model: MLP | None) -> None:
        self.model = model
        self.lists: list[list[Array]] | None = None if model else [[], []]
        self.views: list[Array] = []

    def shown(self) -> Sequence[Sequence[Array]]:
        if self.lists is None:
            model = cast(MLP, self.model)
            if model.backend.spec.batch_norm:
                return _folded(model)
            with model.changing():
                lists = _as_lists(cast(Engine, model.backend).live_state(), len(model.layers))
            self.views, self.lists = [*lists[COEFS], *lists[INTERCEPTS]], lists
        return self.lists

    def assigned(self, kind: int, arrays: Sequence[Array]) -> "Weights":
        """These weights with one list replaced. Shapes are checked on use, when both have been set."""
        other = Weights(self.model)
        other.lists, other.views = cast(list[list[Array]], list(self.shown())), self.views
        other.lists[kind] = arrays if isinstance(arrays, list) else list(arrays)
        return other

    def _replaced(self) -> bool:
        if self.lists is None:
            return False
        arrays = self.lists[COEFS] + self.lists[INTERCEPTS]
        return not (0 < len(arrays) == len(self.views) and all(map(operator.is_, arrays, self.views)))

    def current(self, build: Build) -> MLP:
        """The network, with the values that the lists hold now."""
        if self.lists is None or not self._replaced():
            return self.model  # type: ignore[return-value]
        coefs, intercepts = ([checks.numbers("each weight", a) for a in arrays] for arrays in self.lists)
        if not 0 < len(coefs) == len(intercepts) or any(coef.ndim != 2 for coef in coefs):
            raise ValueError("coefs_ must hold a matrix, and intercepts_ a vector, for each layer")
        widths = (len(coefs[0]), *(coef.shape[1] for coef in coefs))
        dtype = "float32" if all(coef.dtype == np.float32 for coef in coefs) else "float64"
        model = self.model
        if model is None or self.views or (model.backend.spec.widths, model.dtype) != (widths, dtype):
            model = rebuilt(model, build, widths, dtype)
        state = {f"{i}.weight": coef for i, coef in enumerate(coefs)}
        try:
            model.load_state_dict(state | {f"{i}.bias": bias for i, bias in enumerate(intercepts)})
        except ValueError as error:
            raise ValueError(f"coefs_ and intercepts_ do not make a network: {error}") from None
        self.model, self.views = model, []
        return model

    def trained(self, model: MLP) -> "Weights":
        """The weights after `model` was trained. Assigned arrays are left as they were, and let go."""
        return self if model is self.model and (self.views or self.lists is None) else Weights(model)

    def __getstate__(self) -> dict[str, Any]:
        return {"model": self.model, "lists": self.lists if self._replaced() else None, "views": []}
