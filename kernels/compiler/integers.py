"""Primitives for 16-bit integers, held two to a 32-bit word in memory that is typed as float32."""

from collections.abc import Callable
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import types

from .jit import primitive
from .memory import store
from .target import TILES, VNNI
from .vector import I32, across_lanes, call, constant, fma, line_of, shuffle

I16 = ir.IntType(16)
LANES = 16  # the words of a line
ROUNDER = 1.5 * 2.0**23  # adding it leaves a small number, rounded, in the low bits

binding.initialize_native_asmparser()


class Dot(NamedTuple):
    """How a tile multiplies lines of words; see `matmul.tile`."""

    add: Callable[[Any, Any, Any, Any], Any]  # emits sums + a . b, word by word, from (builder, sums, a, b)
    offsets: bool = False  # sums start from the rows of b past `a.depth`, one for each time that they start
    widen: Callable[[Any, Any], Any] | None = None  # sums last one panel of a; this makes them 32-bit numbers


def _dot_registers(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    if VNNI:  # LLVM would split this into a product and a sum, to shorten a chain that is not the limit
        instruction = ("" if TILES.register_bytes == 64 else "{vex} ") + "vpdpwssd $3, $2, $0"
        kinds = "=v,0,v,v" if TILES.register_bytes == 64 else "=x,0,x,x"
        return builder.asm(
            ir.FunctionType(sums.type, [sums.type] * 3), instruction, kinds, [sums, a, b], False
        )
    pairs = (builder.bitcast(words, ir.VectorType(I16, 2 * words.type.count)) for words in (a, b))
    return builder.add(sums, call(builder, "llvm.x86.avx2.pmadd.wd", sums.type, *pairs))


def _dot_pairs(builder: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums + a.low * b.low + a.high * b.high, for each word of a line."""
    if TILES.register_bytes == 64:
        return _dot_registers(builder, sums, a, b)
    low, high = (
        _dot_registers(builder, *(shuffle(builder, x, x, half) for x in (sums, a, b)))
        for half in (range(LANES // 2), range(LANES // 2, LANES))
    )
    return shuffle(builder, low, high, range(LANES))


DOT_PAIRS = Dot(_dot_pairs)


def _rounded(builder: Any, x: Any, factor: Any) -> Any:
    return builder.bitcast(fma(builder, x, factor, constant(x.type, ROUNDER)), line_of(I32))


@primitive(types.none)
def store_across(builder: Any, pointer: Any, x: Any, factor: Any) -> None:
    """round(x * factor) as half a line of words, each of two neighbouring lanes."""
    store(builder, pointer, builder.trunc(_rounded(builder, x, factor), ir.VectorType(I16, x.type.count)))


@primitive(types.none)
def store_down(builder: Any, pointer: Any, upper: Any, lower: Any, factor: Any) -> None:
    """Two lines, times `factor` and rounded, as one line of words."""
    low, high = (_rounded(builder, x, factor) for x in (upper, lower))
    low, high = builder.and_(low, constant(low.type, 0xFFFF)), builder.shl(high, constant(high.type, 16))
    store(builder, pointer, builder.or_(low, high))


@primitive(lambda size, x: size)
def grow(builder: Any, size: Any, x: Any) -> Any:
    """max(size, abs(x)), where NaN is the largest of all."""
    old, new = (builder.bitcast(value, line_of(I32)) for value in (size, x))
    new = builder.and_(new, constant(new.type, 0x7FFFFFFF))
    return builder.bitcast(builder.select(builder.icmp_signed(">", new, old), new, old), size.type)


largest_lane = across_lanes(grow)
