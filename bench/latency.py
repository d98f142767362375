"""Prediction where helper threads could hurt: the default, beside a model that is held to one thread."""

import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bench import report
from bench.data import Array, requests
from bench.workloads import INFER

CASES = {case.name: case for case in INFER if case.name in ("headx1", "headx16", "headx64", "mnistx1")}
TURN_SECONDS, GAP_SECONDS = 0.3, 0.005
Predict = Callable[[Array], Any]


def _times(predict: Predict, batches: list[Array], gap: float = 0) -> list[float]:
    times, end = list[float](), time.perf_counter() + TURN_SECONDS
    while time.perf_counter() < end:
        if gap:
            time.sleep(gap)
        began = time.perf_counter()
        predict(batches[len(times) % len(batches)])
        times.append(time.perf_counter() - began)
    return times


def _apart(predict: Predict, batches: list[Array], cores: int) -> float:
    return float(np.median(_times(predict, batches, GAP_SECONDS)))


def _callers(predict: Predict, batches: list[Array], cores: int) -> float:
    with ThreadPoolExecutor(cores) as pool:
        return TURN_SECONDS / sum(pool.map(lambda _: len(_times(predict, batches)), range(cores)))


def _beside_busy(predict: Predict, batches: list[Array], cores: int) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return float(np.percentile(_times(predict, batches), 99))
        finally:
            busy.kill()


MEASURES = {
    "5 ms apart, median": _apart,
    "A caller for each core, time a call": _callers,
    "Beside a busy process, 99th percentile": _beside_busy,
}


def table(names: list[str], cores: int, rounds: int) -> str:
    from bench.engines.fast import trained

    rows = []
    for name in names:
        model, batches, cells = trained(CASES[name], cores), requests(CASES[name]), {"Workload": name}
        for title, measure in MEASURES.items():
            figures: dict[int, list[float]] = {cores: [], 1: []}
            for model.threads in [*figures] * rounds:
                figures[model.threads].append(measure(model.predict_proba, batches, cores))
            default, alone = (report.duration(np.median(figures[count])) for count in (cores, 1))
            cells[title] = f"{default} ({alone})"
        rows.append(cells)
    return report.markdown(rows) + "\n\nIn brackets: on one thread."
