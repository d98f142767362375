"""Start-up time, memory, scaling with rows, and manners on a shared machine."""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from tempfile import TemporaryDirectory
from timeit import timeit

import numpy as np

from bench.report import duration, markdown
from bench.turns import Worker, take_turn
from bench.workloads import TRAIN, Workload

FIRST_FIT = """
import numpy as np
from fastmlp import MLP
from fastmlp import Dense
X = np.random.default_rng(0).standard_normal((512, 20), dtype="float32")
MLP(20, [Dense(32, "relu", batch_norm=True), Dense(2)]).fit(X, (X[:, 0] > 0).astype(int), epochs=2)
"""
CASES = {case.name: case for case in TRAIN}
Figure = tuple[str, str, str]  # what, measured, limit


def new_process(code: str, **environment: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=os.environ | environment, check=True)
    return time.perf_counter() - start


def start_up(cores: int, rounds: int) -> list[Figure]:
    imported = min(new_process("import fastmlp") for _ in range(rounds))
    with TemporaryDirectory() as cache:
        cold, *warm = [new_process(FIRST_FIT, NUMBA_CACHE_DIR=cache) for _ in range(1 + rounds)]
    return [
        ("New process, `import fastmlp`", duration(imported), "500 ms"),
        ("New process, small fit, warm cache", duration(min(warm)), "1.5 s"),
        ("New process, small fit, cold cache", duration(cold), "15 s"),
    ]


def _fit_growth(dtype: str, rows: int, threads: int) -> float:
    """Megabytes by which a fit raises the peak. The data is made in place, and outweighs any earlier peak."""
    from bench.engines.fast import build
    from fastmlp import MLP

    rng = np.random.default_rng(0)
    model, y = build(CASES["default"], MLP, threads), rng.integers(10, size=rows)
    model.fit(rng.integers(2, size=(400, 784)).astype(dtype), y[:400], epochs=1, progress=False)
    X = np.empty((rows, 784), dtype)
    for block in np.array_split(X, 1000):
        block[:] = rng.random(block.shape) < 0.2
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    build(CASES["default"], MLP, threads).fit(X, y, epochs=2, batch_size=200, progress=False)
    growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    return growth * (1 if sys.platform == "darwin" else 1024) / 1e6


def memory(cores: int, rounds: int) -> list[Figure]:
    figures = []
    for dtype, rows in (("float32", 60_000), ("uint8", 240_000)):
        with Worker(cores) as worker:
            growth = worker(_fit_growth, dtype, rows, cores)
        what = f"Peak memory beyond {rows:,} x 784 {dtype}, 20% non-zero"
        figures.append((what, f"{growth:.0f} MB", f"{rows * 784 * 2 / 1e6:.0f} MB and the model"))
    return figures


def _epoch(worker: Worker, case: Workload, threads: int) -> float:
    return worker(take_turn, "fastmlp", case, threads).seconds


def scaling(cores: int, rounds: int) -> list[Figure]:
    figures = []
    with Worker(cores) as worker:
        for case in (CASES["default"], CASES["table"]):
            small, large = (
                min(_epoch(worker, replace(case, rows=rows), cores) for _ in range(1 + rounds))
                for rows in (6_000, 60_000)
            )
            figures.append((f"Ten times the rows, {case.name}", f"{large / small:.1f}x", "11x"))
    return figures


def sharing(cores: int, rounds: int) -> list[Figure]:
    """Default threads under load, over one thread on an idle machine. Medians, since a turn can be lucky."""
    figures = []
    with Worker(cores) as first, Worker(cores) as second, ThreadPoolExecutor(2) as pool:
        for case in (CASES["batchnorm"], CASES["fashion"]):

            def together(case: Workload = case) -> float:
                return max(pool.map(lambda worker: _epoch(worker, case, cores), (first, second)))

            together()
            alone, beside, both = [], [], []
            for _ in range(rounds):
                alone.append(_epoch(first, case, 1))
                with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
                    try:
                        beside.append(_epoch(first, case, cores))
                    finally:
                        busy.kill()
                both.append(together())
            for what, times in (("Beside a busy process", beside), ("Two fits at once", both)):
                ratio = np.median(times) / np.median(alone)
                figures.append((f"{what}, {case.name}", f"{ratio:.2f}x one thread", "1.3x"))
    return figures


def records(cores: int, rounds: int) -> list[Figure]:
    """A table model of eight numbers and seven categories, on rows that it has not seen."""
    import pandas as pd

    from fastmlp import TabularClassifier

    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(5_200, 8)).round(2)).add_prefix("number")
    codes = rng.integers([2, 3, 5, 7, 12, 20, 40], size=(len(X), 7))
    X = X.join(pd.DataFrame(np.char.add("level ", codes.astype(str))).add_prefix("category"))
    y = (
        np.log1p(X["number0"] * X["number1"]) + np.sin(codes[:, 3] * codes[:, 5]) + rng.normal(size=len(X))
        > 1
    )
    inputs = {
        "a dict": X[5_000:].to_dict("records"),
        "a one-row frame": [X[i : i + 1] for i in range(5_000, len(X))],
    }
    figures = []
    for effort, limit in (("fast", 100), ("default", 300)):
        model = TabularClassifier(effort=effort, progress=False).fit(X[:5_000], y[:5_000])
        for (what, rows), more in zip(inputs.items(), (0, 300), strict=True):
            times = [timeit(partial(model.predict, row), number=1) for row in rows * rounds]
            figures.append(
                (f"Table model, {effort} effort, {what}", duration(np.median(times)), f"{limit + more} µs")
            )
    with TemporaryDirectory() as folder:
        model.save(saved := os.path.join(folder, "model"))
        X[:1].to_csv(row := os.path.join(folder, "row.csv"), index=False)
        arguments = ["predict", saved, row, "--out", os.path.join(folder, "out.csv")]
        times = [
            new_process(f"from fastmlp.cli import main; assert not main({arguments})") for _ in range(rounds)
        ]
    return [*figures, ("New process, `fastmlp predict`, one table row", duration(np.median(times)), "1 s")]


PARTS = {"start": start_up, "records": records, "memory": memory, "scaling": scaling, "sharing": sharing}


def report(parts: list[str], cores: int, rounds: int) -> str:
    figures = [figure for part in parts for figure in PARTS[part](cores, rounds)]
    return markdown([dict(zip(("What", "Measured", "Limit"), figure, strict=True)) for figure in figures])
