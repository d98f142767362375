"""Entry: inference. A block of rows goes through every layer, so memory does not grow with the input."""

import math
from typing import Any

from .forward import dense_forward, set_epilogue
from .inputs import stage_rows
from .jit import inline, kernel
from .layout import ARGMAX, CSR, LOGISTIC, NO_LINK, SOFTMAX, Layer, Server, Worker
from .maths import exp, sigmoid
from .matmul import DENSE, multiply, strip_width
from .memory import at, data_of, is_set, lanes_of, load, store, store_first, zero
from .softmax import exponentiate, find_tops
from .sparse import point_at_csr
from .system import atomic_add, flush_denormals, restore_float_mode
from .team import wait_for
from .vector import Pointer, absolute, first_lane, splat, sum_lanes, where

CLAIMED, FINISHED, FAULTS, COUNTERS = 0, 16, 32, 48  # counters in `Server.progress`
LEVEL_SHARE = 0.4  # a row's first value is its level if it fills this share of the row
LEVEL_RATIO = 16  # a level that is larger beside the other values would round them away


@inline
def _sum_weights(worker: Worker) -> None:
    """offset_product = a row of ones @ first weights."""
    layer, product, lanes = worker.batch.layers[1], worker.product, lanes_of(worker.ones)
    first, last = 0, layer.panels
    product.a.data, product.a.panel_stride = worker.ones, lanes
    product.c.data, product.c.panel_stride = worker.offset_product, lanes
    product.a.row_stride = product.c.row_stride = lanes
    product.b, product.depth = layer.weight, layer.inputs
    set_epilogue(worker, worker.ones, worker.zeros, -math.inf)
    while first < last:
        width = strip_width(last - first, DENSE)
        multiply(product, 0, 1, first, width, DENSE)
        first += width


@kernel
def _take_out_levels(server: Server) -> None:
    """Subtract its first value from a row that often repeats it, like an image with a background.

    That depends on the row alone, and skipping a zero changes no bit, so neighbours never matter.
    """
    worker = server.worker
    batch, inputs = worker.batch, worker.batch.layers[0]
    stride, panels = inputs.output.panel_stride, inputs.panels
    for row in range(worker.rows):
        values = at(inputs.output, row, 0)
        level, repeats, batch.level[row] = values[0], zero(values), 0.0
        if level == 0.0:
            continue
        rest = zero(values)
        for panel in range(panels):
            x = load(values + panel * stride)
            repeats += where(x == level, splat(1.0, repeats), 0.0)
            rest += where(x == level, 0.0, absolute(x))
        count = first_lane(sum_lanes(repeats))
        near = abs(level) * (inputs.units - count) <= LEVEL_RATIO * first_lane(sum_lanes(rest))
        if near and count >= LEVEL_SHARE * inputs.units:
            worker.offset, batch.level[row] = True, level
            for panel in range(panels):  # no walk reads the padding
                store(values + panel * stride, load(values + panel * stride) - level)
    if worker.offset and (server.version[0] < 0 or server.version[0] != server.version_seen):
        server.version_seen = server.version[0]
        _sum_weights(worker)


@kernel
def _write(worker: Worker, layer: Layer, link: int, output: Pointer, stride: int) -> None:
    """The link function of the layer's output, to rows `stride` apart."""
    batch, rows, lanes = worker.batch, worker.rows, lanes_of(output)
    if link == ARGMAX:
        find_tops(layer, 0, rows, batch.row_loss, output)
        return
    if link == SOFTMAX:
        find_tops(layer, 0, rows, batch.row_loss, batch.row_hit)
        exponentiate(layer, 0, rows, batch.row_loss, layer.output, batch.row_total)
    totals = batch.row_total
    for panel in range(layer.panels):
        values, left = at(layer.output, 0, panel), layer.units - panel * lanes
        for row in range(rows):
            z = load(values + row * lanes)
            if link == SOFTMAX:
                z *= 1.0 / totals[row]
            elif link != NO_LINK:
                z = sigmoid(z) if link == LOGISTIC else exp(z)
            store_first(output + (row * stride + panel * lanes), z, left)


@inline
def _run_block(server: Server, first: int, depth: int) -> bool:
    worker, source = server.worker, server.source
    batch, inputs, finite = worker.batch, worker.batch.layers[0], True
    worker.csr, worker.offset = source.kind == CSR, False
    if worker.csr:
        point_at_csr(source, first, worker.rows, batch.row_lists)
    else:
        finite = stage_rows(source, first, worker.rows, 0, inputs.units, inputs.output)
        if server.skip_zeros:
            _take_out_levels(server)
    for index in range(1, depth + 1):
        dense_forward(worker, index, 0, worker.rows, 0, batch.layers[index].panels)
    return finite


def predict(server: Server, rows: Any, output: Any, depth: int, link: int) -> bool:
    """Fill `output` from the first `depth` layers. Returns whether the input was finite.

    `rows` is the input as an array of the model's type. If it is empty, `server.source` describes the
    input instead. With `server.progress` set, threads claim blocks until none is left, and all wait for
    the last block, so a thread that starts late holds nobody up.
    """
    worker, source, progress = server.worker, server.source, server.progress
    if len(rows):
        source.data, source.row_bytes, source.rows = data_of(rows, source.data), rows.strides[0], len(rows)
    mode, total, width = flush_denormals(), output.shape[0], output.shape[1]
    finite, first, block = True, 0, server.block_rows
    while True:
        if is_set(progress):
            first = atomic_add(progress + CLAIMED, block)
        if first >= total:
            break
        worker.rows = min(block, total - first)
        finite &= _run_block(server, first, depth)
        _write(
            worker, worker.batch.layers[depth], link, data_of(output, worker.scratch) + first * width, width
        )
        first += block
        if is_set(progress):
            atomic_add(progress + FAULTS, int(not finite))
            atomic_add(progress + FINISHED, worker.rows)
    restore_float_mode(mode)
    if is_set(progress):
        wait_for(progress + FINISHED, total)
        return bool(progress[FAULTS] == 0)
    return finite
