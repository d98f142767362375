"""How a step's work would fall on 4, 8 and 16 threads, from the kernels' own partitions. Nothing is timed.

Work is counted in multiplications of a value by a line of weights, as if every product were dense. Between
two barriers all threads wait for the one with the most. Staging, norms, the loss and memory are left out.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
from scipy import sparse

from bench import report
from bench.workloads import TRAIN, Workload

COUNTS = (4, 8, 16)
WORDS = 100  # in a row of text
Phase = list[float]  # each thread's work


def _strategy(case: Workload, threads: int) -> Any:
    import fastmlp
    from bench.engines import fast
    from fastmlp.engine.plan import Plan

    X = np.ones((case.rows, case.widths[0]), case.dtype) if case.data != "text" else None
    X = sparse.eye_array(case.rows, case.widths[0], dtype=case.dtype, format="csr") if X is None else X
    model = fast.build(case, fastmlp.MLP, threads)
    model.threads = threads
    with patch.object(Plan, "run", autospec=True, side_effect=InterruptedError) as run:
        try:
            model.partial_fit(X, np.zeros(case.rows, int), case.batch)
        except InterruptedError:
            return run.call_args.args[0].strategy


def _phases(case: Workload, strategy: Any, threads: int) -> Iterator[Phase]:
    from fastmlp.kernels.input.halves import half_part
    from fastmlp.kernels.parallel.parts import output_part, share, share_rows, weight_part

    rows, widths, needs, lanes = case.batch, case.widths, strategy.needs, 64 // np.dtype(case.dtype).itemsize
    panels, depth = [-(-width // lanes) for width in widths], len(widths) - 1
    if strategy.shards:
        spans = [share(strategy.shards, rank, threads) for rank in range(threads)]
        parts = [share_rows(rows, 8, shard, strategy.shards) for shard in range(strategy.shards)]
        yield [3 * case.weights / lanes * sum(b - a for a, b in parts[begin:end]) for begin, end in spans]
        yield [strategy.shards * case.weights / lanes / threads] * threads
        return

    def work(part_of: Callable[[int, int], tuple[int, ...]], terms: float) -> np.ndarray:
        parts = (part_of(rank, threads) for rank in range(threads))
        return np.array([(stop - start) * max(last - first, 0) * terms for start, stop, first, last in parts])

    def product(layer: int, terms: float, pending: np.ndarray) -> Iterator[Phase]:
        normed = case.batch_norm and layer < depth
        part_of = partial(output_part, rows, panels[layer], normed)
        yield list(work(part_of, terms) + pending)
        if normed and part_of(0, threads)[1] < rows:
            yield [0.0] * threads

    def update(layer: int) -> np.ndarray:
        return work(partial(weight_part, widths[layer - 1], lanes, panels[layer], False), rows)

    density, none = WORDS / widths[0] if needs.csr else 1, np.zeros(threads)
    if needs.window:
        yield list(none)
    if needs.halves:
        middle = (panels[0] + 1) // 2 * lanes
        first = sum(
            work(partial(half_part, widths[0], middle, panels[1], half), rows * density) for half in (0, 1)
        )
        yield from (list(first), list(none))
    else:
        first = update(1) * density
        yield from product(1, widths[0] * density, none)
    for layer in range(2, depth + 1):
        yield from product(layer, widths[layer - 1], none)
    yield list(none)  # the loss
    pending = none
    for layer in range(depth, 1, -1):  # an update runs on into the next product, with no barrier
        yield from product(layer - 1, widths[layer], pending)
        pending = update(layer)
    if needs.window:  # each thread owns a range of the inputs
        first = work(partial(weight_part, widths[0], lanes, panels[1], True), rows * density)
    yield list(pending + first)


def table(names: list[str]) -> str:
    rows = []
    for case in (case for case in TRAIN if case.name in names):
        cells = {"Workload": case.name}
        for count in COUNTS:
            strategy = _strategy(case, count)
            phases = list(_phases(case, strategy, strategy.most_threads))
            busy = sum(map(sum, phases)) / (strategy.most_threads * sum(map(max, phases)))
            used = "" if strategy.most_threads == count else f"{strategy.most_threads} used: "
            alone = strategy.most_threads == 1
            cells[f"{count} threads"] = (
                "1 used" if alone else f"{used}{busy:.0%} busy, {len(phases)} barriers"
            )
        rows.append(cells)
    return report.markdown(rows)
