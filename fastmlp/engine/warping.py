"""Running the distortion kernel."""

import ctypes
import math

import numpy as np

from ..data.rows import Array, Data
from ..kernels import layout
from ..kernels.distort import DRAWS
from ..kernels.entries import compiled, distort
from ..spec.distortion import KNOTS, Distortion, knot_weights
from . import sources, threads
from .buffers import Arena, address, ceil_div
from .pool import POOL

SECONDS_A_PIXEL = 2e-9


def warp(data: Data, distortion: Distortion, seed: int, dtype: str, most_threads: int | None) -> Array:
    (height, width), arena, kernel = distortion.shape, Arena(dtype), compiled(distort, dtype)
    padded, output = ceil_div(width, arena.lanes) * arena.lanes, np.empty((len(data), height * width), dtype)
    row_weights, column_weights = arena.array(KNOTS * height), arena.array(KNOTS * padded)
    row_weights[:], column_weights.reshape(KNOTS, -1)[:, :width] = (
        knot_weights(height).flat,
        knot_weights(width),
    )
    record = layout.Distortion(height=height, width=width, seed=seed, knots=KNOTS, output=address(output))
    record.rotation, record.zoom, record.shear = (
        math.radians(distortion.rotation),
        distortion.zoom,
        distortion.shear,
    )
    record.shift, record.elastic = distortion.shift, distortion.elastic
    record.row_weights, record.column_weights = address(row_weights), address(column_weights)
    arena.keep(sources.describe(record.source, data.X, data.subset))
    count = threads.reserved(most_threads, output.size * SECONDS_A_PIXEL)
    # For each thread: the image with a border, the draws, and the elastic field at each row of knots.
    room = (height + 3) * (padded + arena.lanes) + DRAWS + 2 * KNOTS * arena.lanes
    record.scratch, record.team = layout.Matrix(arena.new(count * room), room), POOL.team()
    kernel(ctypes.addressof(record), count)
    return output
