"""The micro-kernel: the one generator of register tiles.

`tile(a, b, c, epilogue, first, last, row, count, panel, height, width)` computes `count` tiles of `height`
rows by `width` panels, downwards from (`row`, `panel`) of c. Each is a sum over d of a(row, d) * b[d, :],
taken in order of d, so a value does not depend on the tile's shape or on zeros that were skipped.

    walk           a(row, d)                 d runs over
    ROWS           a[row, d]                 range(first, last), which begins a panel
    COLUMNS        a[d, row]                 range(first, last); the rows stay within one panel of a
    ROW_MASK       a[row, d]                 the non-zeros in range(first, last), at most SPAN long
    COLUMN_MASK    a[d, row]                 likewise; the first row starts a panel of a
    LIST           the row's listed values   the row's listed indices

The last three have height 1. A sum can be taken in several calls: with `first` above 0 it carries on
from the value in c, and with `last` below `a.depth` it leaves the bare sum there. (In reals, ROWS takes one.)

    epilogue
    AFFINE         an `Affine` record
    AXPY           an `Axpy` record, which must be (1, 0) for a sum in several calls
    SCATTER        the transpose, with no sum: b[d, :] += alpha * a(row, d) * c[row, :], for an `Axpy`

With a `dot`, the values of a and b are 32-bit words of several small integers, `a` is a `Packed` record,
and a call's exact sum is multiplied by a scale for its row and one for its column.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_builtin

from ..compiler.integers import Dot
from ..compiler.jit import declare
from ..compiler.memory import field_pointer, load, prefetch, store
from ..compiler.target import TILES
from ..compiler.vector import I1, I8, I32, I64, broadcast, cast, constant, fma, line_of, maximum, true_lanes
from ..layout import Affine, Axpy, Matrix, Operand, Packed

ROWS, COLUMNS, ROW_MASK, COLUMN_MASK, LIST = "rows", "columns", "row_mask", "column_mask", "list"
AFFINE, AXPY, SCATTER = "affine", "axpy", "scatter"
OPERANDS = "a", "b", "c", "epilogue"
SPAN = 64  # the bits of a mask. So many rows of a strip of b stay in L1
PANELS_AHEAD, ROWS_AHEAD, ENTRIES_AHEAD = 2, 8, 6  # how early to prefetch


class _Tile:
    """Emits the body of the function for one shape."""

    def __init__(
        self, function: Any, real: Any, walk: str, epilogue: str, dot: Dot | None, height: int, width: int
    ) -> None:
        self.builder = ir.IRBuilder(function.append_basic_block())
        *operands, self.first, self.last, self.first_row, self.count, self.panel = function.args
        records = Packed if dot else Operand, Matrix, Matrix, Affine if epilogue == AFFINE else Axpy
        self.bases = dict(zip(OPERANDS, operands, strict=True))
        self.records = dict(zip(OPERANDS, records, strict=True))
        self.reals, self.vector = real.as_pointer(), line_of(real)
        self.lanes, self.walk, self.epilogue = self.vector.count, walk, epilogue
        self.dot, self.height, self.width = dot, height, width
        self.term = line_of(I32) if dot else self.vector
        self.sums = {
            (i, j): cgutils.alloca_once(self.builder, self.term) for i in range(height) for j in range(width)
        }

    def field(self, path: str, of_type: Any = I64) -> Any:
        """Read on entry: LLVM cannot know that the tile's stores leave the record alone."""
        operand, *names = path.split(".")
        base, record, offset = self.bases[operand], self.records[operand], 0
        for name in names:
            offset += getattr(record, name).offset
            record = record.__annotations__[name]
        with self.builder.goto_entry_block():
            return self.builder.load(field_pointer(self.builder, base, offset, of_type))

    def scalar(self, name: str) -> Any:
        return broadcast(self.builder, self.field(f"epilogue.{name}", ir.DoubleType()), self.vector)

    def keeps(self, share: float) -> Any:
        keep = self.field("epilogue.keep", ir.DoubleType())
        return self.builder.fcmp_ordered("==", keep, keep.type(share))

    def resumes(self) -> Any:
        return self.builder.icmp_signed(">", self.first, I64(0))

    def finishes(self) -> Any:
        return self.builder.icmp_signed("==", self.last, self.field("a.depth"))

    def least(self, left: Any, right: Any) -> Any:
        return self.builder.select(self.builder.icmp_signed("<", left, right), left, right)

    def move(self, pointer: Any, count: Any, stride: Any = 1) -> Any:
        count, stride = (I64(x) if isinstance(x, int) else x for x in (count, stride))
        return self.builder.gep(pointer, [self.builder.mul(count, stride)])

    def panels(self, name: str, row: Any = None) -> list[Any]:
        """The strip's panels in b or c, at their top or at `row`."""
        stride = self.field(f"{name}.panel_stride")
        first = self.move(self.field(f"{name}.data", self.reals), self.panel, stride)
        first = first if row is None else self.move(first, row, self.field(f"{name}.row_stride"))
        return [self.move(first, j, stride) for j in range(self.width)]

    def a_at(self, row: Any, column: Any) -> Any:
        builder, lanes = self.builder, I64(self.lanes)
        panel, stride = builder.udiv(column, lanes), builder.sub(self.field("a.matrix.panel_stride"), lanes)
        start = self.move(self.field("a.matrix.data", self.reals), row, lanes)
        return self.move(self.move(start, column), panel, stride)

    def nonzero(self, pointer: Any) -> Any:
        return self.builder.fcmp_unordered("!=", load(self.builder, pointer), constant(self.vector, 0))

    def accumulate(self, a: list[Any], b: list[Any], d: Any, b_stride: Any) -> None:
        """sums += outer(the values at `a`, row d of `b`)"""
        builder, pointers = self.builder, [self.move(panel, d, b_stride) for panel in b]
        lines = [load(builder, pointer) for pointer in pointers]
        for i, pointer in enumerate(a):
            value = broadcast(builder, builder.load(pointer), self.vector)
            for j, line in enumerate(lines):
                total = builder.load(self.sums[i, j])
                if self.epilogue == SCATTER:
                    store(builder, pointers[j], fma(builder, value, total, line))
                elif self.dot:
                    words = (builder.bitcast(operand, self.term) for operand in (value, line))
                    builder.store(self.dot.add(builder, total, *words), self.sums[i, j])
                else:
                    builder.store(fma(builder, value, line, total), self.sums[i, j])

    def start_from_c(self, row: Any) -> None:
        tops = self.panels("c", row)
        for (i, j), total in self.sums.items():
            line = load(self.builder, self.move(tops[j], i, self.field("c.row_stride")))
            scaled = self.epilogue == SCATTER
            self.builder.store(self.builder.fmul(line, self.scalar("alpha")) if scaled else line, total)

    def start_from_offsets(self, b: list[Any], number: Any) -> None:
        builder, row = self.builder, self.builder.add(self.field("a.depth"), number)
        for (_, j), total in self.sums.items():
            if self.dot and self.dot.offsets:
                offsets = load(builder, self.move(b[j], row, self.lanes))
                builder.store(builder.bitcast(offsets, self.term), total)
            else:
                builder.store(constant(self.term, 0), total)

    def walk_panel(self, row: Any, b: list[Any], first: Any, terms: Any) -> None:
        """So many terms, from the start of a panel of a."""
        lanes, b_stride = I64(self.lanes), self.lanes if self.dot else self.field("b.row_stride")
        block, lines = self.a_at(row, first), [self.move(line, first, b_stride) for line in b]
        with cgutils.for_range(self.builder, terms) as d:
            column = self.move(block, d.index)
            self.accumulate(
                [self.move(column, i, lanes) for i in range(self.height)], lines, d.index, b_stride
            )

    def walk_widening(self, row: Any, b: list[Any], widen: Callable[[Any, Any], Any]) -> None:
        """Whole panels have a loop of their own, whose constant length leaves little between them."""
        builder, lanes = self.builder, I64(self.lanes)
        totals = {key: cgutils.alloca_once(builder, self.term, zfill=True) for key in self.sums}

        def add_panel(number: Any, terms: Any) -> None:
            self.start_from_offsets(b, number)
            self.walk_panel(row, b, builder.mul(number, lanes), terms)
            for key, total in totals.items():
                wide = widen(builder, builder.load(self.sums[key]))
                builder.store(builder.add(builder.load(total), wide), total)

        whole, rest = builder.udiv(self.last, lanes), builder.urem(self.last, lanes)
        with cgutils.for_range(builder, whole) as panel:
            add_panel(panel.index, lanes)
        with builder.if_then(builder.icmp_signed(">", rest, I64(0))):
            add_panel(whole, rest)
        for key, total in totals.items():
            builder.store(builder.load(total), self.sums[key])

    def walk_rows(self, row: Any) -> None:
        builder, lanes, b = self.builder, I64(self.lanes), self.panels("b")
        if self.dot and self.dot.widen:
            self.walk_widening(row, b, self.dot.widen)
        else:
            self.start_from_offsets(b, I64(0))
            with cgutils.for_range_slice(builder, self.first, self.last, lanes) as (done, _):
                upcoming = self.move(self.a_at(row, done), PANELS_AHEAD, self.field("a.matrix.panel_stride"))
                for i in range(self.height):  # a jump that no hardware prefetcher foresees
                    prefetch(builder, self.move(upcoming, i, lanes))
                self.walk_panel(row, b, done, self.least(builder.sub(self.last, done), lanes))
        self.write(row)

    def walk_columns(self, row: Any) -> None:
        a, b = self.a_at(I64(0), row), self.panels("b")
        if not self.dot:
            with self.builder.if_then(self.resumes()):
                self.start_from_c(row)
        with cgutils.for_range(self.builder, self.last, self.first) as d:
            line = self.move(a, d.index, self.lanes)
            self.accumulate([self.move(line, i) for i in range(self.height)], b, d.index, self.lanes)
        self.write(row)

    @contextmanager
    def set_bits(self, row: Any, mask: Any) -> Iterator[Any]:
        """A row's loop over the bits of a mask, between the start of its sum and its epilogue."""
        builder, resumed = self.builder, self.resumes()
        any_set = builder.icmp_unsigned("!=", mask, I64(0))
        if self.epilogue == AFFINE:  # whether c is right as it is, if there is nothing to add
            settled = builder.and_(resumed, builder.not_(self.finishes()))
        else:
            settled = builder.or_(resumed, self.keeps(1))
        with builder.if_then(builder.or_(any_set, builder.not_(settled))):
            for pointer in self.panels("c", builder.add(row, I64(2))):
                prefetch(builder, pointer)
            with builder.if_then(resumed):
                self.start_from_c(row)
            with builder.if_then(any_set):
                before, loop = builder.block, builder.append_basic_block()
                builder.branch(loop)
                builder.position_at_end(loop)
                left = builder.phi(I64)
                yield builder.cttz(left, I1(1))
                rest, after = builder.and_(left, builder.sub(left, I64(1))), builder.append_basic_block()
                left.add_incoming(mask, before)
                left.add_incoming(rest, builder.block)
                builder.cbranch(builder.icmp_unsigned("!=", rest, I64(0)), loop, after)
                builder.position_at_end(after)
            self.write(row)

    def row_mask(self, row: Any) -> Any:
        builder, first, depth, mask = self.builder, self.first, self.last, I64(0)
        last_panel = builder.and_(builder.sub(depth, I64(1)), I64(-self.lanes))
        for bit in range(0, SPAN, self.lanes):
            line = self.a_at(row, self.least(builder.add(first, I64(bit)), last_panel))
            prefetch(builder, self.move(line, ROWS_AHEAD, self.lanes))
            bits = true_lanes(builder, self.nonzero(line))
            mask = builder.or_(mask, builder.shl(bits, I64(bit)))
        return builder.and_(mask, builder.lshr(I64(-1), builder.sub(builder.add(first, I64(SPAN)), depth)))

    def walk_row_mask(self, row: Any) -> None:
        builder, first, upcoming = self.builder, self.first, cgutils.alloca_once(self.builder, I64)
        with builder.if_then(builder.icmp_signed("==", row, self.first_row)):
            builder.store(self.row_mask(row), upcoming)
        mask = builder.load(upcoming)
        # A row early, so that the loop's start need not wait for it. A matrix has a spare row.
        # The empty instruction keeps LLVM from moving the work down to where the mask is used.
        following = self.row_mask(builder.add(row, I64(1)))
        builder.store(builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [following], True), upcoming)
        a, b = self.a_at(row, first), self.panels("b", first)
        stride = builder.sub(self.field("a.matrix.panel_stride"), I64(self.lanes))
        with self.set_bits(row, mask) as d:
            value = self.move(self.move(a, d), builder.udiv(d, I64(self.lanes)), stride)
            self.accumulate([value], b, d, self.field("b.row_stride"))

    def walk_column_mask(self, row: Any) -> None:
        builder, first, lanes = self.builder, self.first, I64(self.lanes)
        a, lane, span = self.a_at(first, row), builder.urem(row, lanes), builder.sub(self.last, first)
        integers = ir.VectorType(I32, self.lanes)
        halves = [cgutils.alloca_once(builder, integers) for _ in range(2)]
        with builder.if_then(builder.icmp_signed("==", lane, I64(0))):  # the masks of a panel's columns
            for top, half in zip((0, SPAN // 2), halves, strict=True):
                bits, bottom = cgutils.alloca_once(builder, integers), self.least(span, I64(top + SPAN // 2))
                builder.store(constant(integers, 0), bits)
                with cgutils.for_range(builder, builder.sub(bottom, I64(top))) as up:
                    line = self.move(a, builder.sub(builder.sub(bottom, up.index), I64(1)), lanes)
                    prefetch(builder, self.move(line, self.field("a.matrix.panel_stride")))
                    doubled = builder.shl(builder.load(bits), constant(integers, 1))
                    builder.store(builder.sub(doubled, builder.sext(self.nonzero(line), integers)), bits)
                builder.store(builder.load(bits), half)
        low, high = (
            builder.zext(builder.load(self.move(builder.bitcast(half, I32.as_pointer()), lane)), I64)
            for half in halves
        )
        b = self.panels("b", first)
        with self.set_bits(row, builder.or_(low, builder.shl(high, I64(SPAN // 2)))) as d:
            self.accumulate([self.move(a, d, lanes)], b, d, lanes)

    def walk_list(self, row: Any) -> None:
        builder, b, b_stride = self.builder, self.panels("b"), self.field("b.row_stride")
        start, stop = (
            builder.load(self.move(self.field(f"a.lists.{end}", I64.as_pointer()), row))
            for end in ("start", "stop")
        )
        index, value = self.field("a.lists.index", I32.as_pointer()), self.field("a.lists.value", self.reals)
        if self.epilogue == SCATTER:
            self.start_from_c(row)
        last = builder.sub(stop, I64(1))

        def entry_at(step: Any) -> tuple[Any, Any]:
            # A scatter goes backwards: the product before it left the end of the list in the cache.
            entry = builder.sub(builder.add(start, last), step) if self.epilogue == SCATTER else step
            return self.move(value, entry), cast(builder, builder.load(self.move(index, entry)), I64)

        with cgutils.for_range(builder, stop, start) as step:
            with builder.if_then(builder.icmp_signed(">", self.count, I64(1))):  # one row's weights are near
                _, upcoming = entry_at(self.least(builder.add(step.index, I64(ENTRIES_AHEAD)), last))
                for panel in b:
                    prefetch(builder, self.move(panel, upcoming, b_stride))
            a, d = entry_at(step.index)
            self.accumulate([a], b, d, b_stride)
        self.write(row)

    def store_sums(self, row: Any, value: Callable[[Any, Any, int], Any]) -> None:
        """c = value(sum, pointer into c, panel in the tile)"""
        stride = self.lanes if self.walk == ROWS else self.field("c.row_stride")
        tops = [self.move(panel, row, stride) for panel in self.panels("c")]
        for (i, j), total in self.sums.items():
            pointer = self.move(tops[j], i, stride)
            total = self.builder.load(total)
            total = self.as_reals(total, self.builder.add(row, I64(i)), j, pointer) if self.dot else total
            store(self.builder, pointer, value(total, pointer, j))

    def as_reals(self, total: Any, row: Any, j: int, c: Any) -> Any:
        """An integer sum, scaled, and added to what earlier calls left at `c`."""
        builder = self.builder
        row_scale = builder.load(self.move(self.field("a.row_scales", self.reals), row))
        column_scales = self.move(self.field("a.column_scales", self.reals), j, self.lanes)
        scaled = builder.fmul(cast(builder, total, self.vector), broadcast(builder, row_scale, self.vector))
        earlier = builder.select(self.resumes(), load(builder, c), constant(self.vector, 0))
        return fma(builder, scaled, load(builder, column_scales), earlier)

    def write(self, row: Any) -> None:
        if self.epilogue != AFFINE or not (self.dot or self.walk == ROW_MASK):
            self.apply_epilogue(row)
            return
        with self.builder.if_else(self.finishes()) as (then, otherwise):
            with then:
                self.apply_epilogue(row)
            with otherwise:
                self.store_sums(row, lambda total, *_: total)

    def apply_epilogue(self, row: Any) -> None:
        builder = self.builder
        if self.epilogue == AFFINE:
            floor, column = self.scalar("floor"), builder.mul(self.panel, I64(self.lanes))
            firsts = [
                self.move(self.field(f"epilogue.{name}", self.reals), column) for name in ("scale", "shift")
            ]
            terms = [[load(builder, self.move(p, j, self.lanes)) for p in firsts] for j in range(self.width)]
            self.store_sums(row, lambda total, _, j: maximum(builder, fma(builder, total, *terms[j]), floor))
        elif self.epilogue == AXPY:
            alpha, keep = self.scalar("alpha"), self.scalar("keep")
            with builder.if_else(self.keeps(0)) as (then, otherwise):
                with then:
                    self.store_sums(row, lambda total, c, _: builder.fmul(total, alpha))
                with otherwise:
                    self.store_sums(
                        row,
                        lambda total, c, _: fma(builder, total, alpha, builder.fmul(keep, load(builder, c))),
                    )

    def emit(self) -> None:
        builder = self.builder
        with cgutils.for_range(builder, self.count) as tile:
            down = builder.mul(tile.index, I64(self.height))
            if self.epilogue == SCATTER:
                down = builder.sub(builder.sub(self.count, I64(1)), down)
            row = builder.add(self.first_row, down)
            for total in self.sums.values():
                builder.store(constant(self.term, 0), total)
            getattr(self, f"walk_{self.walk}")(row)
        builder.ret_void()


def generate(walk: str, epilogue: str, dot: Dot | None = None) -> Callable[..., None]:
    """The primitive for one walk and epilogue: a switch over a function for each shape."""
    heights, widest = (TILES.heights, TILES.width) if walk in (ROWS, COLUMNS) else ((1,), TILES.sparse_width)
    function_type = ir.FunctionType(ir.VoidType(), [I8.as_pointer()] * 4 + [I64] * 5)

    def tile(*arguments: Any) -> None:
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
                _Tile(function, real, walk, epilogue, dot, rows, panels).emit()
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
