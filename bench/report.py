"""Timings as Markdown tables, a chart and JSON."""

import json
import math
from dataclasses import asdict, dataclass
from pathlib import Path

from bench.engines import ENGINES
from bench.turns import Timing, fastest
from bench.workloads import Workload


@dataclass(frozen=True)
class Row:
    """A workload, and each engine's time at its better thread count."""

    case: Workload
    best: dict[str, Timing]

    @classmethod
    def of(cls, case: Workload, timings: list[Timing]) -> "Row":
        own = [timing for timing in timings if timing.case == repr(case)]
        return cls(case, {t.engine: fastest(u for u in own if u.engine == t.engine) for t in own})

    def ratio(self, ours: str = "fastmlp", role: str = "peer") -> float | None:
        """The time of the fastest engine in that role, over ours."""
        peers = [timing for engine, timing in self.best.items() if ENGINES[engine].role == role]
        return fastest(peers).seconds / self.best[ours].seconds if peers and ours in self.best else None

    @property
    def agrees(self) -> bool:
        """Engines shuffle in their own ways, so losses are only similar; predictions are equal."""
        relative, absolute = (1e-3, 1e-5) if self.case.job == "infer" else (0.15, 0.01)
        outcomes = [timing.outcome for timing in self.best.values()]
        return all(math.isclose(a, b, rel_tol=relative, abs_tol=absolute) for a in outcomes for b in outcomes)


def load(path: Path) -> list[Timing]:
    return [Timing(**fields) for fields in json.loads(path.read_text())]


def merge(old: list[Timing], new: list[Timing]) -> list[Timing]:
    return list({(t.case, t.engine, t.threads): t for t in [*old, *new]}.values())


def save(path: Path, timings: list[Timing]) -> None:
    """Add to the file, so that a long run can be made in pieces."""
    timings = merge(load(path) if path.exists() else [], timings)
    path.write_text(json.dumps([asdict(timing) for timing in timings], indent=1) + "\n")


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def markdown(rows: list[dict[str, str]]) -> str:
    lines = [list(rows[0]), ["---"] * len(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def table(rows: list[Row], engines: list[str], core_peak: float | None) -> str:
    return markdown([_cells(row, engines, core_peak) for row in rows])


def _ratio(ratio: float | None, target: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.2f}x" + (f" (under {target:g}x)" if target and ratio < target else "")


def _cells(row: Row, engines: list[str], core_peak: float | None) -> dict[str, str]:
    case = row.case
    cells = {"Workload": case.name, "Network": case.describe()}
    for name in engines:
        timing, absent = row.best.get(name), "-" if ENGINES[name].installed else "missing"
        cells[ENGINES[name].label] = f"{duration(timing.seconds)} ({timing.threads})" if timing else absent
    cells["Ratio"] = _ratio(row.ratio(), case.target)
    if "fastmlp-fast" in engines:
        cells["Ratio, fast"] = _ratio(row.ratio("fastmlp-fast"), case.fast_target)
        if any(ENGINES[name].role == "bfloat16" for name in engines):
            cells["Fast to bfloat16"] = _ratio(row.ratio("fastmlp-fast", "bfloat16"), None)
    if core_peak:
        ours = row.best["fastmlp"]
        rate = case.epoch_flops / ours.seconds / 1e9
        peak = core_peak * ours.threads / (2 if case.dtype == "float64" else 1)
        cells["GFLOP/s (of peak)"] = "-" if case.data == "text" else f"{rate:,.0f} ({rate / peak:.0%})"
    outcomes = sorted(timing.outcome for timing in row.best.values())
    span = f"{outcomes[0]:.3f} to {outcomes[-1]:.3f}" if outcomes else "-"
    if not row.agrees:
        span = "DIFFERS: " + ", ".join(f"{name} {timing.outcome:.4g}" for name, timing in row.best.items())
    cells["Loss" if case.job == "train" else "Outcome"] = span
    return cells


def chart(rows: list[Row], path: Path) -> None:
    """A panel a workload, each on a linear scale of its own."""
    from matplotlib.figure import Figure

    columns = min(3, len(rows))
    lines = math.ceil(len(rows) / columns)
    figure = Figure(figsize=(4 * columns, 2 * lines + 0.4), layout="constrained")
    figure.suptitle("Time for one training epoch (shorter is better)", fontweight="bold")
    for index, row in enumerate(rows, 1):
        axes = figure.add_subplot(lines, columns, index)
        timings = sorted(row.best.values(), key=lambda timing: -timing.seconds)
        bars = axes.barh(
            [ENGINES[timing.engine].label for timing in timings],
            [timing.seconds for timing in timings],
            color=["#d9480f" if ENGINES[timing.engine].role == "ours" else "#adb5bd" for timing in timings],
        )
        axes.bar_label(bars, [duration(timing.seconds) for timing in timings], padding=3, fontsize=9)
        lead = f": {row.ratio():.1f}x the fastest peer" if row.ratio() else ""
        axes.set_title(row.case.name + lead, loc="left", fontsize=10, fontweight="bold", pad=16)
        axes.text(0, 1.02, row.case.describe(), transform=axes.transAxes, fontsize=8, color="#495057")
        axes.set(xticks=[], xlim=(0, 1.3 * timings[0].seconds))
        axes.tick_params(length=0, labelsize=9)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110, bbox_inches="tight")
