"""One batch through the network, forward and backward, shared among `batch.sharers` threads."""

from .compiler.jit import inline, kernel
from .compiler.vector import Pointer
from .input.layer import input_backward, input_forward
from .layout import INPUT_GRADIENT, NO_NORM, RELU, SCORE, Worker
from .ops.activations import has_own_pass
from .ops.dense import dense_backward, dense_forward, finish_backward, is_listed, my_part
from .ops.layernorm import layernorm_backward_rows, layernorm_forward
from .ops.losses import add_totals, is_declined, loss_rows
from .ops.own_losses import ask_for_gradient
from .ops.update import dense_update
from .parallel.parts import TILE_ROWS, share_rows
from .parallel.team import meet


@inline
def forward(worker: Worker, depth: int) -> bool:
    """The first `depth` layers. Returns False if this thread met input that is not finite."""
    layers, finite = worker.layers, input_forward(worker)
    for index in range(1, depth + 1):
        if index > 1:
            dense_forward(worker, layers[index - 1], layers[index])
        meet(worker)
        if layers[index].layer_norm:
            layernorm_forward(worker, layers[index])
            meet(worker)
    return finite


@inline
def _loss(worker: Worker, totals: Pointer, totals_scale: float) -> None:
    batch = worker.batch
    start, stop = share_rows(batch.rows, TILE_ROWS, batch.rank, batch.sharers)
    loss_rows(worker, start, stop)
    meet(worker)
    if batch.rank == batch.sharers - 1:
        add_totals(worker, totals, totals_scale)


@inline
def _backward(worker: Worker) -> None:
    layers, top = worker.layers, worker.layers[worker.depth]
    if top.norm != NO_NORM or top.layer_norm or top.activation == RELU or has_own_pass(top):
        finish_backward(worker, top, my_part(worker, top))
        meet(worker)
    for index in range(worker.depth, 0, -1):
        below, layer = layers[index - 1], layers[index]
        if layer.layer_norm:
            layernorm_backward_rows(worker, layer)
            meet(worker)
        if index > 1:
            dense_backward(worker, below, layer)
            meet(worker)  # the weights have been read; now they may change
            if worker.job.mode != INPUT_GRADIENT:
                dense_update(worker, below, layer, is_listed(worker, below))
    input_backward(worker)


@kernel
def run_batch(worker: Worker, totals: Pointer, totals_scale: float) -> None:
    """As far as the job's mode says. The caller ends it with a barrier."""
    forward(worker, worker.depth)
    if worker.job.loss.ask:
        ask_for_gradient(worker)
    if is_declined(worker.job.loss):
        return
    if worker.job.mode >= SCORE:
        _loss(worker, totals, totals_scale)
    if worker.job.mode >= INPUT_GRADIENT:
        _backward(worker)
