"""The input layer: from the caller's rows to the first layer's output, and that layer's update."""

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, is_set, lanes_of, load, store
from ..compiler.vector import fma, maximum
from ..layout import CSR, INPUT_GRADIENT, LISTED, NO_NORM, PREDICT, Matrix, Operand, Worker
from ..matmul.products import multiply_part
from ..ops.dense import (
    dense_backward,
    finish_forward,
    forward_part,
    is_listed,
    my_part,
    prepare_epilogue,
    prepare_input,
    product_part,
)
from ..ops.update import dense_update, sum_gradient
from ..parallel.parts import share_rows
from ..parallel.team import meet
from .background import take_out_levels
from .csr import point_at_csr
from .deferred import catch_up, update_present
from .encoder import encode, encode_backward
from .halves import multiply_half, update_half
from .staging import stage_rows
from .stream import stream_forward, stream_update


@kernel
def _complete(worker: Worker) -> None:
    """Finish a bare product, which lacks the background and may be in two halves."""
    layer, background, halves = worker.layers[1], worker.input.background, worker.input.halves
    start, stop, first, last = my_part(worker, layer)
    lanes, levels, epilogue = lanes_of(worker.scratch), background.levels, layer.epilogue
    halved, lifted, floor = halves.middle != 0, is_set(background.row), epilogue.floor
    prepare_epilogue(layer, first, last)
    for panel in range(first, last):
        z, column = at(layer.z, 0, panel), panel * lanes
        sums, rest, lift = z, z, load(background.product + column)
        if halved:
            sums, rest = at(halves.partials[0], 0, panel), at(halves.partials[1], 0, panel)
            lift = load(sums + worker.batch.rows * lanes) + load(rest + worker.batch.rows * lanes)
        scale, shift = load(epilogue.scale + column), load(epilogue.shift + column)
        for row in range(start, stop):
            total = load(sums + row * lanes) + load(rest + row * lanes) if halved else load(z + row * lanes)
            total = fma(lift, levels[row], total) if lifted else total
            store(z + row * lanes, maximum(fma(total, scale, shift), floor))
        finish_forward(worker, layer, (start, stop, panel, panel + 1))


@inline
def _stage(worker: Worker) -> bool:
    """Fill layer 0's output from dense rows. Encoding them is worth sharing out."""
    source, batch, inputs, encoder = worker.job.source, worker.batch, worker.layers[0], worker.input.encoder
    if not encoder.columns:
        return stage_rows(source, batch.first, batch.rows, 0, inputs.units, inputs.output)
    start, stop = share_rows(batch.rows, 1, batch.rank, batch.sharers)
    raw = Matrix(at(encoder.raw, start, 0), encoder.raw.row_stride, encoder.raw.panel_stride)
    finite = stage_rows(source, batch.first + start, stop - start, 0, encoder.columns, raw)
    encode(worker, start, stop)
    meet(worker)
    return finite


@kernel
def input_forward(worker: Worker) -> bool:
    """This thread's part of the first layer's output. Returns False if it met input that is not finite.

    Each thread stages what it reads: that is faster than taking it from another's cache.
    """
    source, batch, inputs, layer = worker.job.source, worker.batch, worker.layers[0], worker.layers[1]
    if source.kind == CSR:
        point_at_csr(source, batch.first, batch.rows, inputs.nonzeros)
        if worker.input.backlog.window:
            catch_up(worker)
            meet(worker)
    if worker.input.halves.middle:
        for half in range(2):
            multiply_half(worker, half)
        meet(worker)
        _complete(worker)
        return True
    part, form, finite, lacks_background = product_part(worker, layer), LISTED, True, False
    if source.kind != CSR:
        finite = _stage(worker)
        lacks_background = is_set(worker.input.background.row)
        if lacks_background and worker.job.mode == PREDICT:
            lacks_background = take_out_levels(worker)
        elif lacks_background:
            stream_forward(worker, part[2], part[3])
        form = prepare_input(worker, inputs, part)
    x = Operand(form, inputs.units, inputs.output, inputs.nonzeros)
    if lacks_background:
        multiply_part(x, layer.weight, layer.z, worker.bare, my_part(worker, layer))
        _complete(worker)
    else:
        forward_part(worker, x, layer, part)
    return finite


@inline
def input_backward(worker: Worker) -> None:
    """The gradient of the input, if it is asked for or embeddings need it; and the first layer's update."""
    inputs, layer = worker.layers[0], worker.layers[1]
    if is_set(inputs.grad.data):
        dense_backward(worker, inputs, layer)
        meet(worker)
        if worker.input.encoder.columns:
            encode_backward(worker)
    if worker.job.mode == INPUT_GRADIENT:
        return
    if worker.input.backlog.window:
        if worker.batch.rank == 0 and layer.norm == NO_NORM:
            sum_gradient(worker, layer, 0, layer.panels, True)
        update_present(worker)
    elif worker.input.halves.middle:
        for half in range(2):
            update_half(worker, half)
    else:
        dense_update(worker, inputs, layer, worker.job.source.kind == CSR or is_listed(worker, inputs))
        if is_set(worker.input.background.row):
            _, _, first, last = my_part(worker, layer)
            stream_update(worker, first, last)


@inline
def is_up_to_date(worker: Worker) -> bool:
    """Whether no update is put off, so that a call may end here."""
    return worker.input.backlog.steps == 0 and worker.input.stream.steps == 0
