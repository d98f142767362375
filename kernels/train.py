"""Entry: a number of steps of a job, on a team of threads."""

from .compiler.jit import address_of, inline, kernel
from .compiler.memory import address, is_set
from .input.deferred import flush
from .input.layer import is_up_to_date
from .layout import GRADIENT, TRAIN, Worker
from .ops.clipping import clip_gradient
from .ops.losses import is_declined
from .ops.optimizers import collect_at, set_rules
from .parallel.pool import work_together
from .parallel.shards import run_shards, update_from_shards
from .parallel.team import barrier, is_aborted
from .step import run_batch

MOST_STALLS = 32  # a team that is held up this often stops early, so that Python can choose a smaller one
BROKEN = -1  # in place of the next step, when a helper died in the middle of one


@inline
def _step(worker: Worker, step: int) -> None:
    job, steps, batch = worker.job, worker.job.steps, worker.batch
    first = step * steps.batch_size
    rows = steps.batch_size if step < steps.count - 1 else job.source.rows - first
    batch.step = steps.before + step
    batch.loss_scale = steps.scales[step] if is_set(steps.scales) else 1.0 / rows
    # In training, the reported loss counts a batch's mean once for each row.
    totals_scale = batch.loss_scale * (rows if job.mode == TRAIN else 1)
    factor, clips = steps.rates[step] if is_set(steps.rates) else 1.0, job.clip.norm > 0.0
    set_rules(worker.rules, job.optimizer, batch.step, factor, batch.loss_scale, totals_scale)
    if job.shards.count:
        run_shards(worker, first, rows, totals_scale)
    else:
        if clips:
            collect_at(worker.rules, job.shards.destination)
        batch.first, batch.row_in_step, batch.rows = first, 0, rows
        run_batch(worker, job.totals, totals_scale)
    if (job.shards.count or clips) and job.mode >= GRADIENT and not is_declined(job.loss):
        barrier(worker.member)
        if clips:
            clip_gradient(worker)
        set_rules(worker.rules, job.optimizer, batch.step, factor, batch.loss_scale, totals_scale)
        update_from_shards(worker)


@kernel
def _take_part(workers: Worker, rank: int) -> None:
    worker = workers[rank]
    job, member, batch = worker.job, worker.member, worker.batch
    member.arrivals = member.stalls = 0
    batch.rank, batch.sharers = (0, 1) if job.shards.count else (rank, job.team.size)
    step = job.steps.next
    barrier(member)  # nothing changes until everyone is here
    while step < job.stop[0] and not is_aborted(job.team):
        _step(worker, step)
        step += 1
        if rank == 0 and (step >= job.steps.goal or member.stalls > MOST_STALLS) and is_up_to_date(worker):
            job.stop[0] = step
        barrier(member)
        if rank == 0 and is_aborted(job.team):
            step = BROKEN
    if rank == 0:
        job.steps.next = step


def train(workers: Worker, threads: int, budget: int) -> None:
    """Go on from `job.steps.next` for about `budget` steps. There is a worker for each of the threads."""
    job = workers.job
    job.steps.goal, job.stop[0] = job.steps.next + budget, job.steps.count
    work_together(job.team, threads, address_of(_take_part, workers, 0), address(workers))


@kernel
def _settle_part(workers: Worker, rank: int) -> None:
    worker = workers[rank]
    worker.member.arrivals = 0
    worker.batch.rank, worker.batch.sharers = rank, worker.job.team.size
    flush(worker)
    barrier(worker.member)


def settle(workers: Worker, threads: int) -> None:
    """Apply the updates that a backlog which stays open has put off."""
    work_together(workers.job.team, threads, address_of(_settle_part, workers, 0), address(workers))
