"""Unchecked access to memory from kernels: pointers, the records of `layout`, and vector loads."""

import ctypes
import operator
from collections.abc import Callable
from typing import Any, get_args

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.datamodel import default_manager
from numba.core.imputils import lower_builtin, lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import NativeValue, models, register_model, unbox

from ..layout import PANEL_BYTES, Affine, Axpy, Int8, Matrix, Operand, Packed
from .jit import Function, declare, inline, primitive
from .vector import I8, I32, I64, Pointer, VectorType, bits, broadcast, call, cast, constant, line_of, suffix

_ARRAY_DATA = default_manager[types.uint8[:]].get_field_position("data")


def _typed(decorator: Callable[[Function], Function]) -> Callable[[Function], Function]:
    """Numba's decorators have no annotations."""
    return decorator


class PointerType(types.Type):  # type: ignore[misc]
    """`p[i]` is a value and `p + i` a pointer."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Pointer({dtype})")


class RecordType(types.Type):  # type: ignore[misc]
    """A reference to a record whose `Reals` are `real`. `r[i]` is the i-th record from it."""

    def __init__(self, record: Any, real: Any) -> None:
        self.record, self.real = record, real
        super().__init__(f"{record.__name__}({real})")

    def field(self, name: str) -> Any:
        hint = self.record.__annotations__[name]
        if hint in (int, bool, float):
            return types.float64 if hint is float else types.int64
        target = get_args(hint)[1] if get_args(hint) else hint
        if isinstance(target, str):
            return PointerType(self.real if target == "real" else getattr(types, target))
        return RecordType(target, self.real)

    def embeds(self, name: str) -> bool:
        """Whether a field's value is a reference to something that lies within the record."""
        return isinstance(dict(self.record._fields_)[name](), ctypes.Structure | ctypes.Array)


@register_model(PointerType)
class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pointer: PointerType) -> None:
        super().__init__(manager, pointer, manager.lookup(pointer.dtype).get_value_type().as_pointer())


@register_model(RecordType)
class _RecordModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, record: RecordType) -> None:
        super().__init__(manager, record, I8.as_pointer())


@infer_getattr
class _Fields(AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, record: RecordType, name: str) -> Any:
        return record.field(name)


def field_pointer(builder: Any, base: Any, offset: int, to: Any) -> Any:
    return builder.bitcast(builder.gep(base, [I64(offset)]), to.as_pointer())


@_typed(lower_getattr_generic(RecordType))
def _get_field(context: Any, builder: Any, record: RecordType, base: Any, name: str) -> Any:
    offset, value_type = getattr(record.record, name).offset, context.get_value_type(record.field(name))
    if record.embeds(name):
        return field_pointer(builder, base, offset, value_type.pointee)
    return builder.load(field_pointer(builder, base, offset, value_type))


def _contents(builder: Any, record: Any, size: int) -> Any:
    return field_pointer(builder, record, 0, ir.ArrayType(I64, size // 8))


@_typed(lower_setattr_generic(RecordType))
def _set_field(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    (record, given), (base, value) = signature.args, values
    field = getattr(record.record, name)
    value = context.cast(builder, value, given, record.field(name))
    if record.embeds(name):  # a copy
        value = builder.load(_contents(builder, value, field.size))
    builder.store(value, field_pointer(builder, base, field.offset, value.type))


def _constructor(record: Any) -> None:
    """Let kernels call `record` as Python does. The result lasts until the calling function returns."""

    def result(*fields: Any) -> RecordType:
        reals = (getattr(field, "real", None) or getattr(field, "dtype", None) for field in fields)
        return RecordType(record, next(filter(None, reals), None))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        room = cgutils.alloca_once(builder, ir.ArrayType(I64, ctypes.sizeof(record) // 8), zfill=True)
        base = builder.bitcast(room, I8.as_pointer())
        for name, given, value in zip(record.__annotations__, signature.args, values, strict=False):
            _set_field(context, builder, types.none(signature.return_type, given), (base, value), name)
        return base

    declare(record, result)
    lower_builtin(record, types.VarArg(types.Any))(lower)


for _record in Matrix, Operand, Packed, Int8, Affine, Axpy:
    _constructor(_record)


def _step(builder: Any, pointer: Any, count: Any) -> Any:
    return builder.gep(pointer, [cast(builder, count, I64)])


def _if_pointer(result: Any) -> Any:
    return lambda first, *rest: result(first) if isinstance(first, PointerType) else None


for _add in operator.add, operator.iadd:
    declare(_add, _if_pointer(lambda pointer: pointer))
    lower_builtin(_add, PointerType, types.Integer)(lambda _, builder, __, values: _step(builder, *values))
declare(operator.getitem, _if_pointer(lambda pointer: pointer.dtype))
declare(operator.setitem, _if_pointer(lambda pointer: types.none))
declare(operator.getitem, lambda record, index: record if isinstance(record, RecordType) else None)
declare(operator.setitem, lambda record, index, value: types.none if isinstance(record, RecordType) else None)


@_typed(lower_builtin(operator.getitem, PointerType, types.Integer))
def _get_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(_step(builder, *values), align=1)


@_typed(lower_builtin(operator.setitem, PointerType, types.Integer, types.Any))
def _set_item(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    pointer, index, value = values
    builder.store(cast(builder, value, pointer.type.pointee), _step(builder, pointer, index))
    return context.get_dummy_value()


@_typed(lower_builtin(operator.getitem, RecordType, types.Integer))
def _get_record(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    size = I64(ctypes.sizeof(signature.args[0].record))
    return _step(builder, values[0], builder.mul(values[1], size))


@_typed(lower_builtin(operator.setitem, RecordType, types.Integer, RecordType))
def _set_record(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    size, target = ctypes.sizeof(signature.args[0].record), _get_record(context, builder, signature, values)
    builder.store(builder.load(_contents(builder, values[2], size)), _contents(builder, target, size))
    return context.get_dummy_value()


@_typed(unbox(RecordType))
def _from_address(record: RecordType, address: Any, python: Any) -> Any:
    """Python passes a record to an entry by its address."""
    return NativeValue(python.pyapi.long_as_voidptr(address))


def _line(pointer: PointerType, *rest: Any) -> VectorType:
    return VectorType(pointer.dtype, PANEL_BYTES * 8 // pointer.dtype.bitwidth)


@primitive(types.boolean)
def is_set(builder: Any, pointer: Any) -> Any:
    return cgutils.is_not_null(builder, pointer)


@primitive(types.int64)
def address(builder: Any, reference: Any) -> Any:
    return builder.ptrtoint(reference, I64)


@primitive(lambda value: PointerType(value.dtype))
def on_stack(builder: Any, value: Any) -> Any:
    """A pointer to a copy of a vector, which lasts until the calling function returns."""
    return builder.bitcast(cgutils.alloca_once_value(builder, value), value.type.element.as_pointer())


@primitive(types.int64)
def lanes_of(builder: Any, pointer: Any) -> Any:
    return I64(line_of(pointer.type.pointee).count)


@primitive(_line)
def zero(builder: Any, pointer: Any) -> Any:
    """Zeros, in the vector type that `load(pointer)` has."""
    return constant(line_of(pointer.type.pointee), 0)


@primitive(_line)
def load(builder: Any, pointer: Any) -> Any:
    return builder.load(builder.bitcast(pointer, line_of(pointer.type.pointee).as_pointer()), align=1)


@primitive(types.none)
def store(builder: Any, pointer: Any, value: Any) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=1)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    integers = ir.VectorType(I32, lanes)
    count = builder.select(builder.icmp_signed("<", count, I64(lanes)), count, I64(lanes))
    return builder.icmp_signed("<", constant(integers, range(lanes)), broadcast(builder, count, integers))


def _load_first(builder: Any, pointer: Any, count: Any, vector: Any) -> Any:
    pointer, mask = builder.bitcast(pointer, vector.as_pointer()), _first_lanes(builder, count, vector.count)
    name = f"llvm.masked.load.{suffix(vector)}.p0"
    return call(builder, name, vector, pointer, I32(1), mask, constant(vector, 0))


@primitive(_line)
def load_first(builder: Any, pointer: Any, count: Any) -> Any:
    """Up to `count` values, then zeros. Reads nothing past them."""
    return _load_first(builder, pointer, count, line_of(pointer.type.pointee))


@primitive(types.none)
def store_first(builder: Any, pointer: Any, value: Any, count: Any) -> None:
    mask = _first_lanes(builder, count, value.type.count)
    pointer = builder.bitcast(pointer, value.type.as_pointer())
    call(builder, f"llvm.masked.store.{suffix(value.type)}.p0", ir.VoidType(), value, pointer, I32(1), mask)


def _converting_load(element: Any) -> Any:
    """A primitive for up to `count` values from `column` of a row of bytes, converted to `like`."""

    def emit(builder: Any, row: Any, column: Any, count: Any, like: Any) -> Any:
        vector = ir.VectorType(element, like.type.count)
        pointer = builder.gep(row, [builder.mul(column, I64(bits(element) // 8))])
        return cast(builder, _load_first(builder, pointer, count, vector), like.type)

    return primitive(lambda row, column, count, like: like)(emit)


load_uint8, load_float32, load_float64 = map(_converting_load, (I8, ir.FloatType(), ir.DoubleType()))


@primitive(_line)
def load_at(builder: Any, pointer: Any, indices: Any) -> Any:
    """pointer[indices], lane by lane."""
    result = line_of(pointer.type.pointee)(ir.Undefined)
    for lane in map(I32, range(indices.type.count)):
        value = builder.load(_step(builder, pointer, builder.extract_element(indices, lane)))
        result = builder.insert_element(result, value, lane)
    return result


@primitive(types.none)
def prefetch(builder: Any, pointer: Any) -> None:
    """Ask for a cache line. Any address is allowed."""
    pointer = builder.bitcast(pointer, I8.as_pointer())
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


@primitive(lambda array, like: like)
def data_of(builder: Any, array: Any, like: Any) -> Any:
    """An array's first element, as a pointer of the type of `like`."""
    return builder.bitcast(builder.extract_value(array, _ARRAY_DATA), like.type)


@inline
def at(matrix: Matrix, row: int, panel: int) -> Pointer:
    return matrix.data + (row * matrix.row_stride + panel * matrix.panel_stride)
