"""Entry: random affine and elastic warps of images, by bilinear sampling."""

import math

from .compiler.jit import address_of, inline, kernel
from .compiler.maths import stream_key, uniform
from .compiler.memory import address, at, lanes_of, load, load_at, prefetch, store, store_first, zero
from .compiler.vector import (
    Pointer,
    Vector,
    convert,
    first_lane,
    fma,
    iota,
    keep_first,
    maximum,
    minimum,
    splat,
    truncate,
)
from .input.staging import read_values, sample_at
from .layout import Matrix, Reals, Record, Source, Team, record
from .parallel.pool import work_together
from .parallel.team import claim

IMAGES = 16  # that a thread takes at a time
DRAWS = 128  # room for an image's random numbers: six for the affine map, then two for each knot


@record
class Warp(Record):
    source: Source
    height: int
    width: int
    seed: int
    rotation: float
    zoom: float
    shear: float
    shift: float
    elastic: float
    knots: int
    row_weights: Reals  # knots x height
    column_weights: Reals  # knots x width, padded to whole vectors
    output: Reals
    scratch: Matrix  # a row for each thread
    team: Team


@inline
def _copy_with_border(job: Warp, position: int, image: Pointer, stride: int) -> None:
    """Pixel (y, x) goes to image[(y + 1) * stride + x + 1], amid copies of the top left pixel."""
    source, lanes, like = job.source, lanes_of(image), zero(image)
    pixels = source.data + sample_at(source, position) * source.row_bytes
    following = source.data + sample_at(source, min(position + 1, source.rows - 1)) * source.row_bytes
    for line in range(0, min(source.row_bytes, 4096), 64):
        prefetch(following + line)
    background = splat(first_lane(read_values(source.kind, pixels, 0, 1, like)), like)
    for start in range(0, (job.height + 3) * stride, lanes):
        store(image + start, background)
    for y in range(job.height):
        for x in range(0, job.width, lanes):
            values = read_values(source.kind, pixels, y * job.width + x, job.width - x, like)
            store(image + ((y + 1) * stride + x + 1), keep_first(values, job.width - x, background))


@inline
def _sample(job: Warp, image: Pointer, stride: int, y: Vector, x: Vector) -> Vector:
    y, x = minimum(maximum(y + 1.0, 0.0), job.height + 1), minimum(maximum(x + 1.0, 0.0), job.width + 1)
    top, left = truncate(y), truncate(x)
    down, right, corner = y - convert(top, y), x - convert(left, x), top * stride + left
    a, b = load_at(image, corner), load_at(image + 1, corner)
    c, d = load_at(image + stride, corner), load_at(image + (stride + 1), corner)
    upper, lower = fma(b - a, right, a), fma(d - c, right, c)
    return fma(lower - upper, down, upper)


@inline
def _warp(job: Warp, start: int, stop: int, draws: Pointer) -> None:
    """Warp the images at positions `start:stop` into the same rows of the output."""
    height, width, knots = job.height, job.width, job.knots
    lanes, like = lanes_of(draws), zero(draws)
    padded = (width + lanes - 1) // lanes * lanes
    field = draws + DRAWS
    image, stride = field + 2 * knots * lanes, padded + lanes
    for position in range(start, stop):
        _copy_with_border(job, position, image, stride)
        key = stream_key(job.seed, position)
        for counter in range(0, 6 + 2 * knots * knots, lanes):
            store(draws + counter, uniform(key, counter, like) * 2.0 - 1.0)
        cos, sin = math.cos(job.rotation * draws[0]), math.sin(job.rotation * draws[0])
        zoom_y, zoom_x, shear = 1.0 + job.zoom * draws[1], 1.0 + job.zoom * draws[2], job.shear * draws[3]
        middle_y, middle_x = (height - 1) / 2, (width - 1) / 2
        for column in range(0, width, lanes):
            for line in range(2 * knots):  # each row of knots, spread over these columns; y's field, then x's
                total = like
                for knot in range(knots):
                    weights = load(job.column_weights + (knot * padded + column))
                    total = fma(weights, draws[6 + line * knots + knot], total)
                store(field + line * lanes, total * job.elastic)
            across = (iota(like) + (column - middle_x)) * zoom_x
            base_y = across * sin + (middle_y + job.shift * draws[4])
            base_x = across * cos + (middle_x + job.shift * draws[5])
            for row in range(height):
                y = base_y + (row - middle_y) * (cos * zoom_y + sin * shear)
                x = base_x + (row - middle_y) * (cos * shear - sin * zoom_y)
                for knot in range(knots):
                    weight = job.row_weights[knot * height + row]
                    y = fma(load(field + knot * lanes), weight, y)
                    x = fma(load(field + (knots + knot) * lanes), weight, x)
                target = job.output + ((position * height + row) * width + column)
                store_first(target, _sample(job, image, stride, y, x), width - column)


@kernel
def _take_part(job: Warp, rank: int) -> None:
    while True:
        start, stop = claim(job.team, IMAGES, job.source.rows)
        if start == stop:
            return
        _warp(job, start, stop, at(job.scratch, rank, 0))


def distort(job: Warp, threads: int) -> None:
    work_together(job.team, threads, address_of(_take_part, job, 0), address(job))
