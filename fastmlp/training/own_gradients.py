"""Checking the gradient that the caller's loss function reports, against finite differences."""

import contextlib
import math

import numpy as np

from ..backend import loss_failure
from ..data.rows import Array
from ..spec.losses import RowLoss

ROWS, UNITS = 16, 8  # the most that are tried
STEP, TOLERANCE = 1e-4, 1e-3


def _evaluate(function: RowLoss, z: Array, y: Array) -> tuple[float, Array]:
    grad = np.zeros_like(z)
    return float(function(z.copy(), y.copy(), grad)), grad


def _wrong_slope(function: RowLoss, z: Array, y: Array, units: Array) -> str | None:
    """A slope must lie between the differences to its left and right, which allows for a kink."""
    value, grad = _evaluate(function, z, y)
    for unit in units:
        step = np.zeros_like(z)
        step[unit] = length = STEP * max(abs(z[unit]), 1)
        slopes = [(_evaluate(function, z + side * step, y)[0] - value) / (side * length) for side in (-1, 1)]
        slack = TOLERANCE * max(map(abs, slopes)) + 1e-10 * (abs(value) + 1) / length
        if math.isfinite(sum(slopes)) and not min(slopes) - slack <= grad[unit] <= max(slopes) + slack:
            return f"grad[{unit}] is {grad[unit]:.6g}, and finite differences give {sum(slopes) / 2:.6g}"
    return None


def check_gradient(source: RowLoss, compiled: RowLoss, outputs: Array, targets: Array) -> None:
    """At the model's outputs for a few rows, and at points near and far, for its other branches."""
    rng = np.random.default_rng(0)
    for z, y in zip(outputs.astype(float), targets.astype(float), strict=True):
        try:
            _evaluate(getattr(source, "py_func", source), z, y)  # Python words an error best
            _evaluate(compiled, z, y)
        except Exception as error:
            raise loss_failure(y, repr(error)) from error
        points = [z, *(z + spread * rng.normal(size=len(z)) for spread in (0.5, 3))]
        for point in [*points, np.resize(y, len(z)) + 0.1 * rng.normal(size=len(z))]:
            wrong = None
            with contextlib.suppress(Exception):  # the point may be outside the function's domain
                wrong = _wrong_slope(compiled, point, y, rng.permutation(len(z))[:UNITS])
            if wrong:
                raise ValueError(f"the loss function's gradient is wrong: at z={point} and y={y}, {wrong}")
