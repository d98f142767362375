"""Running the distortion kernel."""

import ctypes
import math

import numpy as np

from ..data.rows import Array, Data
from ..kernels import layout
from ..kernels.distort import DRAWS, Warp, distort
from ..kernels.entries import compiled
from ..spec.distortion import KNOTS, Distortion, knot_weights
from . import sources, threads
from .buffers import Arena, address, ceil_div
from .pool import POOL

SECONDS_A_PIXEL = 2e-9


def warp(data: Data, distortion: Distortion, seed: int, dtype: str, most_threads: int | None) -> Array:
    (height, width), arena, kernel = distortion.shape, Arena(dtype), compiled(distort, dtype)
    padded, output = ceil_div(width, arena.lanes) * arena.lanes, np.empty((len(data), height * width), dtype)
    column_weights = arena.array(KNOTS * padded)
    column_weights.reshape(KNOTS, -1)[:, :width] = knot_weights(width)
    record = Warp(height=height, width=width, seed=seed, knots=KNOTS, output=address(output))
    record.rotation = math.radians(distortion.rotation)
    record.zoom, record.shear = distortion.zoom, distortion.shear
    record.shift, record.elastic = distortion.shift, distortion.elastic
    record.row_weights, record.column_weights = (
        arena.copy(knot_weights(height).ravel()),
        address(column_weights),
    )
    arena.keep(sources.describe(record.source, data.X, data.subset))
    count = threads.reserved(most_threads, output.size * SECONDS_A_PIXEL)
    # For each thread: the image with a border, the draws, and the elastic field at each row of knots.
    room = (height + 3) * (padded + arena.lanes) + DRAWS + 2 * KNOTS * arena.lanes
    record.scratch, record.team = layout.Matrix(arena.new(count * room), room), POOL.team()
    kernel(ctypes.addressof(record), count)
    return output
