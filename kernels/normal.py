"""The normal distribution as polynomials, for GELU in the kernels and in ONNX, which has no float64 erf.

For x >= 0, P(X > x) = density(x) * ratio(BEND / (x + BEND)), and the ratio is smooth.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

BEND = 4.0
REACH = 9.0  # beyond this the density is so small that the ratio need not be exact
PEAK = 1 / math.sqrt(math.tau)  # the density at 0


def _interpolate(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """The coefficients, from the constant up, of the polynomial through a function's Chebyshev points."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return list(map(float, series.convert(kind=Polynomial).coef))


def ratio_series(dtype: str) -> list[float]:
    def ratio(bent: float) -> float:
        x = BEND / bent - BEND
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / PEAK

    return _interpolate(ratio, 7 if dtype == "float32" else 16, BEND / (REACH + BEND), 1)


def density_series(dtype: str) -> list[float]:
    """PEAK * 2^r, for r within a half of 0."""
    return _interpolate(lambda r: PEAK * 2**r, 5 if dtype == "float32" else 11, -0.5, 0.5)
