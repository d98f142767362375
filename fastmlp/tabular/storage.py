"""A table model's schema and predictor as JSON and arrays. Opening them needs no scikit-learn."""

from typing import Any

import numpy as np
import pandas as pd

from ..data.rows import State
from . import format1
from .encoding import Table
from .predictor import Predictor
from .schema import Schema


def pack(schema: Schema, predictor: Predictor) -> tuple[dict[str, Any], State]:
    header, arrays = predictor.pack()
    return {"schema": schema.to_json(), **header}, arrays


def unpack(header: dict[str, Any], arrays: State) -> tuple[Schema, Predictor]:
    """Refuses parts that do not belong together. A classifier's header also has its "classes"."""
    if "schema" in header:
        schema = Schema.from_json(header["schema"])
    else:
        schema = format1.upgrade(header["columns"], header["named"], header["metadata"])
    predictor = Predictor.unpack(header, arrays)
    blank = Table.join([column.read(pd.Series([np.nan])) for column in schema.used], 1)
    predictor.check(blank, len(schema.columns), len(header.get("classes", ())))
    return schema, predictor
