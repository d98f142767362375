"""Time fastmlp beside its peers, each in its own process, in alternating turns."""

import argparse
import os
import statistics
import sys
from fnmatch import fnmatch
from pathlib import Path

from joblib import cpu_count

from bench import ablate, cores, latency, precision, quantized, report, startup, workloads
from bench.data import FOLDER_VARIABLES
from bench.engines import ENGINES
from bench.turns import Worker, core_peak, race
from bench.workloads import Workload

TRAINERS = ["fastmlp", "fastmlp-fast", "jax", "torch", "jax-bfloat16", "torch-bfloat16"]
COMMANDS = {
    "train": ("the training table", [*TRAINERS, "torch-compile", "sklearn", "reference"]),
    "sweep": ("seeded random networks", TRAINERS),
    "features": ("each training option, on a small and a large network", ["fastmlp", "jax"]),
    "infer": ("predict_proba against ONNX Runtime", ["fastmlp", "onnxruntime"]),
    "int8": ("a quantised model against ONNX Runtime's", ["fastmlp", "onnx-dynamic", "onnx-static"]),
    "quantized": ("held-out accuracy and size after quantize", []),
    "latency": ("predictions far apart, from many threads, and beside a busy process", []),
    "estimators": ("MLPClassifier against scikit-learn's", ["fastmlp", "sklearn"]),
    "startup": ("start-up time, memory, scaling, and sharing the machine", []),
    "ablate": ("what each special path of the kernels gains", []),
    "precision": ('held-out loss with precision="fast"', []),
    "cores": ("the modelled use of 4, 8 and 16 cores; nothing is timed", []),
}
TABLES = {
    "train": workloads.TRAIN,
    "features": workloads.FEATURES,
    "infer": workloads.INFER,
    "int8": workloads.INT8,
    "estimators": workloads.ESTIMATORS,
}
# torch.compile is slow to warm up: unless --engines names it, it runs only where it beats eager PyTorch.
COMPILE_WINS = ("tiny",)


def names(text: str) -> list[str]:
    return text.split(",")


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    for command, (summary, engines) in COMMANDS.items():
        add = commands.add_parser(command, help=summary, description=summary).add_argument
        add(
            "--only", type=names, default=["*"], metavar="NAME,...", help="names or patterns, such as 'text*'"
        )
        add("--rounds", type=int, default=3, help="timed turns an engine (default: 3)")
        add("--threads", type=int, help="only this many (default: the better of one and all)")
        add("--mnist", metavar="DIR", help="default: $FASTMLP_MNIST, else a download")
        add("--fashion", metavar="DIR", help="default: $FASTMLP_FASHION, else a download")
        if engines:
            add("--engines", type=names, metavar="NAME,...", help="of " + ", ".join(engines))
            add("--json", type=Path, metavar="FILE", help="add this run's times to FILE")
            add("--against", type=Path, metavar="FILE", help="run only fastmlp; take the rest from FILE")
        if command == "train":
            add("--chart", type=Path, metavar="FILE", help="draw the times")
        if command == "sweep":
            add("--seed", type=int, default=0)
            add("--count", type=int, default=30)
    return parser


def select(available: list[str], patterns: list[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in available):
            sys.exit(f"Nothing is called {pattern!r}. Choose from: {', '.join(available)}.")
    return [name for name in available if any(fnmatch(name, pattern) for pattern in patterns)]


def compare(args: argparse.Namespace) -> bool:
    """Run one table and print it. True if the engines agree."""
    cases = workloads.sweep(args.seed, args.count) if args.command == "sweep" else TABLES[args.command]
    chosen = select([case.name for case in cases], args.only)
    cases = [case for case in cases if case.name in chosen]
    offered = COMMANDS[args.command][1]
    engines = select(offered, args.engines or (["fastmlp"] if args.against else offered))

    def runs(engine: str, case: Workload) -> bool:
        wanted = engine != "torch-compile" or bool(args.engines) or case.name in COMPILE_WINS
        return wanted and ENGINES[engine].installed and ENGINES[engine].expresses(case)

    timings = report.load(args.against) if args.against else []
    timings = [t for t in timings if t.engine not in engines and args.threads in (None, t.threads)]
    results = race(
        [(case, [engine for engine in engines if runs(engine, case)]) for case in cases],
        [args.threads] if args.threads else sorted({1, cpu_count()}),
        args.rounds,
        baselines=("sklearn", "reference") if args.command == "train" else (),
    )
    for case, measured in zip(cases, results, strict=True):
        times = ", ".join(f"{t.engine} ({t.threads}) {report.duration(t.seconds)}" for t in measured)
        print(f"{case.name}: {times}", file=sys.stderr)
        timings += measured
        if args.json:
            report.save(args.json, measured)

    rows = [report.Row.of(case, timings) for case in cases]
    if args.command == "sweep":
        rows.sort(key=lambda row: row.ratio() or 0)
    peak = None
    if args.command in ("train", "sweep") and "fastmlp" in engines:
        with Worker(1) as worker:
            peak = worker(core_peak)
    shown = [
        name
        for name in offered
        if any(name in row.best for row in rows) or (name in engines and ENGINES[name].role != "bfloat16")
    ]
    print(report.table(rows, shown, peak))
    print(f"\nTime an epoch, iteration or call (threads); the best of up to {args.rounds} turns.")
    if peak:
        print(f"GFLOP/s counts dense products, skipped zeros included. Peak: {peak:.0f} a core in float32.")
    for ours in ("fastmlp", "fastmlp-fast") if args.command == "sweep" else ():
        if ratios := [ratio for row in rows if (ratio := row.ratio(ours))]:
            print(
                f"{ENGINES[ours].label}: median {statistics.median(ratios):.2f}x, minimum {min(ratios):.2f}x."
            )
    if args.command == "train" and args.chart:
        report.chart([row for row in rows if row.best], args.chart)
    return all(row.agrees for row in rows)


def main() -> None:
    parser = make_parser()
    args = parser.parse_args()
    for option in ("rounds", "threads", "count"):
        if (value := getattr(args, option, None)) is not None and value < 1:
            parser.error(f"--{option} must be at least 1")
    for name, folder in (("mnist", args.mnist), ("fashion-mnist", args.fashion)):
        if folder:
            os.environ[FOLDER_VARIABLES[name]] = folder
    if args.command == "startup":
        print(
            startup.report(select(list(startup.PARTS), args.only), args.threads or cpu_count(), args.rounds)
        )
    elif args.command == "ablate":
        print(ablate.table(select(list(ablate.CASES), args.only), args.threads or cpu_count(), args.rounds))
    elif args.command == "quantized":
        print(quantized.table(select(list(quantized.TASKS), args.only)))
    elif args.command == "latency":
        print(latency.table(select(list(latency.CASES), args.only), args.threads or cpu_count(), args.rounds))
    elif args.command == "precision":
        print(precision.table(select(list(precision.TASKS), args.only)))
    elif args.command == "cores":
        print(cores.table(select([case.name for case in workloads.TRAIN], args.only)))
    elif not compare(args):
        sys.exit("The engines' results differ where the table says so.")


if __name__ == "__main__":
    main()
