"""The figures of docs/scaling.md: `python -m bench.scaling [PART ...]`. MNIST is found as in `bench.data`."""

import argparse
import contextlib
import math
import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from bench.data import FOLDER_VARIABLES
from fastmlp import MLP, SGD, Adam, Dense, datasets, distributed
from fastmlp.distributed import averaging
from fastmlp.model import learner_of

WIDE, SMALL = (1024, 1024), (200, 200)
# The cost model's constants, from the parts "one-worker" and "overhead".
ROW_SECONDS = {(SMALL, 32): 9.2e-6, (WIDE, 256): 79e-6}
ROUND_SECONDS, PARAMETER_SECONDS = 0.04, 0.10e-6


def mnist() -> Any:
    return datasets.load("mnist", os.environ.get(FOLDER_VARIABLES["mnist"]))


def network(hidden: tuple[int, ...], batch_norm: bool = True, **settings: Any) -> MLP:
    layers = [*(Dense(units, "relu", batch_norm=batch_norm) for units in hidden), Dense(10)]
    return MLP(784, layers, rescale=(1 / 255, 0), threads=1, **settings)


def seconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


@contextlib.contextmanager
def cluster(workers: int) -> Iterator[tuple[Any, Any, Any]]:
    """A client of one-thread workers that have loaded the kernels, and MNIST on them, sorted by label."""
    import dask.array as da
    from distributed import Client, LocalCluster

    def load(side: int) -> Any:
        arrays = mnist()
        return arrays[side][np.argsort(arrays[1], kind="stable")]

    with (
        LocalCluster(
            n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as local,
        Client(local) as client,
    ):
        X = da.from_delayed(client.submit(load, 0), (60_000, 784), np.uint8).rechunk((7500, -1)).persist()
        y = da.from_delayed(client.submit(load, 1), (60_000,), np.int64).rechunk(7500).persist()
        distributed.fit(network((16,)), X, y, 1)
        yield client, X, y


def memory_map(options: argparse.Namespace) -> None:
    """The speed on a mapped file in the page cache, over the speed on the same rows in memory."""
    pixels, labels, *_ = mnist()
    for dtype in ("uint8", "float32", "float64"):
        with TemporaryDirectory() as folder:
            path, model = Path(folder) / "X.npy", network(SMALL)
            np.save(path, pixels.astype(dtype))
            sources = np.load(path), np.load(path, mmap_mode="r")
            for name, job in (("fit", partial(model.fit, y=labels, epochs=1)), ("predict", model.predict)):
                memory, mapped = np.min([[seconds(partial(job, X)) for X in sources] for _ in range(3)], 0)
                print(
                    f"{dtype} {name}: {memory:.3f} s in memory, {mapped:.3f} s mapped, {memory / mapped:.0%}"
                )
            del sources


def accuracy(options: argparse.Namespace) -> None:
    """Test accuracy after five epochs, as a mean over seeds."""
    X, y, *test = mnist()
    cases = [(Adam(), False), (Adam(), True), (SGD(0.01), False), (SGD(0.01), True), (SGD(0.05, 0.9), False)]
    with cluster(options.workers) as (_, *lazy):
        for optimizer, batch_norm in cases:
            scores = []
            for seed in range(options.seeds):
                models = [network((128,), batch_norm, optimizer=optimizer, seed=seed) for _ in range(2)]
                models[0].fit(X, y, 5)
                distributed.fit(models[1], *lazy, 5)
                scores.append([model.evaluate(*test)["accuracy"] for model in models])
            local, shared = np.mean(scores, 0)
            print(f"{optimizer}, BatchNorm {batch_norm}: {local:.2%} locally, {shared:.2%} on the workers")


def _workload(options: argparse.Namespace) -> tuple[MLP, dict[str, int]]:
    hidden, batch_size, epochs = (WIDE, 256, 10) if options.network == "wide" else (SMALL, 32, 100)
    return network(hidden), {"epochs": options.epochs or epochs, "batch_size": batch_size}


def _on_workers(count: int, options: argparse.Namespace) -> None:
    model, settings = _workload(options)
    with cluster(count) as (_, X, y):
        took = seconds(partial(distributed.fit, model, X, y, **settings))
    print(f"{count} worker(s): {took:.1f} s, test accuracy {model.evaluate(*mnist()[2:])['accuracy']:.2%}")


def _local_fits(count: int, options: argparse.Namespace) -> None:
    """The workload's epochs, shared between fits that never communicate: the most that the cores can give."""
    model, settings = _workload(options)
    settings["epochs"] //= count

    def local_fit(X: Any, y: Any) -> float:
        return seconds(partial(model.fit, X, y, **settings))

    with cluster(count) as (client, *_):
        data = client.scatter(list(mnist()[:2]), broadcast=True)
        fits = [client.submit(local_fit, *data, workers=worker, pure=False) for worker in client.nthreads()]
        print(f"{count} local fit(s) of {settings['epochs']} epochs each: {max(client.gather(fits)):.1f} s")


def overhead(options: argparse.Namespace) -> None:
    """One-round epochs of next to no rows, each by way of the client: the cost of moving the state."""
    with cluster(2) as (_, X, y):
        for hidden in ((16,), SMALL, WIDE):
            model, ends = network(hidden, batch_norm=False), list[float]()
            distributed.fit(model, X[:64], y[:64], 12, 8, callback=partial(_stamp, ends))
            size = 16 * learner_of(model).spec.parameter_count / 1e6
            print(
                f"784-{hidden}-10, {size:.1f} MB of state: {np.median(np.diff(ends)) * 1e3:.0f} ms an epoch"
            )


def _stamp(times: list[float], *_: object) -> None:
    times.append(time.perf_counter())


def _modelled_gain(
    hidden: tuple[int, ...], batch_size: int, rows: int, workers: int, bytes_a_second: float
) -> str:
    spec, epochs = learner_of(network(hidden)).spec, 10
    replicas = min(workers, averaging.most_replicas(spec.optimizer, rows, batch_size, epochs))
    steps, size = rows // replicas // batch_size, spec.parameter_count
    rounds = sum(
        averaging.count_rounds(spec, replicas, epoch, 1, steps, batch_size) for epoch in range(epochs)
    )
    pause, below = 0.0, replicas
    # On each level of the tree, Adam's three float32 arrays come up, and go down with the velocity.
    while below > 1:
        group = math.ceil(below / averaging.FAN)
        moved = (math.ceil(below / group) - 1) * 28 * size
        pause, below = pause + ROUND_SECONDS + PARAMETER_SECONDS * size + moved / bytes_a_second, group
    alone = epochs * rows * ROW_SECONDS[hidden, batch_size]
    gain = alone / (alone / replicas + rounds * pause)
    return f"{gain:.1f}x" + f" ({replicas} used)" * (replicas < workers)


def cost_model(options: argparse.Namespace) -> None:
    """Modelled, not measured: the gain of ten epochs of Adam over a local fit on one thread."""
    clusters = [(workers, gigabits) for gigabits in (1, 10) for workers in (8, 64)]
    print("Network | Rows |", " | ".join(f"{count} at {speed} Gbit/s" for count, speed in clusters))
    for hidden, batch_size in ROW_SECONDS:
        for rows in (60_000, 1_000_000, 100_000_000):
            gains = (
                _modelled_gain(hidden, batch_size, rows, count, speed * 1e9 / 8) for count, speed in clusters
            )
            print(f"784-{hidden}-10 | {rows:,} |", " | ".join(gains))


PARTS: dict[str, Callable[[argparse.Namespace], None]] = {
    "memory-map": memory_map,
    "accuracy": accuracy,
    "overhead": overhead,
    "cost-model": cost_model,
    "one-worker": partial(_on_workers, 1),
    "two-workers": partial(_on_workers, 2),
    "one-local": partial(_local_fits, 1),
    "two-local": partial(_local_fits, 2),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; default: all")
    parser.add_argument("--network", choices=("wide", "small"), default="wide", help="of the timed workload")
    parser.add_argument("--epochs", type=int, help="of the timed workload")
    parser.add_argument("--workers", type=int, default=2, help="for accuracy")
    parser.add_argument("--seeds", type=int, default=3, help="for accuracy")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    for part in options.parts or PARTS:
        PARTS[part](options)


if __name__ == "__main__":
    main()
