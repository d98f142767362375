"""Scaling a step's collected gradient down to a largest norm, as `torch.nn.utils.clip_grad_norm_` does."""

import math

from ..compiler.jit import plugin
from ..compiler.memory import lanes_of, load, store, zero
from ..compiler.vector import fma, sum_of
from ..layout import Worker
from ..parallel.parts import share
from ..parallel.team import barrier

PIECE_LINES = 256  # each piece has a sum of its own, so the norm does not depend on the number of threads


@plugin
def clip_gradient(worker: Worker) -> None:
    """Leave the clipped sum of the shards' gradients in the first, and zeros in the others."""
    shards, clip, lanes = worker.job.shards, worker.job.clip, lanes_of(worker.scratch)
    pieces = (clip.lines + PIECE_LINES - 1) // PIECE_LINES
    first, last = share(pieces, worker.member.rank, worker.job.team.size)
    for piece in range(first, last):
        squares = zero(clip.gradient)
        for line in range(piece * PIECE_LINES, min((piece + 1) * PIECE_LINES, clip.lines)):
            place = clip.gradient + line * lanes
            total = load(place)
            for shard in range(1, shards.count):
                total += load(place + shard * shards.stride)
                store(place + shard * shards.stride, zero(place))
                store(place, total)
            squares = fma(total, total, squares)
        clip.squares[piece] = sum_of(squares)
    barrier(worker.member)
    square = 0.0
    for piece in range(pieces):
        square += clip.squares[piece]
    # A norm that overflows must end in NaN, as a divergence, and not in a step of length zero.
    factor = clip.norm / (math.sqrt(square) + 1e-6) + (square - square)
    if factor >= 1.0:
        return
    for line in range(first * PIECE_LINES, min(last * PIECE_LINES, clip.lines)):
        store(clip.gradient + line * lanes, load(clip.gradient + line * lanes) * factor)
    barrier(worker.member)
