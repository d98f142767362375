"""Running the distortion kernel."""

import ctypes
import math
from functools import partial
from itertools import pairwise

import numpy as np

from ..data.rows import Array, Data
from ..kernels import layout
from ..kernels.distort import DRAWS
from ..kernels.entries import compiled
from ..spec.distortion import KNOTS, Distortion, knot_weights
from . import sources, threads
from .buffers import Arena, address, ceil_div

SECONDS_A_PIXEL = 2e-9


def warp(data: Data, distortion: Distortion, seed: int, dtype: str, most_threads: int | None) -> Array:
    (height, width), arena, kernel = distortion.shape, Arena(dtype), compiled("distort", dtype)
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
    alive = sources.describe(record.source, data.X, data.subset), arena, output

    def run(start: int, stop: int, alive: object) -> None:
        # The image with a border, the draws, and the elastic field at each row of knots.
        scratch = Arena(dtype).array((height + 3) * (padded + arena.lanes) + DRAWS + 2 * KNOTS * arena.lanes)
        kernel(ctypes.addressof(record), start, stop, scratch)

    count = threads.allowed(most_threads, output.size * SECONDS_A_PIXEL)
    ends = np.linspace(0, len(output), 4 * count + 1).astype(int).tolist()
    threads.map_in_turns([partial(run, *pair, alive) for pair in pairwise(ends)], count)
    return output
