"""Dealing the rows out like cards, so that every shard is an equal, fair sample however they were stored.

A lane is one worker's share of the training. It outlives the worker, so results do not depend on which
machines did the work.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..data.rows import Data
from ..spec.network import Spec
from ..training import passes
from .blocks import Blocks, Part, take

SHARD_BYTES = 2**28  # a worker needs one shard in memory at a time; Dask may spill the others


class Shard(NamedTuple):
    part: Any  # a future
    rows: int


class Lanes:
    """Which worker runs each lane. Dask runs a task elsewhere if that worker has gone."""

    def __init__(self, client: Any, most: int) -> None:
        self.client, self.workers = client, sorted(client.nthreads())[:most]
        if not self.workers:
            raise RuntimeError("the cluster has no workers yet: call client.wait_for_workers(n) first")

    def __len__(self) -> int:
        return len(self.workers)

    def refresh(self) -> None:
        """Give the lanes of lost workers, and lanes that share one, to the least loaded."""
        living = sorted(self.client.nthreads())
        for lane, worker in enumerate(self.workers):
            if living and (worker not in living or self.workers.count(worker) > 1):
                self.workers[lane] = ""
                self.workers[lane] = min(
                    living, key=lambda other: (self.workers.count(other), other != worker)
                )

    def submit(self, lane: int, function: Any, *arguments: Any) -> Any:
        return self.client.submit(
            function, *arguments, workers=[self.workers[lane]], allow_other_workers=True, pure=False
        )


def as_data(part: Part, spec: Spec) -> Data:
    return Data(*part, dense=spec.rescale != (1, 0))


def _hand(part: Part, first_row: int, hand: int, ways: int, seed: int) -> Part:
    """A random one in `ways` of the rows. Counting on from `first_row` keeps the hands within one row."""
    order = passes.stream(seed + ways, passes.SPLIT, first_row).permutation(len(part[1]))
    return take(part, np.sort(order[(hand - first_row) % ways :: ways]))


def _join(*parts: Part) -> Part:
    if len(parts) == 1:
        return parts[0]
    X, y, weights = zip(*parts, strict=True)
    if all(isinstance(rows, np.ndarray) for rows in X):
        rows = np.concatenate(X)
    else:
        from scipy import sparse

        rows = sparse.vstack(X, "csr")
    return rows, np.concatenate(y), None if weights[0] is None else np.concatenate(weights)


def _deal(client: Any, pile: list[Shard], ways: int, seed: int) -> list[list[Shard]]:
    """`ways` piles, each with a piece of every shard of `pile`."""
    if ways == 1:
        return [pile]
    starts, piles = np.cumsum([0] + [shard.rows for shard in pile[:-1]]).tolist(), []
    for hand in range(ways):
        parts = [shard.part for shard in pile]
        parts = client.map(_hand, parts, starts, hand=hand, ways=ways, seed=seed, pure=False)
        sizes = [
            len(range((hand - start) % ways, s.rows, ways)) for s, start in zip(pile, starts, strict=True)
        ]
        piles.append(list(map(Shard, parts, sizes)))
    return piles


def _joined(lanes: Lanes, lane: int, pile: list[Shard], run: int) -> list[Shard]:
    """The pile with each `run` of neighbours made into one."""
    groups = [pile[start : start + run] for start in range(0, len(pile), run)]
    return [
        Shard(lanes.submit(lane, _join, *(s.part for s in group)), sum(s.rows for s in group))
        for group in groups
    ]


def deal(lanes: Lanes, blocks: Blocks, spec: Spec, least_rows: int = 1) -> list[list[Shard]]:
    """The same number of shards for each lane. Only tiny data leaves a shard empty."""
    rows = blocks.rows // len(lanes)
    count = max(min(math.ceil(rows * blocks.row_bytes / SHARD_BYTES), rows // least_rows // 2), 1)
    # Two deals of about sqrt(count) hands each take far fewer tasks than one deal of `count` hands.
    first = math.isqrt(count)
    second, result = math.ceil(count / first), []
    whole = list(map(Shard, blocks.parts, blocks.sizes))
    for lane, share in enumerate(_deal(lanes.client, whole, len(lanes), spec.seed)):
        piles = [share]
        if count > 1:
            piles = _deal(lanes.client, _joined(lanes, lane, share, len(lanes)), first, spec.seed + 1)
            piles = [
                hand
                for pile in piles
                for hand in _deal(lanes.client, _joined(lanes, lane, pile, first), second, spec.seed + 2)
            ]
        result.append([_joined(lanes, lane, pile, len(pile))[0] for pile in piles])
    return result
