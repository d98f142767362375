"""Vector exp, log and their relatives, to about an ulp; and counter-based random numbers."""

import math

from ..normal import BEND, density_series, ratio_series
from .jit import inline
from .vector import (
    Vector,
    convert,
    exponent,
    fma,
    iota,
    is_single,
    maximum,
    minimum,
    polynomial,
    power_of_two,
    truncate,
    where,
)

LOG2_E, LN_2, ROOT_2 = math.log2(math.e), math.log(2), math.sqrt(2)
LN_2_HIGH, LN_2_LOW = 0.693359375, -2.1219444005469058e-4  # n * LN_2_HIGH is exact

# Taylor series: (exp(r) - 1) / r in r, and log((1 + s) / (1 - s)) / s in s^2.
_expm1_ratio = polynomial(*([1 / math.factorial(i + 1) for i in range(terms)] for terms in (7, 13)))
_log_ratio = polynomial(*([2 / (2 * i + 1) for i in range(terms)] for terms in (5, 11)))
# sin(2 pi t) / t in t^2.
_sine_ratio = polynomial(
    *(
        [(-1) ** i * math.tau ** (2 * i + 1) / math.factorial(2 * i + 1) for i in range(terms)]
        for terms in (6, 11)
    )
)
_tail_ratio = polynomial(ratio_series("float32"), ratio_series("float64"))
_density = polynomial(density_series("float32"), density_series("float64"))


@inline
def _rounder(x: Vector) -> float:
    """Adding this and taking it away again rounds to a whole number."""
    return 1.5 * 2.0**23 if is_single(x) else 1.5 * 2.0**52


@inline
def _split_exp(x: Vector) -> tuple[Vector, Vector]:
    """(power, rest) with exp(x) = power * (1 + rest), for x in the exponent's range."""
    n = fma(x, LOG2_E, _rounder(x)) - _rounder(x)
    r = fma(n, -LN_2_LOW, fma(n, -LN_2_HIGH, x))
    return power_of_two(n), r * _expm1_ratio(r)


@inline
def exp(x: Vector) -> Vector:
    edge = 88.0 if is_single(x) else 709.0
    power, rest = _split_exp(minimum(maximum(x, -edge), edge + 1.0))
    return power * (rest + 1.0)


@inline
def tanh(x: Vector) -> Vector:
    power, rest = _split_exp(minimum(maximum(x + x, -40.0), 40.0))
    expm1 = fma(power, rest, power - 1.0)
    return expm1 / (expm1 + 2.0)


@inline
def sigmoid(x: Vector) -> Vector:
    return 1.0 / (exp(0.0 - x) + 1.0)


@inline
def log(x: Vector) -> Vector:
    """For positive, normal x."""
    n = exponent(x * ROOT_2)
    m = x * power_of_two(0.0 - n)  # between 1 / sqrt(2) and sqrt(2)
    s = (m - 1.0) / (m + 1.0)
    return fma(n, LN_2, s * _log_ratio(s * s))


@inline
def sine_and_cosine(turns: Vector) -> tuple[Vector, Vector]:
    """Of an angle in whole turns. Each is folded to a sine within a quarter turn of 0."""
    t = minimum(maximum(turns - (turns + _rounder(turns) - _rounder(turns)), -0.5), 0.5)
    s, c = maximum(minimum(t, 0.5 - t), -0.5 - t), 0.25 - abs(t)
    return s * _sine_ratio(s * s), c * _sine_ratio(c * c)


@inline
def normal_cdf_and_density(x: Vector) -> tuple[Vector, Vector]:
    """Of the standard normal distribution; see `normal`."""
    octaves = maximum(x * (x * (-0.5 * LOG2_E)), -127.0 if is_single(x) else -1023.0)
    whole = octaves + _rounder(x) - _rounder(x)
    density = power_of_two(whole) * _density(octaves - whole)
    tail = density * _tail_ratio(BEND / (abs(x) + BEND))
    return where(x < 0.0, tail, 1.0 - tail), density


@inline
def uniform(key: int, counter: int, like: Vector) -> Vector:
    """Numbers in [0, 1) for `counter`, `counter + 1`, ...: MurmurHash3's finaliser on a Weyl sequence."""
    x = (truncate(iota(like)) + counter) * 0x9E3779B1 + key
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return convert(x >> 8, like) * 2.0**-24


@inline
def stream_key(seed: int, stream: int) -> int:
    """A 32-bit key for `uniform`, unrelated for neighbouring streams."""
    x = (seed + stream * 0x9E3779B1) & 0xFFFFFFFF
    x = ((x ^ (x >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    x = ((x ^ (x >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return x ^ (x >> 16)
