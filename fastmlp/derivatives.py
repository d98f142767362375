"""Derivatives in a model's inputs."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .data.names import aligned
from .data.rows import Array, Data, as_dense, row_slices
from .learner import Learner
from .spec.memory import require_memory


def input_gradients(learner: Learner, data: Data, linear: bool) -> Array:
    """For each row, the gradient in X of its loss or, if `linear`, of y dotted with the outputs."""
    learner.require_float("be differentiated")
    spec = learner.spec
    require_memory(len(data) * spec.inputs * np.dtype(spec.dtype).itemsize, "the gradient of X")
    result = np.empty((len(data), spec.inputs), spec.dtype)
    with learner.lock:
        for rows in row_slices(len(data), max(4 * max(spec.widths), 4096)):  # pieces that fit the cache
            piece = data.piece(rows, as_dense(data.X[data.index(rows)], spec.dtype))
            result[rows] = learner.backend.input_gradients(piece, linear) * spec.rescale[0]
    return result


def jacobian(learner: Learner, X: Any, outputs: Sequence[int]) -> Array:
    """rows x outputs x inputs. A row goes backward once for each of these outputs."""
    spec = learner.spec
    X = learner.rows("X", aligned("X", X, learner.names.features))
    shape = X.shape[0], len(outputs), spec.inputs
    require_memory(math.prod(shape) * np.dtype(spec.dtype).itemsize, "the gradient of X")
    result = np.empty(shape, spec.dtype)
    picks = (np.arange(spec.outputs) == np.array(outputs)[:, None]).astype(spec.dtype)
    with learner.lock:
        for rows in row_slices(shape[0], len(outputs) * max(spec.inputs, spec.outputs)):
            repeated = np.repeat(as_dense(X[rows], spec.dtype), len(outputs), axis=0)
            data = Data(repeated, np.tile(picks, (rows.stop - rows.start, 1)))
            result[rows] = input_gradients(learner, data, linear=True).reshape(-1, *shape[1:])
    return result
