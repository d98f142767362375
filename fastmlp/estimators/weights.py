"""`coefs_` and `intercepts_`: lists that can be read, edited and replaced, over the engine's own storage."""

import contextlib
import itertools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from ..data import checks
from ..data.rows import Array, State
from ..exchange.network import folded
from ..learner import Learner
from ..spec.network import part_of

COEFS, INTERCEPTS = range(2)
MOST_PATIENCE = 200  # predictions, which cost about what changing the layout twice does
Build = Callable[[Sequence[int], Any, int], Learner]  # from widths, a type and a seed


def _folded(learner: Learner) -> list[tuple[Array, ...]]:
    """Read-only weights and biases that predict as the network with its BatchNorm does."""
    state = learner.read()
    pairs = [folded(part_of(state, i)) for i in range(len(learner.spec.layers))]
    for array in itertools.chain(*pairs):
        array.flags.writeable = False
    return list(zip(*pairs, strict=True))


def _as_lists(state: State, depth: int) -> list[list[Array]]:
    return [[state[f"{i}.{name}"] for i in range(depth)] for name in ("weight", "bias")]


def rebuilt(old: Learner | None, build: Build, widths: Sequence[int], dtype: Any) -> Learner:
    """A new network that, if it has the shapes of `old`, takes over its state and its optimizer's."""
    learner = build(widths, dtype, 0 if old is None else old.spec.seed)
    if old is not None:
        learner.redefine(optimizer=old.spec.optimizer)
        if old.spec.shapes == learner.spec.shapes:
            learner.adopt(*old.pack())
    return learner


class Weights:
    """A network, and the two lists if anyone has asked for them.

    The lists start as views of the engine's storage, so edits in place cost nothing. Once they hold any
    other array, they are copied into a network of its own before each use: arrays that were handed out
    earlier keep their values, and later edits to the caller's arrays are seen.

    Views need a layout that predicts more slowly, so they are given up when the caller has let go of them.
    That waits longer each time, for the sake of a caller who keeps coming back.
    """

    def __init__(self, learner: Learner | None) -> None:
        self.learner = learner
        self.lists: list[list[Array]] | None = None if learner else [[], []]
        self.views: list[Array] = []
        self.own_references = 0  # to the lists and the views
        self.lent, self.uses, self.patience = False, 0, 0  # `uses` counts from when they were last shown

    def shown(self) -> Sequence[Sequence[Array]]:
        learner, self.uses = self.learner, 0
        with learner.lock if learner else contextlib.nullcontext():
            if self.lists is None:
                assert learner is not None
                if learner.spec.batch_norm:
                    return _folded(learner)
                self.lists = _as_lists(learner.live_state(), len(learner.spec.layers))
                self.views = [*self.lists[COEFS], *self.lists[INTERCEPTS]]
                self.own_references, self.lent = self._references(), True
            return self.lists

    def _references(self) -> int:
        """Lists take no weak references, so only their counts can tell whether the caller holds one."""
        return sum(map(sys.getrefcount, (self.lists, *(self.lists or ()), *self.views)))

    def _reclaim(self) -> None:
        self.uses += 1
        if self.uses <= self.patience:
            return
        learner = cast(Learner, self.learner)
        self.uses, self.patience = 0, min(4 * self.patience + 1, MOST_PATIENCE)
        with learner.lock:
            if self.views and self._references() == self.own_references and not self._replaced():
                self.lists, self.views = None, []
            if self.lists is None:
                self.lent = not learner.reclaim()  # the caller may still hold a view of a view

    def assigned(self, kind: int, arrays: Sequence[Array]) -> "Weights":
        """These weights with one list replaced. Shapes are checked on use, when both have been set."""
        other = Weights(self.learner)
        other.lists, other.views = cast(list[list[Array]], list(self.shown())), self.views
        other.own_references, other.lent = self.own_references, self.lent
        other.lists[kind] = arrays if isinstance(arrays, list) else list(arrays)
        return other

    def _replaced(self) -> bool:
        views, lists = self.views, self.lists  # another thread may give them up meanwhile
        if lists is None:
            return False
        arrays = lists[COEFS] + lists[INTERCEPTS]
        return not (0 < len(arrays) == len(views) and all(map(operator.is_, arrays, views)))

    def current(self, build: Build) -> Learner:
        """The network, with the values that the lists hold now."""
        if self.lists is None or not self._replaced():
            if self.lent:
                self._reclaim()
            return self.learner  # type: ignore[return-value]
        coefs, intercepts = ([checks.numbers("each weight", a) for a in arrays] for arrays in self.lists)
        if not 0 < len(coefs) == len(intercepts) or any(coef.ndim != 2 for coef in coefs):
            raise ValueError("coefs_ must hold a matrix, and intercepts_ a vector, for each layer")
        widths = (len(coefs[0]), *(coef.shape[1] for coef in coefs))
        dtype = "float32" if all(coef.dtype == np.float32 for coef in coefs) else "float64"
        learner = self.learner
        if learner is None or self.views or (learner.spec.widths, learner.spec.dtype) != (widths, dtype):
            learner = rebuilt(learner, build, widths, dtype)
        state = {f"{i}.weight": coef for i, coef in enumerate(coefs)}
        state |= {f"{i}.bias": bias for i, bias in enumerate(intercepts)}
        try:
            learner.write(checks.state(state, learner.spec.shapes, dtype))
        except ValueError as error:
            raise ValueError(f"coefs_ and intercepts_ do not make a network: {error}") from None
        self.learner, self.views, self.lent = learner, [], False
        return learner

    def trained(self, learner: Learner) -> "Weights":
        """The weights after `learner` was trained. Assigned arrays are left as they were, and let go."""
        return self if learner is self.learner and (self.views or self.lists is None) else Weights(learner)

    def pack(self) -> tuple[dict[str, Any], State]:
        """The network and, if they stand in for its weights, the lists, which may not be complete yet."""
        header, arrays = (None, {}) if self.learner is None else self.learner.pack()
        lists = self.lists if self.lists is not None and self._replaced() else []
        for kind, values in enumerate(lists):
            arrays |= {f"assigned/{kind}.{i}": np.asarray(array) for i, array in enumerate(values)}
        return {"network": header, "assigned": list(map(len, lists))}, arrays

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: State) -> "Weights":
        weights = cls(None if header["network"] is None else Learner.unpack(header["network"], arrays))
        if header["assigned"]:
            weights.lists = [
                [arrays[f"assigned/{kind}.{i}"].copy() for i in range(header["assigned"][kind])]
                for kind in (COEFS, INTERCEPTS)
            ]
        return weights
