"""Held-out loss with `precision="fast"` beside full precision's: the mean over three seeds."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bench import report
from bench.data import Array, examples
from bench.workloads import Workload

SEEDS, EPOCHS, BATCH = 3, 6, 128
ROWS, COLUMNS = 24_000, 100


def _pictures(name: str) -> tuple[Array, Array]:
    return examples(Workload(name, (784, 10), name, ROWS, BATCH))


def _made_up(
    sizes: float = 1, noise: float = 0.02, freedom: float = 100, classes: bool = False
) -> tuple[Array, Array]:
    """A smooth function of a few mixtures of the columns, plus noise from Student's t."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((ROWS, COLUMNS))
    a, b, c = (X @ rng.standard_normal((COLUMNS, 3)) / COLUMNS**0.5).T
    y = np.sin(a) + b * c / 2 + noise * rng.standard_t(freedom, ROWS)
    return (X * np.geomspace(1 / sizes, sizes, COLUMNS)).astype(np.float32), (y > 0) * 1 if classes else y


TASKS: dict[str, Callable[[], tuple[Array, Array]]] = {
    "MNIST": partial(_pictures, "mnist"),
    "Fashion-MNIST": partial(_pictures, "fashion-mnist"),
    "noisy table": partial(_made_up, noise=0.5, classes=True),
    "smooth regression": _made_up,
    "columns within 9x": partial(_made_up, sizes=3),
    "columns of mixed sizes": partial(_made_up, sizes=30),
    "heavy-tailed gradients": partial(_made_up, noise=0.1, freedom=2),
}


def _held_out_loss(X: Array, y: Array, precision: str, seed: int) -> float:
    from fastmlp import MLP, Dense

    classes, held = y.dtype.kind != "f", ROWS // 6
    hidden = [Dense(units, "relu" if classes else "silu") for units in (256, 128)]
    layers, loss = (
        [*hidden, Dense(int(y.max()) + 1 if classes else 1)],
        "cross_entropy" if classes else "squared_error",
    )
    model = MLP(X.shape[1], layers, loss, seed=seed, precision=precision)
    model.fit(X[held:], y[held:], EPOCHS, BATCH, schedule="cosine", progress=False)
    return model.evaluate(X[:held], y[:held])["loss"]


def table(names: list[str]) -> str:
    rows = []
    for name in names:
        X, y = TASKS[name]()
        full, fast = (
            np.mean([_held_out_loss(X, y, precision, seed) for seed in range(SEEDS)])
            for precision in ("full", "fast")
        )
        rows.append(
            {"Data": name, "full": f"{full:.4g}", "fast": f"{fast:.4g}", "Change": f"{fast / full - 1:+.2%}"}
        )
    return report.markdown(rows)
