"""The micro-kernel: the one generator of register tiles.

`tile(product, row, count, panel, height, width)` computes `count` tiles of `height` rows by `width`
panels, downwards from (`row`, `panel`) of `product.c`. Each is a sum over d of a(row, d) * b[d, :],
taken in order of d, so a value does not depend on the tile's shape or on zeros that were skipped.

    walk      a(row, d)                 d runs over
    ROWS      a[row, d]                 range(depth)
    COLUMNS   a[d, row]                 range(depth); the rows stay within one panel of a
    LIST      the row's listed values   the row's listed indices; height is 1

    epilogue  c becomes
    AFFINE    max(sum * scale + shift, floor), with a scale and a shift for each column
    AXPY      alpha * sum + keep * c; c is not read if keep is 0
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin

from .jit import declare
from .layout import Product
from .memory import field_pointer, load, prefetch, store
from .target import TILES
from .vector import I8, I32, I64, broadcast, cast, constant, fma, line_of, maximum

ROWS, COLUMNS, LIST = "rows", "columns", "list"
AFFINE, AXPY = "affine", "axpy"


class _Tile:
    """Emits the body of the function for one shape."""

    def __init__(self, function: Any, real: Any, walk: str, height: int, width: int) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        self.product, self.first_row, self.count, self.panel = function.args
        self.reals, self.vector = real.as_pointer(), line_of(real)
        self.lanes, self.walk, self.height, self.width = self.vector.count, walk, height, width
        self.sums = {
            (i, j): cgutils.alloca_once(self.builder, self.vector)
            for i in range(height)
            for j in range(width)
        }

    def field(self, path: str, of_type: Any = I64) -> Any:
        record, offset = Product, 0
        for name in path.split("."):
            offset += getattr(record, name).offset
            record = record.__annotations__[name]
        return self.builder.load(field_pointer(self.builder, self.product, offset, of_type))

    def scalar(self, name: str) -> Any:
        return broadcast(self.builder, self.field(name, ir.DoubleType()), self.vector)

    def move(self, pointer: Any, count: Any, stride: Any = 1) -> Any:
        count, stride = (I64(x) if isinstance(x, int) else x for x in (count, stride))
        return self.builder.gep(pointer, [self.builder.mul(count, stride)])

    def panels(self, name: str) -> list[Any]:
        stride = self.field(f"{name}.panel_stride")
        first = self.move(self.field(f"{name}.data", self.reals), self.panel, stride)
        return [self.move(first, j, stride) for j in range(self.width)]

    def accumulate(self, a: list[Any], b: list[Any], d: Any, b_stride: Any) -> None:
        """sums += outer(the values at `a`, row d of `b`)"""
        builder = self.builder
        lines = [load(builder, self.move(panel, d, b_stride)) for panel in b]
        for i, pointer in enumerate(a):
            value = broadcast(builder, builder.load(pointer), self.vector)
            for j, line in enumerate(lines):
                builder.store(fma(builder, value, line, builder.load(self.sums[i, j])), self.sums[i, j])

    def walk_rows(self, row: Any) -> None:
        builder, lanes, depth = self.builder, I64(self.lanes), self.field("depth")
        b, b_stride, a_stride = self.panels("b"), self.field("b.row_stride"), self.field("a.panel_stride")
        a = self.move(self.field("a.data", self.reals), row, lanes)
        with cgutils.for_range_slice(builder, I64(0), depth, lanes) as (done, panel):
            block, left = self.move(a, panel, a_stride), builder.sub(depth, done)
            for i in range(self.height):  # the next tile's rows, which no hardware prefetcher foresees
                prefetch(builder, self.move(block, self.height + i, lanes))
            lines = [self.move(line, done, b_stride) for line in b]
            with cgutils.for_range(
                builder, builder.select(builder.icmp_signed("<", left, lanes), left, lanes)
            ) as d:
                column = self.move(block, d.index)
                self.accumulate(
                    [self.move(column, i, lanes) for i in range(self.height)], lines, d.index, b_stride
                )

    def walk_columns(self, row: Any) -> None:
        builder, lanes, b = self.builder, I64(self.lanes), self.panels("b")
        a = self.move(
            self.field("a.data", self.reals), builder.udiv(row, lanes), self.field("a.panel_stride")
        )
        a = self.move(a, builder.urem(row, lanes))
        with cgutils.for_range(builder, self.field("depth")) as d:
            line = self.move(a, d.index, lanes)
            self.accumulate([self.move(line, i) for i in range(self.height)], b, d.index, lanes)

    def walk_list(self, row: Any) -> None:
        builder, b, b_stride = self.builder, self.panels("b"), self.field("b.row_stride")
        start, stop = (
            builder.load(self.move(self.field(f"lists.{end}", I64.as_pointer()), row))
            for end in ("start", "stop")
        )
        index, value = self.field("lists.index", I32.as_pointer()), self.field("lists.value", self.reals)
        with cgutils.for_range(builder, stop, start) as entry:
            d = cast(builder, builder.load(self.move(index, entry.index)), I64)
            self.accumulate([self.move(value, entry.index)], b, d, b_stride)

    def write(self, row: Any, value: Callable[[Any, Any, int], Any]) -> None:
        """c = value(sum, pointer into c, panel in the tile)"""
        stride = self.lanes if self.walk == ROWS else self.field("c.row_stride")
        tops = [self.move(panel, row, stride) for panel in self.panels("c")]
        for (i, j), total in self.sums.items():
            pointer = self.move(tops[j], i, stride)
            store(self.builder, pointer, value(self.builder.load(total), pointer, j))

    def write_affine(self, row: Any) -> None:
        builder, floor = self.builder, self.scalar("floor")
        firsts = [
            self.move(self.field(name, self.reals), self.panel, self.lanes) for name in ("scale", "shift")
        ]
        terms = [[load(builder, self.move(p, j, self.lanes)) for p in firsts] for j in range(self.width)]
        self.write(row, lambda total, _, j: maximum(builder, fma(builder, total, *terms[j]), floor))

    def write_axpy(self, row: Any) -> None:
        builder, alpha, keep = self.builder, self.scalar("alpha"), self.scalar("keep")
        overwrite = builder.fcmp_ordered("==", self.field("keep", ir.DoubleType()), ir.DoubleType()(0))
        with builder.if_else(overwrite) as (then, otherwise):
            with then:
                self.write(row, lambda total, c, _: builder.fmul(total, alpha))
            with otherwise:
                self.write(
                    row, lambda total, c, _: fma(builder, total, alpha, builder.fmul(keep, load(builder, c)))
                )

    def emit(self, epilogue: str) -> None:
        builder = self.builder
        with cgutils.for_range(builder, self.count) as tile:
            row = builder.add(self.first_row, builder.mul(tile.index, I64(self.height)))
            for total in self.sums.values():
                builder.store(constant(self.vector, 0), total)
            getattr(self, f"walk_{self.walk}")(row)
            getattr(self, f"write_{epilogue}")(row)
        builder.ret_void()


def generate(walk: str, epilogue: str) -> Callable[..., None]:
    """The primitive for one walk and epilogue: a switch over a function for each shape."""
    heights, widest = ((1,), TILES.list_width) if walk == LIST else (TILES.heights, TILES.width)
    function_type = ir.FunctionType(ir.VoidType(), [I8.as_pointer(), I64, I64, I64])

    def tile(product: Product, row: int, count: int, panel: int, height: int, width: int) -> None:
        raise TypeError("tiles run only inside compiled code")

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        real = context.get_value_type(signature.args[0].real)
        *arguments, height, width = values
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(height, I64(widest)), width), done)
        for rows in heights:
            for panels in range(1, widest + 1):
                function = ir.Function(
                    builder.module, function_type, f"tile_{walk}_{epilogue}_{rows}x{panels}"
                )
                function.linkage = "internal"
                function.attributes.add("noinline")
                _Tile(function, real, walk, rows, panels).emit(epilogue)
                case = builder.append_basic_block()
                switch.add_case(I64(rows * widest + panels), case)
                builder.position_at_end(case)
                builder.call(function, arguments)
                builder.branch(done)
        builder.position_at_end(done)
        return context.get_dummy_value()

    declare(tile, lambda *arguments: types.none)
    lower_builtin(tile, types.VarArg(types.Any))(lower)
    return tile
