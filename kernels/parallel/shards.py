"""A large batch as shards of rows, each carried through the network in blocks that fit the cache.

Each shard collects a gradient of its own, and the shards do not depend on the number of threads.
"""

from ..compiler.jit import inline, kernel
from ..compiler.memory import is_set, lanes_of, load, store, zero
from ..compiler.vector import Pointer
from ..layout import Rule, Worker
from ..ops.optimizers import apply, collect_at
from ..step import run_batch
from .parts import share, share_rows

TOTALS_STRIDE = 16  # between the shards' places in `Job.totals`


@inline
def run_shards(worker: Worker, first: int, rows: int, totals_scale: float) -> None:
    job, shards, batch = worker.job, worker.job.shards, worker.batch
    begin, end = share(shards.count, worker.member.rank, job.team.size)
    for shard in range(begin, end):
        collect_at(worker.rules, shards.destination + shard * shards.stride)
        start, stop = share_rows(rows, 8, shard, shards.count)
        for row in range(start, stop, shards.block_rows):
            batch.first, batch.row_in_step, batch.rows = first + row, row, min(shards.block_rows, stop - row)
            run_batch(worker, job.totals + shard * TOTALS_STRIDE, totals_scale)


@kernel
def _apply_sum(worker: Worker, rule: Rule, parameters: Pointer, count: int) -> float:
    """Update `count` adjacent vectors from the sum of the shards' gradients, and clear those."""
    shards, lanes = worker.job.shards, lanes_of(parameters)
    for i in range(count):
        total = zero(parameters)
        for shard in range(max(shards.count, 1)):  # clipping collects a gradient without shards too
            gradient = parameters + (shards.destination + shard * shards.stride + i * lanes)
            total += load(gradient)
            store(gradient, zero(parameters))
        store(worker.scratch + i * lanes, total)
    return apply(rule, parameters, lanes, worker.scratch, count)


@kernel
def _apply_sums(worker: Worker, rule: Rule, parameters: Pointer, count: int) -> None:
    """The same for an array that may be absent, or longer than the scratch."""
    lanes = lanes_of(parameters)
    for first in range(0, count if is_set(parameters) else 0, lanes):
        _apply_sum(worker, rule, parameters + first * lanes, min(lanes, count - first))


@inline
def update_from_shards(worker: Worker) -> None:
    layers, rules, lanes = worker.layers, worker.rules, lanes_of(worker.scratch)
    rank, threads = worker.member.rank, worker.job.team.size
    for index in range(1, worker.depth + 1):
        layer = layers[index]
        first, last = share(layer.panels * layers[index - 1].panels, rank, threads)
        for square in range(first, last):
            weights = layer.weight.data + square * lanes * lanes
            if layer.weight.row_stride == lanes:  # skip the spare line after each panel
                weights += square // layers[index - 1].panels * lanes
            squares = _apply_sum(worker, rules.weight, weights, lanes)
            if rules.weight.penalty:
                worker.job.penalties[layer.first_penalty + square] += rules.weight.penalty * squares
        if rank == threads - 1:
            _apply_sums(worker, rules.bias, layer.bias, layer.panels)
            _apply_sums(worker, rules.norm, layer.gamma, layer.panels)
            _apply_sums(worker, rules.norm, layer.beta, layer.panels)
    first, last = share(worker.input.encoder.count, rank, threads)
    for index in range(first, last):
        embedding = worker.input.encoder.embeddings[index]
        _apply_sums(worker, rules.weight, embedding.weight, embedding.weight_lines)
        _apply_sums(worker, rules.bias, embedding.frequency, 2 * embedding.wave_lines)
