"""A SIMD vector for kernels: one cache line of values. LLVM splits it to fit the CPU's registers.

Operators work lane by lane. A scalar operand is broadcast and takes the vector's type.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin
from numba.extending import models, register_model

from ..layout import PANEL_BYTES
from .jit import declare, primitive

Vector: TypeAlias = Any
Pointer: TypeAlias = Any

I1, I8, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 32, 64))


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}x{lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def is_real(element: Any) -> bool:
    return isinstance(element, ir.FloatType | ir.DoubleType)


def bits(element: Any) -> int:
    return (32 if isinstance(element, ir.FloatType) else 64) if is_real(element) else int(element.width)


def line_of(element: Any) -> Any:
    return ir.VectorType(element, PANEL_BYTES * 8 // bits(element))


def constant(vector: Any, values: Any) -> Any:
    values = values if isinstance(values, Sequence) else [values] * vector.count
    return ir.Constant(vector, [vector.element(value) for value in values])


def shuffle(builder: Any, left: Any, right: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(left, right, constant(ir.VectorType(I32, len(picks)), picks))


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def suffix(vector: Any) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def cast(builder: Any, value: Any, to: Any) -> Any:
    """Convert a scalar or a vector. Bytes and booleans are unsigned, other integers signed."""
    if value.type == to:
        return value
    old, new = getattr(value.type, "element", value.type), getattr(to, "element", to)
    wider, unsigned = bits(new) > bits(old), bits(old) <= 8
    if is_real(old):
        name = ("fpext" if wider else "fptrunc") if is_real(new) else "fptosi"
    elif is_real(new):
        name = "uitofp" if unsigned else "sitofp"
    else:
        name = ("zext" if unsigned else "sext") if wider else "trunc"
    return getattr(builder, name)(value, to)


def broadcast(builder: Any, value: Any, vector: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(vector(ir.Undefined), cast(builder, value, vector.element), I32(0))
    return shuffle(builder, first, first, [0] * vector.count)


def _widen(builder: Any, *values: Any) -> list[Any]:
    vector = next(value.type for value in values if isinstance(value.type, ir.VectorType))
    return [broadcast(builder, value, vector) for value in values]


def _vector_among(*arguments: Any) -> Any:
    return next((argument for argument in arguments if isinstance(argument, VectorType)), None)


def _operator(function: Any, emit: Callable[..., Any], result: Callable[..., Any] = _vector_among) -> None:
    declare(function, result)
    for operands in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(function, *operands)(
            lambda context, builder, signature, values: emit(builder, *_widen(builder, *values))
        )


def _arithmetic(real: str, integer: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, real if is_real(a.type.element) else integer)(a, b)


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _mask_among(*arguments: Any) -> Any:
    vector = _vector_among(*arguments)
    return vector and VectorType(types.boolean, vector.lanes)


for _name, _real, _integer in [
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", ""),
    ("xor", "", "xor"),
    ("or_", "", "or_"),
    ("rshift", "", "lshr"),
]:
    for _spelling in _name, "i" + _name.rstrip("_"):
        _operator(getattr(operator, _spelling), _arithmetic(_real, _integer))
for _name, _symbol in ("lt", "<"), ("gt", ">"), ("eq", "=="):
    _operator(getattr(operator, _name), _comparison(_symbol), _mask_among)


@primitive(_vector_among)
def fma(builder: Any, *values: Any) -> Any:
    """a * b + c, fused where the CPU can."""
    a, b, c = _widen(builder, *values)
    return call(builder, f"llvm.fmuladd.{suffix(a.type)}", a.type, a, b, c)


@primitive(_vector_among)
def maximum(builder: Any, *values: Any) -> Any:
    """The larger of a and b; a, if it is NaN."""
    a, b = _widen(builder, *values)
    return builder.select(builder.fcmp_ordered("<", a, b), b, a)


@primitive(_vector_among)
def minimum(builder: Any, *values: Any) -> Any:
    """The smaller of a and b; a, if it is NaN."""
    a, b = _widen(builder, *values)
    return builder.select(builder.fcmp_ordered(">", a, b), b, a)


@primitive(lambda mask, *choices: _vector_among(*choices))
def where(builder: Any, mask: Any, *choices: Any) -> Any:
    return builder.select(mask, *_widen(builder, *choices))


@primitive(_vector_among)
def sqrt(builder: Any, x: Any) -> Any:
    return call(builder, f"llvm.sqrt.{suffix(x.type)}", x.type, x)


def _absolute(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return call(builder, f"llvm.fabs.{suffix(values[0].type)}", values[0].type, *values)


declare(abs, _vector_among)
lower_builtin(abs, VectorType)(_absolute)


@primitive(lambda value, like: like)
def splat(builder: Any, value: Any, like: Any) -> Any:
    """`value` in every lane of a vector of the type of `like`."""
    return broadcast(builder, value, like.type)


@primitive(lambda value, like: like)
def convert(builder: Any, value: Any, like: Any) -> Any:
    return cast(builder, value, like.type)


@primitive(_vector_among)
def iota(builder: Any, like: Any) -> Any:
    """0, 1, 2, ..."""
    return constant(like.type, range(like.type.count))


@primitive(_vector_among)
def keep_first(builder: Any, x: Any, count: Any, rest: Any) -> Any:
    """The first `count` lanes of x, then `rest`."""
    kept = builder.fcmp_ordered("<", iota(builder, x), broadcast(builder, count, x.type))
    return where(builder, kept, x, rest)


@primitive(lambda x: VectorType(types.int32, x.lanes))
def truncate(builder: Any, x: Any) -> Any:
    """The lanes as 32-bit integers, whose arithmetic wraps around."""
    return cast(builder, x, ir.VectorType(I32, x.type.count))


def across_lanes(combine: Callable[..., Any]) -> Callable[..., Any]:
    """A primitive that combines all the lanes. Every lane gets the result."""

    def emit(builder: Any, x: Any) -> Any:
        lanes = x.type.count
        for level in range(lanes.bit_length() - 1):
            x = combine(builder, x, shuffle(builder, x, x, [i ^ (1 << level) for i in range(lanes)]))
        return x

    return primitive(_vector_among)(emit)


sum_lanes = across_lanes(ir.IRBuilder.fadd)
max_lanes = across_lanes(maximum)


@primitive(lambda x: x.dtype)
def first_lane(builder: Any, x: Any) -> Any:
    return builder.extract_element(x, I32(0))


@primitive(lambda x: x.dtype)
def sum_of(builder: Any, x: Any) -> Any:
    """The sum of the lanes, as a scalar."""
    return first_lane(builder, sum_lanes(builder, x))


@primitive(types.int64)
def true_lanes(builder: Any, mask: Any) -> Any:
    """A bit for each lane that is set."""
    return builder.zext(builder.bitcast(mask, ir.IntType(mask.type.count)), I64)


@primitive(types.int64)
def lowest_bit(builder: Any, number: Any) -> Any:
    """The position of the lowest bit that is set, or 64."""
    return builder.cttz(number, I1(0))


@primitive(types.boolean)
def is_single(builder: Any, x: Any) -> Any:
    return I1(bits(x.type.element) == 32)


def polynomial(single: Sequence[float], double: Sequence[float]) -> Callable[..., Any]:
    """A primitive for c[0] + c[1] x + ..., with the coefficients for its argument's precision."""

    def emit(builder: Any, x: Any) -> Any:
        *lower, highest = single if bits(x.type.element) == 32 else double
        total = constant(x.type, highest)
        for coefficient in reversed(lower):
            total = fma(builder, total, x, constant(x.type, coefficient))
        return total

    return primitive(_vector_among)(emit)


def _float_format(x: Any) -> tuple[Any, int, int]:
    """The integer vector of the same size, the mantissa's bits and the exponent's bias."""
    mantissa, bias = (23, 127) if bits(x.type.element) == 32 else (52, 1023)
    return ir.VectorType(ir.IntType(bits(x.type.element)), x.type.count), mantissa, bias


@primitive(_vector_among)
def power_of_two(builder: Any, n: Any) -> Any:
    """2**n for whole n. One below the normal range gives 0, and one above gives infinity."""
    integers, mantissa, bias = _float_format(n)
    low_bits = builder.bitcast(builder.fadd(n, constant(n.type, 2.0**mantissa + bias)), integers)
    return builder.bitcast(builder.shl(low_bits, constant(integers, mantissa)), n.type)


@primitive(_vector_among)
def exponent(builder: Any, x: Any) -> Any:
    """floor(log2(x)) for positive, normal x."""
    integers, mantissa, bias = _float_format(x)
    field = builder.lshr(builder.bitcast(x, integers), constant(integers, mantissa))
    return builder.fsub(cast(builder, truncate(builder, field), x.type), constant(x.type, bias))
