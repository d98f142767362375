"""Entries: the steps of a table model around its networks, whose many small array operations would cost a
single record more than the networks do. `fastmlp.tabular` explains each.
"""

import math
from typing import Annotated, Any

from .compiler.jit import inline
from .compiler.memory import data_of, lanes_of, load, store, zero
from .compiler.vector import Pointer, Vector, fma, sqrt, sum_of
from .layout import Doubles, Indices, Ints, Record, record

# Matrices of other types than an entry's own.
Singles = Annotated[Any, "float32", "matrix"]
Codes = Annotated[Any, "int32", "matrix"]
Flags = Annotated[Any, "uint8", "matrix"]


@record
class Code(Record):
    """How a table's columns become a network's input."""

    center: Doubles
    scale: Doubles
    reach: float
    furthest: float
    gap_count: int
    gaps: Ints
    ramp_count: int
    ramped: Ints
    starts: Doubles
    spans: Doubles
    at_center: Doubles
    height: float
    cross_count: int
    crosses: Ints
    stride: int
    key_count: int
    keys: Ints
    value_count: int  # for each key
    values: Doubles


@record
class Cells(Record):
    """Neighbours. `width` values make a point and `size` members a cell, both padded to whole vectors."""

    width: int
    input_count: int
    inputs: Ints
    projection: Doubles
    count: int
    centers: Doubles
    points: Doubles
    size: int
    members: Indices
    slopes: Doubles  # (cells, outputs, size)
    intercepts: Doubles
    softness: float
    same: float


@inline
def _place(code: Code, key: int) -> int:
    """Among the sorted keys, or just past them."""
    low, high = 0, code.key_count
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if code.keys[middle] < key else (low, middle)
    return low if low < code.key_count and code.keys[low] == key else code.key_count


def encode(code: Code, measures: Any, flags: Flags, levels: Codes, X: Singles) -> None:
    for row in range(len(X)):
        at = measures.shape[1]
        for i in range(at):
            z = (measures[row, i] - code.center[i]) / code.scale[i]
            z = 0.0 if math.isnan(z) else min(max(z, -code.furthest), code.furthest)
            X[row, i] = z / math.sqrt(1 + (z / code.reach) ** 2)
        for i in range(code.gap_count):
            X[row, at + i] = math.isnan(measures[row, code.gaps[i]])
        at += code.gap_count
        for i in range(code.ramp_count):
            rise = (measures[row, code.ramped[i]] - code.starts[i]) / code.spans[i]
            rise = code.at_center[i] if math.isnan(rise) else min(max(rise, 0.0), 1.0)
            X[row, at + i] = (rise - code.at_center[i]) * code.height
        at += code.ramp_count
        for i in range(flags.shape[1]):
            X[row, at + i] = flags[row, i]
        at += flags.shape[1]
        for cross in range(code.cross_count):
            first, second = levels[row, code.crosses[2 * cross]], levels[row, code.crosses[2 * cross + 1]]
            place = _place(code, (cross * code.stride + first + 1) * code.stride + second + 1)
            for i in range(code.value_count):
                X[row, at + cross * code.value_count + i] = code.values[place * code.value_count + i]


@inline
def _plus_square(total: Vector, difference: Vector) -> Vector:
    return fma(difference, difference, total)


@inline
def _square_distance(a: Pointer, b: Pointer, width: int) -> float:
    total = zero(a)
    for i in range(0, width, lanes_of(a)):
        total = _plus_square(total, load(a + i) - load(b + i))
    return float(sum_of(total))


@inline
def _four_squares(points: Pointer, member: Pointer, width: int, squares: Pointer, step: int) -> None:
    """The squared distances from four consecutive points, written `step` apart."""
    a = b = c = d = zero(points)
    for i in range(0, width, lanes_of(points)):
        x = load(member + i)
        a, b = _plus_square(a, load(points + i) - x), _plus_square(b, load(points + width + i) - x)
        c = _plus_square(c, load(points + 2 * width + i) - x)
        d = _plus_square(d, load(points + 3 * width + i) - x)
    squares[0], squares[step] = sum_of(a), sum_of(b)
    squares[2 * step], squares[3 * step] = sum_of(c), sum_of(d)


def locate(cells: Cells, X: Singles, points: Any, homes: Codes) -> None:
    """Add each row's projection to its point, and find the cell with the nearest centre."""
    width = cells.width
    for row in range(len(X)):
        point, least = data_of(points, cells.points) + row * width, math.inf
        for i in range(cells.input_count):
            x = X[row, cells.inputs[i]]
            if x != 0:
                for j in range(0, width, lanes_of(point)):
                    store(point + j, fma(load(cells.projection + i * width + j), x, load(point + j)))
        for cell in range(cells.count):
            square = _square_distance(point, cells.centers + cell * width, width)
            if square < least:
                least, homes[row, 0] = square, cell


@inline
def _dot(a: Pointer, b: Pointer, count: int) -> float:
    total = zero(a)
    for i in range(0, count, lanes_of(a)):
        total = fma(load(a + i), load(b + i), total)
    return float(sum_of(total))


def estimate(cells: Cells, points: Any, homes: Codes, estimates: Any, repeats: Codes, scratch: Any) -> None:
    """intercept + slopes . distances to the members of each point's cell, and the member that it repeats.

    Consecutive points of one cell, as many as `scratch` has rows, share each reading of a member. They go
    four at a time, so `points` has three spare rows and `scratch` a multiple of four.
    """
    width, size, outputs, start = cells.width, cells.size, estimates.shape[1], 0
    asked, squares = data_of(points, cells.points), data_of(scratch, cells.points)
    while start < len(homes):
        cell, count = homes[start, 0], 1
        while count < min(len(scratch), len(homes) - start) and homes[start + count, 0] == cell:
            count += 1
        members = cells.members + cell * size
        for i in range(size):
            member = cells.points + members[i] * width
            for j in range(0, count, 4):
                _four_squares(asked + (start + j) * width, member, width, squares + j * size + i, size)
        for j in range(count):
            least = cells.same
            for i in range(size):
                if squares[j * size + i] < least:
                    least, repeats[start + j, 0] = squares[j * size + i], members[i]
        for i in range(0, count * size, lanes_of(squares)):
            store(squares + i, sqrt(load(squares + i) + cells.softness))
        for j in range(count):
            for k in range(outputs):
                total = _dot(cells.slopes + (cell * outputs + k) * size, squares + j * size, size)
                estimates[start + j, k] = cells.intercepts[cell * outputs + k] + total
        start += count


def mix(outputs: Any, pooling: Any, shares: Any, exponential: int, normalised: int, mixed: Any) -> None:
    """Add each family's share of link(pooling @ outputs). The members' rows of `outputs` follow each other.

    The last row of `mixed` is scratch.
    """
    rows, width = len(mixed) - 1, mixed.shape[1]
    for row in range(rows):
        for family in range(len(pooling)):
            top, total = -math.inf, 0.0
            for k in range(width):
                z = 0.0
                for member in range(pooling.shape[1]):
                    z += pooling[family, member] * outputs[member * rows + row, k]
                mixed[rows, k], top = z, max(top, z)
            for k in range(width if exponential else 0):
                mixed[rows, k] = math.exp(mixed[rows, k] - (top if normalised else 0.0))
                total += mixed[rows, k]
            for k in range(width):
                mixed[row, k] += shares[family, 0] * mixed[rows, k] / (total if normalised else 1.0)
