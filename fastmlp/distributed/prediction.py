"""Lazy, blockwise prediction."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..data.names import aligned
from ..data.rows import Array, State
from ..learner import Learner, MakeBackend
from ..model import Model, as_model, learner_of
from ..optional import require
from .blocks import as_array, renumbered


def _load(kind: type[Model], make_backend: MakeBackend, header: dict[str, Any], arrays: State) -> Model:
    model = as_model(Learner.unpack(header, arrays, make_backend), kind)
    model.threads = 1  # Dask runs a block on each of a worker's threads
    return model


def _block(X: Any, model: Model, first_row: Array, method: str, empty: Array) -> Any:
    while isinstance(X, list):  # of one block, for each axis after the first
        (X,) = X
    if not X.shape[0]:
        return empty
    try:
        return getattr(model, method)(X)
    except ValueError as error:
        if math.isnan(first_row[0]):
            raise ValueError(f"in a chunk of unknown position, {error}") from None
        raise renumbered(error, int(first_row[0])) from None


def _blockwise(model: Model, X: Any, method: str) -> Any:
    learner = learner_of(model)
    X, da = as_array("X", aligned("X", X, model.feature_names)), require("dask.array", "dask")
    row = (model.inputs,) if np.isnan(X.shape[1:]).any() else X.shape[1:]
    empty = getattr(model, method)(np.zeros((1, *row), model.dtype))[:0]  # refuses a wrong width or loss now
    # One task makes the model, so a worker fetches it once, however many blocks it predicts.
    load = partial(_load, type(model), learner.make_backend, *learner.pack(optimizer_state=False))
    shared = require("dask", "dask").delayed(load, name="model", pure=False)()
    starts = da.from_array(np.cumsum([0, *X.chunks[0][:-1]]), 1)
    return da.blockwise(
        partial(_block, method=method, empty=empty),
        (0, -1)[: empty.ndim],
        *(X, tuple(range(X.ndim)), shared, None, starts, (0,)),
        new_axes={-1: empty.shape[1]} if empty.ndim > 1 else None,
        adjust_chunks={0: X.chunks[0]},
        align_arrays=False,
        meta=empty,
        name=f"{method}-{shared.key}",
    )


def predict(model: Model, X: Any) -> Any:
    """`model.predict(X)` as a lazy Dask array, with the weights that the model has now."""
    return _blockwise(model, X, "predict")


def predict_proba(model: Model, X: Any) -> Any:
    """`model.predict_proba(X)` as a lazy Dask array, with the weights that the model has now."""
    return _blockwise(model, X, "predict_proba")
