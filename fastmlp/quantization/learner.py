"""The inside of a quantised model: a learner that only predicts."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from ..data import checks
from ..data.rows import State
from ..learner import Learner, MakeBackend
from ..spec.network import Spec, from_json, part_of, to_json
from .report import FLOAT32, INT8, Quantization
from .rounding import Rounded, excess


def _fields_of(spec: Spec) -> dict[str, Any]:
    return {field.name: getattr(spec, field.name) for field in dataclasses.fields(Spec)}


@dataclass(frozen=True)
class Int8Spec(Spec):
    """A spec some of whose layers have the arrays of a `Rounded`, and multiply 8-bit integers."""

    rounded: tuple[int, ...] = ()

    @classmethod
    def of(cls, spec: Spec, rounded: list[int]) -> "Int8Spec":
        return cls(**_fields_of(spec), rounded=tuple(rounded))

    def summary(self) -> str:
        return Spec(**_fields_of(self)).summary()

    @cached_property
    def int8_layers(self) -> frozenset[int]:
        return frozenset(self.rounded)

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = dict(super().shapes)
        for i in self.rounded:
            inputs, units = (self.widths[i],), (self.widths[i + 1],)
            shapes |= {f"{i}.center": inputs, f"{i}.factor": inputs, f"{i}.scale": units}
        return shapes


class QuantizedLearner(Learner):
    quantization: Quantization

    def __init__(self, spec: Spec, report: Quantization, arrays: State, make_backend: MakeBackend) -> None:
        """`arrays`: the state, with those of a `Rounded` for each layer whose form is not float32."""
        forms = report.forms
        if len(forms) != len(spec.layers) or spec.dtype != "float32" or spec.batch_norm:
            raise ValueError("a quantised model is in float32, with no BatchNorm and a form for each layer")
        stored = Int8Spec.of(spec, [i for i, form in enumerate(forms) if form != FLOAT32])
        state = checks.state(arrays, stored.shapes, spec.dtype)
        self.plain_spec, self.quantization, self.arrays = spec, report, dict(state)
        for i in stored.rounded:
            weight = self.arrays[f"{i}.weight"] = arrays[f"{i}.weight"]
            if weight.dtype != np.int8 or excess(weight).max() > 1:
                raise ValueError(f"{i}.weight must be int8, and within the bounds that keep its sums exact")
            if forms[i] != INT8:
                rounded = Rounded(*(part_of(state, i)[name] for name in Rounded._fields))
                state |= {f"{i}.{name}": array for name, array in rounded.as_reals().items()}
        super().__init__(Int8Spec.of(spec, [i for i, form in enumerate(forms) if form == INT8]), make_backend)
        self.backend.write({name: state[name] for name in self.spec.shapes})

    def require_float(self, action: str) -> NoReturn:
        raise TypeError(
            f"a quantised model is read-only, and cannot {action}: use the model that it came from"
        )

    def _begin_change(self) -> NoReturn:
        self.require_float("be trained, changed or differentiated")

    def read(self, slot: int = 0) -> NoReturn:
        self.require_float("be exported or give its weights")

    def pack(self, optimizer_state: bool = True) -> tuple[dict[str, Any], State]:
        own = {"spec": to_json(self.plain_spec), "quantization": dataclasses.asdict(self.quantization)}
        return self.header(False) | own, dict(self.arrays)

    @classmethod
    def opened(cls, header: dict[str, Any], arrays: State, make_backend: MakeBackend) -> "QuantizedLearner":
        """The model that `pack` described."""
        arrays = {name: array for name, array in arrays.items() if "/" not in name}
        learner = cls(from_json(header["spec"]), Quantization(**header["quantization"]), arrays, make_backend)
        learner._take(header, [])
        return learner
