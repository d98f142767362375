"""What each special path gains: an epoch with it and without it, in alternating turns."""

from dataclasses import replace

from bench import report
from bench.turns import take_turn
from bench.workloads import TRAIN

# For each path, the workloads that it is there for.
CASES = {
    "masks": ("default", "fashion"),
    "lists": ("per-sample",),
    "by row": ("per-sample",),
    "background": ("batchnorm", "per-sample-normalised"),
    "halves": ("default",),
    "deferred": ("text-adam",),
    "shards": ("tiny",),
}


def table(paths: list[str], threads: int, rounds: int) -> str:
    from fastmlp.engine.strategy import PATHS

    workloads, rows = {case.name: replace(case, repeats=1) for case in TRAIN}, []
    for path in paths:
        for name in CASES[path]:
            times: dict[bool, list[float]] = {True: [], False: []}
            for used in (False, True) * rounds:
                (PATHS.add if used else PATHS.discard)(path)
                times[used].append(take_turn("fastmlp", workloads[name], threads).seconds)
            kept, dropped = min(times[True]), min(times[False])
            cells = path, name, report.duration(kept), report.duration(dropped), f"{dropped / kept:.2f}x"
            rows.append(dict(zip(("Path", "Workload", "With", "Without", "Gain"), cells, strict=True)))
    return report.markdown(rows)
