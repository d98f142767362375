"""The normal distribution's tail as a series, for GELU in the kernels and in ONNX, which has no float64 erf.

For 0 <= x <= REACH, with u = STRETCH * x / (x + BEND) - 1 between -1 and 1,

    P(X > x) = exp(-x^2 / 2) * (c[0] + c[1] u + c[2] u^2 + ...)
"""

import math

import numpy as np
from numpy.polynomial import chebyshev

BEND, REACH = 4.0, 9.0  # beyond REACH the tail is below float64's rounding of 1
STRETCH = 2 * (REACH + BEND) / REACH
TERMS = {"float32": 8, "float64": 17}


def tail_series(dtype: str) -> list[float]:
    """The coefficients c, from interpolation at Chebyshev points."""

    def ratio(u: float) -> float:
        x = BEND * (u + 1) / (STRETCH - u - 1)
        return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2)

    return list(
        map(float, chebyshev.cheb2poly(chebyshev.chebinterpolate(np.vectorize(ratio), TERMS[dtype] - 1)))
    )
