"""Entry: many steps of a job, on one thread of a team."""

from .jit import inline, kernel
from .layout import CSR, PLAIN, Job, Rule, Worker
from .memory import is_set, lanes_of, load, store, zero
from .optimizers import apply, set_rules
from .step import run_batch
from .system import atomic_add, flush_denormals, restore_float_mode, time_ns
from .team import GATE, LAST_STEP, OPEN, barrier, share, wait_for
from .vector import Pointer

TOTALS_STRIDE = 16


@inline
def _run_shards(worker: Worker, job: Job, first: int, rows: int, totals_scale: float) -> None:
    """A large batch as shards of rows, each carried through the network in blocks that fit the cache.

    Each shard has a gradient of its own, and the shards do not depend on the number of threads.
    """
    rule = worker.weight_rule
    rule.kind, rule.rate, rule.keep = PLAIN, -1.0, 1.0
    begin, end = share(job.shards, worker.thread, worker.threads)
    for shard in range(begin, end):
        rule.stride = job.shard_stride + shard * job.shard_size
        worker.bias_rule = worker.norm_rule = rule
        start, stop = share((rows + 7) // 8, shard, job.shards)
        stop = min(stop * 8, rows)
        for row in range(start * 8, stop, job.block_rows):
            worker.first, worker.row_in_step, worker.rows = first + row, row, min(job.block_rows, stop - row)
            run_batch(worker, job.totals + shard * TOTALS_STRIDE, totals_scale)


@kernel
def _apply_shards(worker: Worker, rule: Rule, parameters: Pointer, count: int) -> float:
    """Update `count` adjacent vectors from the sum of the shards' gradients, and clear those."""
    job, lanes = worker.job, lanes_of(parameters)
    for i in range(count):
        total = zero(parameters)
        for shard in range(job.shards):
            gradient = parameters + (job.shard_stride + shard * job.shard_size + i * lanes)
            total += load(gradient)
            store(gradient, zero(parameters))
        store(worker.scratch + i * lanes, total)
    return apply(rule, parameters, lanes, worker.scratch, count)


@inline
def _update_from_shards(worker: Worker) -> None:
    layers, lanes = worker.batch.layers, lanes_of(worker.scratch)
    for index in range(1, worker.batch.depth + 1):
        layer = layers[index]
        first, last = share(layer.panels * layers[index - 1].panels, worker.thread, worker.threads)
        for block in range(first, last):
            weights = layer.weight.data + block * lanes * lanes
            if layer.weight.row_stride == lanes:  # skip the spare line after each panel
                weights += block // layers[index - 1].panels * lanes
            squares = _apply_shards(worker, worker.weight_rule, weights, lanes)
            if worker.weight_rule.penalty:
                worker.job.penalties[layer.first_block + block] += worker.weight_rule.penalty * squares
        if worker.thread == worker.threads - 1:
            rule = worker.norm_rule if layer.batch_norm else worker.bias_rule
            _apply_shards(worker, rule, layer.bias, layer.panels)
            if layer.batch_norm:
                _apply_shards(worker, rule, layer.gamma, layer.panels)


def train(worker: Worker, threads: int) -> None:
    """Run steps from `job.next_step` until they end or the deadline passes. Thread 0 leads."""
    job = worker.job
    first_step = job.next_step
    if worker.thread == 0:
        job.team[LAST_STEP] = job.steps - 1
        atomic_add(job.team + GATE, OPEN)
    elif wait_for(job.team + GATE, OPEN) != OPEN:
        return
    mode = flush_denormals()
    worker.threads, worker.arrivals = threads, 0
    worker.rank, worker.sharers = (0, 1) if job.shards else (worker.thread, threads)
    worker.norm, worker.training, worker.backward = job.norm, job.training, job.backward
    worker.csr, worker.offset = job.source.kind == CSR, is_set(job.source.offset)
    for step in range(first_step, job.steps):
        first = step * job.batch_size
        rows = job.batch_size if step < job.steps - 1 else job.source.rows - first
        worker.step = job.steps_before + step
        worker.loss_scale = job.scales[step] if is_set(job.scales) else 1.0 / rows
        totals_scale = worker.loss_scale * (rows if job.training else 1)
        if job.shards:
            _run_shards(worker, job, first, rows, totals_scale)
            barrier(worker, threads)
        set_rules(worker, job, step, totals_scale)
        if not job.shards:
            worker.first, worker.row_in_step, worker.rows = first, 0, rows
            run_batch(worker, job.totals, totals_scale)
        elif job.backward:
            _update_from_shards(worker)
        if worker.thread == 0 and not worker.backlog.steps and time_ns() > job.deadline:
            job.team[LAST_STEP] = step
        barrier(worker, threads)
        if step >= job.team[LAST_STEP]:
            if worker.thread == 0:
                job.next_step = step + 1
            break
    restore_float_mode(mode)
