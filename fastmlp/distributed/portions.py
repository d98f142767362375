"""Dealing the rows out like cards, so that every portion is an equal, fair sample however they were stored.

A replica is one worker's share of the training. It outlives the worker, so results do not depend on which
machines did the work.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ..data.rows import Data
from ..spec.network import Spec
from ..training import passes
from .blocks import Blocks, Part, take

PORTION_BYTES = 2**28  # a worker needs one portion in memory at a time; Dask may spill the others


class Portion(NamedTuple):
    part: Any  # a future
    rows: int


class Replicas:
    """Which worker runs each replica. Dask runs a task elsewhere if that worker has gone."""

    def __init__(self, client: Any, most: int) -> None:
        self.client, self.workers = client, sorted(client.nthreads())[:most]
        if not self.workers:
            raise RuntimeError("the cluster has no workers yet: call client.wait_for_workers(n) first")

    def __len__(self) -> int:
        return len(self.workers)

    def refresh(self) -> None:
        """Give the replicas of lost workers, and replicas that share one, to the least loaded."""
        living = sorted(self.client.nthreads())
        for replica, worker in enumerate(self.workers):
            if living and (worker not in living or self.workers.count(worker) > 1):
                self.workers[replica] = ""
                self.workers[replica] = min(
                    living, key=lambda other: (self.workers.count(other), other != worker)
                )

    def submit(self, replica: int, function: Any, *arguments: Any) -> Any:
        return self.client.submit(
            function, *arguments, workers=[self.workers[replica]], allow_other_workers=True, pure=False
        )


def as_data(part: Part, spec: Spec) -> Data:
    return Data(*part, dense=spec.dense_input)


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


def _deal(client: Any, pile: list[Portion], ways: int, seed: int) -> list[list[Portion]]:
    """`ways` piles, each with a piece of every portion of `pile`."""
    if ways == 1:
        return [pile]
    starts, piles = np.cumsum([0] + [portion.rows for portion in pile[:-1]]).tolist(), []
    for hand in range(ways):
        parts = [portion.part for portion in pile]
        parts = client.map(_hand, parts, starts, hand=hand, ways=ways, seed=seed, pure=False)
        sizes = [
            len(range((hand - start) % ways, s.rows, ways)) for s, start in zip(pile, starts, strict=True)
        ]
        piles.append(list(map(Portion, parts, sizes)))
    return piles


def _joined(replicas: Replicas, replica: int, pile: list[Portion], run: int) -> list[Portion]:
    """The pile with each `run` of neighbours made into one."""
    groups = [pile[start : start + run] for start in range(0, len(pile), run)]
    return [
        Portion(replicas.submit(replica, _join, *(s.part for s in group)), sum(s.rows for s in group))
        for group in groups
    ]


def deal(replicas: Replicas, blocks: Blocks, spec: Spec, least_rows: int = 1) -> list[list[Portion]]:
    """The same number of portions for each replica. Only tiny data leaves a portion empty."""
    rows = blocks.rows // len(replicas)
    count = max(min(math.ceil(rows * blocks.row_bytes / PORTION_BYTES), rows // least_rows // 2), 1)
    # Two deals of about sqrt(count) hands each take far fewer tasks than one deal of `count` hands.
    first = math.isqrt(count)
    second, result = math.ceil(count / first), []
    whole = list(map(Portion, blocks.parts, blocks.sizes))
    for replica, share in enumerate(_deal(replicas.client, whole, len(replicas), spec.seed)):
        piles = [share]
        if count > 1:
            piles = _deal(
                replicas.client, _joined(replicas, replica, share, len(replicas)), first, spec.seed + 1
            )
            piles = [
                hand
                for pile in piles
                for hand in _deal(
                    replicas.client, _joined(replicas, replica, pile, first), second, spec.seed + 2
                )
            ]
        result.append([_joined(replicas, replica, pile, len(pile))[0] for pile in piles])
    return result
