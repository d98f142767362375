"""Primitives that move values between lanes: transposing a block, and packing non-zeros."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types

from .jit import primitive
from .memory import store
from .target import AVX512, TILES
from .vector import I32, I64, bits, broadcast, call, constant, line_of, shuffle, suffix, true_lanes


@primitive(types.none)
def transpose(builder: Any, source: Any, source_stride: Any, target: Any, target_stride: Any) -> None:
    """Transpose a block of lanes x lanes values, one register's square at a time."""
    element = source.type.pointee
    side = TILES.register_bytes * 8 // bits(element)
    register, squares = ir.VectorType(element, side), I64(line_of(element).count // side)

    def line(base: Any, stride: Any, down: Any, row: int, across: Any) -> Any:
        rows = builder.add(builder.mul(down, I64(side)), I64(row))
        return builder.gep(base, [builder.add(builder.mul(rows, stride), builder.mul(across, I64(side)))])

    with cgutils.loop_nest(builder, (squares, squares), I64) as (down, across):
        pointers = [line(source, source_stride, down, row, across) for row in range(side)]
        rows = [builder.load(builder.bitcast(p, register.as_pointer()), align=1) for p in pointers]
        for level in range(side.bit_length() - 1):
            # Swap the off-diagonal quarters of each square of 2 * half rows.
            half = 1 << level
            upper = [side + i - half if i & half else i for i in range(side)]
            lower = [side + i if i & half else i + half for i in range(side)]
            for row in (row for row in range(side) if not row & half):
                pair = rows[row], rows[row + half]
                rows[row], rows[row + half] = shuffle(builder, *pair, upper), shuffle(builder, *pair, lower)
        for row, value in enumerate(rows):
            store(builder, line(target, target_stride, across, row, down), value)


def _set_lanes(builder: Any, mask: Any) -> Any:
    """The numbers of the lanes that are set, packed to the front, from a table."""
    lanes = mask.type.count
    vector = ir.VectorType(I32, lanes)
    rows = [sorted(range(lanes), key=lambda lane: not (key >> lane) & 1) for key in range(1 << lanes)]
    table = ir.ArrayType(vector, len(rows))([constant(vector, row) for row in rows])
    table = cgutils.global_constant(builder.module, builder.module.get_unique_name("set_lanes"), table)
    key = true_lanes(builder, mask)
    return builder.load(builder.gep(table, [I64(0), key]))


def _pack(builder: Any, values: Any, mask: Any) -> tuple[Any, Any]:
    """The set lanes' numbers and values, packed to the front."""
    lanes = values.type.count
    if AVX512 and TILES.register_bytes == 64:
        return tuple(
            call(builder, f"llvm.x86.avx512.mask.compress.{suffix(v.type)}", v.type, v, v, mask)
            for v in (constant(ir.VectorType(I32, lanes), range(lanes)), values)
        )
    picks, packed = _set_lanes(builder, mask), values
    for lane in map(I32, range(lanes)):  # LLVM makes one permutation of this
        value = builder.extract_element(values, builder.extract_element(picks, lane))
        packed = builder.insert_element(packed, value, lane)
    return picks, packed


@primitive(types.int64)
def append_nonzero(builder: Any, values: Any, first: Any, index: Any, value: Any, count: Any) -> Any:
    """Append the non-zero lanes, numbered from `first`, to a list of `count` entries; the new count.

    May write up to a vector past the list's end.
    """
    lanes = TILES.register_bytes * 8 // bits(values.type.element)
    for lane in range(0, values.type.count, lanes):
        part = shuffle(builder, values, values, range(lane, lane + lanes))
        mask = builder.fcmp_unordered("!=", part, constant(part.type, 0))
        picks, packed = _pack(builder, part, mask)
        numbers = builder.add(picks, broadcast(builder, builder.add(first, I64(lane)), picks.type))
        store(builder, builder.gep(index, [count]), numbers)
        store(builder, builder.gep(value, [count]), packed)
        count = builder.add(count, builder.ctpop(true_lanes(builder, mask)))
    return count
