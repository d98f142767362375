"""A model's definition and state: making, guarding, saving and restoring them."""

import contextlib
import copy
import dataclasses
import os
import secrets
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from .backend import MOMENTS, Backend
from .data import checks
from .data.rows import State
from .io import files
from .spec import options
from .spec.layers import Dense
from .spec.losses import Loss
from .spec.network import Spec, from_json, to_json
from .spec.optimizers import Adam, Optimizer
from .training.passes import INITIALISE, stream

MAX_THREADS = 256


def _checked_names(names: Any, inputs: int) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise ValueError("the feature names are not a list of strings")
    if len(names) != inputs:
        raise ValueError(f"there are {len(names)} feature names for {inputs} inputs")
    return list(names)


class Stateful(ABC):
    """The half of a model that does no arithmetic."""

    def __init__(
        self,
        inputs: int,
        layers: Sequence[Dense],
        loss: str | Loss = "cross_entropy",
        optimizer: Optimizer | None = None,
        dtype: Any = "float32",
        seed: int | None = 0,
        threads: int | None = None,
        rescale: tuple[float, float] = (1.0, 0.0),
    ) -> None:
        loss = loss if isinstance(loss, Loss) else Loss(loss)
        optimizer = Adam() if optimizer is None else optimizer
        seed = secrets.randbits(63) if seed is None else seed
        spec = Spec(inputs, layers, loss, optimizer, dtype, seed, rescale)  # type: ignore[arg-type]
        self._start(spec)
        self.threads = threads
        rng = stream(spec.seed, INITIALISE)
        for i, layer in enumerate(spec.layers):
            state = layer.initial_state(spec.widths[i], rng)
            self.backend.write({f"{i}.{name}": array for name, array in state.items()})

    @staticmethod
    @abstractmethod
    def _make_backend(spec: Spec) -> Backend: ...

    def _start(self, spec: Spec) -> None:
        spec.require_room()
        self.backend = self._make_backend(spec)
        self.passes = 0  # over data; the position in the stream of shuffles
        self.feature_names: list[str] | None = None  # of the first data frame trained on
        self.metadata: dict[str, Any] = {}  # the caller's own JSON, saved with the model
        self._dtype, self._lock, self._edition = np.dtype(spec.dtype), threading.RLock(), 0
        _LIVING.add(self)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Take the turn to change the model. `_edition` is odd meanwhile, which makes readers wait."""
        with self._lock:
            outer = self._edition
            try:
                self._edition |= 1
                yield
            finally:
                self._edition = outer + 2

    @property
    def inputs(self) -> int:
        return self.backend.spec.inputs

    @property
    def layers(self) -> tuple[Dense, ...]:
        return self.backend.spec.layers

    @property
    def loss(self) -> Loss:
        return self.backend.spec.loss

    @property
    def dtype(self) -> str:
        return self.backend.spec.dtype

    @property
    def seed(self) -> int:
        return self.backend.spec.seed

    @property
    def rescale(self) -> tuple[float, float]:
        return self.backend.spec.rescale

    @property
    def optimizer(self) -> Optimizer:
        """May be replaced. One of the same kind carries on with the moments; another starts afresh."""
        return self.backend.spec.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        with self.changing():
            old = self.backend.spec
            self.backend.spec = dataclasses.replace(old, optimizer=optimizer)
            if optimizer.moments != old.optimizer.moments:
                self.backend.reset_optimizer()

    @property
    def threads(self) -> int | None:
        """The most threads to use; None for as many as are available. Results do not depend on it."""
        return self.backend.threads

    @threads.setter
    def threads(self, threads: int | None) -> None:
        self.backend.threads = None if threads is None else options.whole("threads", threads, 1, MAX_THREADS)

    def state_dict(self) -> State:
        """Copies of the parameters and BatchNorm statistics."""
        with self._lock:
            return self.backend.read()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace every array that `state_dict` names. The optimizer's state stays."""
        arrays = checks.state(state, self.backend.spec.shapes, self.dtype)
        with self.changing():
            self.backend.write(arrays)

    def header(self, optimizer_state: bool = True) -> dict[str, Any]:
        """All of the model but its arrays. Checked, or `save` could write a file that does not load."""
        return {
            "spec": to_json(self.backend.spec),
            "optimizer_state": optimizer_state,
            "steps": self.backend.steps_taken * optimizer_state,
            "passes": self.passes,
            "feature_names": _checked_names(self.feature_names, self.inputs),
            "metadata": copy.deepcopy({**self.metadata}),
        }

    def pack(self, optimizer_state: bool = True) -> tuple[dict[str, Any], State]:
        """The whole model as JSON and arrays."""
        with self._lock:
            backend, arrays = self.backend, self.backend.read()
            for slot, moment in enumerate(MOMENTS[: self.optimizer.moments * optimizer_state], 1):
                arrays |= {f"{name}.{moment}": array for name, array in backend.read(slot).items()}
            return self.header(optimizer_state), arrays

    @classmethod
    def unpack(cls, header: dict[str, Any], arrays: State) -> Self:
        """The model that `pack` described."""
        model = cls.__new__(cls)
        model.adopt(header, arrays)
        return model

    def adopt(self, header: dict[str, Any], arrays: State) -> None:
        """Become the packed model. All is checked before anything is allocated or changed."""
        spec = from_json(header["spec"])
        has_moments = options.flag("optimizer_state", header["optimizer_state"])
        moments = MOMENTS[: spec.optimizer.moments * has_moments]
        shapes = spec.shapes | {
            f"{name}.{moment}": spec.shapes[name] for name in spec.parameter_names for moment in moments
        }
        arrays = checks.state(
            {name: array for name, array in arrays.items() if "/" not in name}, shapes, spec.dtype
        )
        steps, passes = (options.whole(name, header[name], 0) for name in ("steps", "passes"))
        names, metadata = _checked_names(header["feature_names"], spec.inputs), dict(header["metadata"])
        if not hasattr(self, "backend"):
            self._start(spec)
        elif not moments:
            self.backend.reset_optimizer()
        self.backend.write({name: arrays[name] for name in spec.shapes})
        for slot, moment in enumerate(moments, 1):
            self.backend.write({name: arrays[f"{name}.{moment}"] for name in spec.parameter_names}, slot)
        self.backend.steps_taken, self.passes = steps, passes
        self.feature_names, self.metadata = names, metadata

    def save(self, path: files.FilePath) -> None:
        """Write architecture, weights, optimizer state and random state, atomically."""
        files.write(path, "mlp", *self.pack())

    @classmethod
    def load(cls, path: files.FilePath) -> Self:
        with files.reading(path, "mlp") as packed:
            return cls.unpack(*packed)

    def __getstate__(self) -> dict[str, Any]:
        return {"packed": self.pack(), "threads": self.threads, "conventions": self.backend.conventions}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.adopt(*state["packed"])
        self.threads, self.backend.conventions = state["threads"], state["conventions"]

    def __repr__(self) -> str:
        spec = self.backend.spec
        lines = [f"MLP: {spec.inputs:,} inputs, {spec.parameter_count:,} parameters, {spec.dtype}"]
        for i, layer in enumerate(spec.layers):
            parts = (
                "BatchNorm" * layer.batch_norm,
                layer.activation,
                f"dropout {layer.dropout:g}" * (layer.dropout > 0),
            )
            text = ", ".join([f"Dense {spec.widths[i]} -> {layer.units}", *filter(None, parts)])
            lines.append(f"  {i}  {text:<52}{(spec.widths[i] + 1 + layer.batch_norm) * layer.units:>12,}")
        return "\n".join([*lines, f"  loss {spec.loss.name}; {spec.optimizer}"])


_LIVING: "weakref.WeakSet[Stateful]" = weakref.WeakSet()


def _renew_locks() -> None:
    """A forked child has none of the parent's other threads, so nobody would release their locks."""
    for model in _LIVING:
        model._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
