"""Entry: inference. A block of rows goes through every layer, so memory does not grow with the input."""

from typing import Any

from .forward import dense_forward, multiply_offset
from .inputs import stage_rows
from .jit import inline, kernel
from .layout import ARGMAX, CSR, EXP, LOGISTIC, SOFTMAX, Layer, Server, Worker
from .losses import row_argmax, row_exp, row_max
from .maths import exp, sigmoid
from .memory import at, data_of, is_set, lanes_of, load, store, store_first, zero
from .sparse import list_row, point_at_csr
from .system import atomic_add, flush_denormals, restore_float_mode
from .team import wait_for
from .vector import Pointer, Vector, first_lane, iota, splat, sum_lanes, where

CLAIMED, FINISHED, FAULTS, COUNTERS = 0, 16, 32, 48  # counters in `Server.progress`
SPARSE_SHARE = 0.4  # up to this share of non-zeros, lists beat the dense tile
LEVEL_SHARE = 0.6  # up to this share of other values, a row's first value is its level


@inline
def _less(inputs: Layer, row: int, panel: int, level: float) -> Vector:
    """A staged row less its level, with zeros in the padding."""
    x = load(at(inputs.output, row, panel))
    return where(iota(x) < inputs.units - panel * lanes_of(inputs.output.data), x - level, 0.0)


@kernel
def _skip_zeros(server: Server) -> None:
    """Decide between lists and the dense tile for a block, and prepare for it.

    A row that often repeats its first value, like an image with a background, has that level taken
    out. That depends on the row alone, and skipping a zero changes no bit, so neighbours never matter.
    """
    worker = server.worker
    batch, inputs, entries = worker.batch, worker.batch.layers[0], 0.0
    for row in range(worker.rows):
        level, repeats = at(inputs.output, row, 0)[0], zero(worker.scratch)
        for panel in range(inputs.panels):
            repeats += where(load(at(inputs.output, row, panel)) == level, splat(1.0, repeats), 0.0)
        others = inputs.units - first_lane(sum_lanes(repeats))
        batch.level[row] = level if others <= LEVEL_SHARE * inputs.units else 0.0
        worker.offset |= batch.level[row] != 0.0
        entries += others
    worker.sparse = entries <= SPARSE_SHARE * inputs.units * worker.rows
    if worker.sparse or worker.rows == 1:
        worker.sparse, count = True, 0
        for row in range(worker.rows):
            count = list_row(inputs, row, float(batch.level[row]), batch.row_lists, count)
    elif worker.offset:
        for panel in range(inputs.panels):
            for row in range(worker.rows):
                store(at(inputs.output, row, panel), _less(inputs, row, panel, float(batch.level[row])))
    if worker.offset and (server.version[0] < 0 or server.version[0] != server.version_seen):
        server.version_seen = server.version[0]
        multiply_offset(worker, worker.ones, 0, batch.layers[1].panels)


@kernel
def _write(worker: Worker, layer: Layer, link: int, output: Pointer, stride: int) -> None:
    """The link function of the layer's output, to rows `stride` apart."""
    lanes, scratch = lanes_of(output), worker.scratch
    for row in range(worker.rows):
        target = output + row * stride
        if link == ARGMAX:
            target[0] = row_argmax(layer, row, row_max(layer, row))
        elif link == SOFTMAX:
            inverse = 1.0 / row_exp(layer, row, row_max(layer, row), scratch, lanes)
            for panel in range(layer.panels):
                store_first(
                    target + panel * lanes,
                    load(scratch + panel * lanes) * inverse,
                    layer.units - panel * lanes,
                )
        else:
            for panel in range(layer.panels):
                z = load(at(layer.output, row, panel))
                z = sigmoid(z) if link == LOGISTIC else exp(z) if link == EXP else z
                store_first(target + panel * lanes, z, layer.units - panel * lanes)


@inline
def _run_block(server: Server, first: int, depth: int) -> bool:
    worker, source = server.worker, server.source
    batch, inputs, finite = worker.batch, worker.batch.layers[0], True
    worker.sparse, worker.offset = source.kind == CSR, False
    if source.kind == CSR:
        point_at_csr(source, first, 0, worker.rows, batch.row_lists)
    else:
        finite = stage_rows(
            source, first, worker.rows, inputs.units, inputs.output.data, inputs.output.panel_stride
        )
        if server.skip_zeros:
            _skip_zeros(server)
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
