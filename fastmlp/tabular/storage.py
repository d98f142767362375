"""A table model's schema and predictor as JSON and arrays. Opening them needs no scikit-learn."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.rows import Array, State
from ..io import files
from ..learner import MakeBackend, make_engine
from . import format1
from .predictor import Predictor
from .schema import Schema


def pack(schema: Schema, predictor: Predictor) -> tuple[dict[str, Any], State]:
    header, arrays = predictor.pack()
    return {"schema": schema.to_json(), **header}, arrays


def unpack(
    header: dict[str, Any], arrays: State, backend: MakeBackend = make_engine
) -> tuple[Schema, Predictor]:
    """Refuses parts that do not belong together. A classifier's header also has its "classes"."""
    if "schema" in header:
        schema = Schema.from_json(header["schema"])
    else:
        schema = format1.upgrade(header["columns"], header["named"], header["metadata"])
    predictor = Predictor.unpack(header, arrays, backend)
    predictor.check(schema.blank(), len(schema.columns), len(header.get("classes", ())))
    return schema, predictor


@dataclass
class Saved:
    """A fitted model apart from its estimator, as the command line and the ONNX export use it."""

    schema: Schema
    predictor: Predictor
    classes: Array | None  # None for a regressor
    targets: list[Any] | None  # their labels, if there are several
    metadata: dict[str, Any]

    @classmethod
    def of(cls, estimator: Any) -> "Saved":
        classes, targets = (getattr(estimator, name, None) for name in ("classes_", "_targets"))
        return cls(estimator._schema, estimator._predictor, classes, targets, estimator.metadata_)

    @classmethod
    def load(cls, path: files.FilePath, backend: MakeBackend = make_engine) -> "Saved":
        with files.reading(path, "tabular") as (header, arrays):
            classes = np.array(header["classes"], header["class_type"]) if "classes" in header else None
            schema, predictor = unpack(header, arrays, backend)
            return cls(schema, predictor, classes, header.get("targets"), dict(header["metadata"]))
