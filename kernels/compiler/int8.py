"""Primitives for 8-bit integers, held four to a 32-bit word in memory that is typed as float32.

x86 multiplies unsigned bytes by signed ones, so there ZERO_POINT is added to the left operand, and sums
start from offsets that take its effect away. Without an instruction for four products, a word's sum is two
16-bit halves, of its first two bytes and of its last two. These may wrap around on the way, but
`fastmlp.quantization` scales both operands so that they fit at the end of each line of words.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import types

from .integers import I16, LANES, ROUNDER, Dot
from .jit import primitive
from .memory import store
from .target import FEATURES, INT8_FORM, TILES
from .vector import I8, I32, bits, call, constant, line_of, shuffle

ZERO_POINT = 128 if INT8_FORM in ("vnni", "avx2") else 0
_WIDE = TILES.register_bytes == 64 and "avx512bw" in FEATURES


def _as(builder: Any, vector: Any, element: Any) -> Any:
    """The same bits, in lanes of another size."""
    count = vector.type.count * bits(vector.type.element) // bits(element)
    return builder.bitcast(vector, ir.VectorType(element, count))


def _joined(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        picks = range(2 * parts[0].type.count)
        parts = [shuffle(builder, parts[i], parts[i + 1], picks) for i in range(0, len(parts), 2)]
    return parts[0]


def _by_register(emit: Callable[..., Any]) -> Callable[..., Any]:
    """An emitter for lines of words from one for a register of them, since LLVM splits no intrinsic."""
    size = 4 if INT8_FORM == "dotprod" else 16 if _WIDE else 8

    def emit_line(builder: Any, *lines: Any) -> Any:
        parts = [
            emit(builder, *(shuffle(builder, line, line, range(first, first + size)) for line in lines))
            for first in range(0, LANES, size)
        ]
        return _joined(builder, parts)

    return emit_line


@_by_register
def _vpdpbusd(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.type.count}"
    return call(builder, name, sums.type, sums, _as(builder, a, I8), _as(builder, b, I8))


@_by_register
def _sdot(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    name = "llvm.aarch64.neon.sdot.v4i32.v16i8"
    return call(builder, name, sums.type, sums, _as(builder, a, I8), _as(builder, b, I8))


@_by_register
def _vpmaddubsw(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """It would saturate if the sum of two neighbouring weights were beyond PAIR."""
    name = "llvm.x86.avx512.pmaddubs.w.512" if _WIDE else "llvm.x86.avx2.pmadd.ub.sw"
    halves = _as(builder, sums, I16)
    products = call(builder, name, halves.type, _as(builder, a, I8), _as(builder, b, I8))
    return _as(builder, builder.add(halves, products), I32)


@_by_register
def _vpmaddwd(builder: Any, sums: Any) -> Any:
    name = "llvm.x86.avx512.pmaddw.d.512" if _WIDE else "llvm.x86.avx2.pmadd.wd"
    halves = _as(builder, sums, I16)
    return call(builder, name, sums.type, halves, constant(halves.type, 1))


def _low_and_high(builder: Any, vector: Any) -> tuple[Any, Any]:
    """The two signed halves of each lane."""
    half = constant(vector.type, bits(vector.type.element) // 2)
    return builder.ashr(builder.shl(vector, half), half), builder.ashr(vector, half)


def _portable(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    left, right = (_low_and_high(builder, _as(builder, words, I16)) for words in (a, b))
    products = builder.add(builder.mul(left[0], right[0]), builder.mul(left[1], right[1]))
    return _as(builder, builder.add(_as(builder, sums, I16), products), I32)


DOT_BYTES = {
    "vnni": Dot(_vpdpbusd, offsets=True),
    "avx2": Dot(_vpmaddubsw, offsets=True, widen=_vpmaddwd),
    "dotprod": Dot(_sdot),
    "portable": Dot(_portable, widen=lambda builder, sums: builder.add(*_low_and_high(builder, sums))),
}[INT8_FORM]


@primitive(types.none)
def store_bytes(builder: Any, pointer: Any, *lines: Any) -> None:
    """round(x) + ZERO_POINT for the values of four lines, as one line of words."""
    x = _joined(builder, list(lines))
    rounded = _as(builder, builder.fadd(x, constant(x.type, ROUNDER + ZERO_POINT)), I32)
    store(builder, pointer, builder.trunc(rounded, line_of(I8)))


@primitive(lambda x: x)
def sum_halves(builder: Any, x: Any) -> Any:
    """In each lane, the sum of the lanes that `store_bytes` puts in the same half of their words."""
    for step in 1, 4, 8:
        x = builder.fadd(x, shuffle(builder, x, x, [lane ^ step for lane in range(LANES)]))
    return x
