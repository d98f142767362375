"""What is measured, as data."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Workload:
    """A network and its job. `activation`, `batch_norm` and `dropout` apply to the hidden layers."""

    name: str
    widths: tuple[int, ...]
    data: str
    rows: int
    batch: int
    optimizer: str = "adam"  # or "sgd", "momentum", "lbfgs"
    lr: float = 1e-3
    batch_norm: bool = False
    activation: str | None = "relu"
    dtype: str = "float32"
    target: float | None = None  # the fastest peer's time over fastmlp's
    fast_target: float | None = None  # the same with precision="fast"
    repeats: int = 3  # epochs, or calls, in a timed turn
    job: str = "train"  # the adapters' function that runs it
    residual: bool = False  # hidden layers have LayerNorm, and a skip wherever the width stays
    # Only fastmlp and JAX take these.
    loss: str = "cross_entropy"  # the others have one-hot targets
    dropout: float = 0.0
    weighted: bool = False
    validated: bool = False  # each epoch ends by scoring a fifth as many rows, for early stopping

    @property
    def momentum(self) -> float:
        return 0.9 if self.optimizer == "momentum" else 0.0

    @property
    def weights(self) -> int:
        return sum(inputs * units for inputs, units in pairwise(self.widths))

    @property
    def epoch_flops(self) -> int:
        """Three dense products a layer, less the input gradient that the first layer does not need."""
        return self.rows * (6 * self.weights - 2 * self.widths[0] * self.widths[1])

    def skips(self, layer: int) -> bool:
        return self.residual and self.widths[layer] == self.widths[layer + 1]

    def describe(self) -> str:
        parts = ["-".join(map(str, self.widths)), self.activation or "linear"]
        parts += ["BN"] * self.batch_norm + ["LN, skips"] * self.residual + [f"batch {self.batch}"]
        parts += [self.optimizer] * (self.job in ("train", "estimator_fit"))
        return ", ".join(parts + ["float64"] * (self.dtype == "float64"))


DIGITS, TABLE, TEXT = (784, 200, 200, 10), (32, 64, 64, 2), (50_000, 128, 20)

_RESIDUAL = Workload("", (), "gaussian", 1, 1, activation="gelu", residual=True)

TRAIN = [
    Workload("batchnorm", DIGITS, "mnist-normalised", 60_000, 32, "sgd", 0.01, batch_norm=True, target=2.5),
    Workload("per-sample", (784, 128, 10), "mnist", 6_000, 1, "sgd", 0.01, target=5),
    Workload("per-sample-normalised", (784, 128, 10), "mnist-normalised", 6_000, 1, "sgd", 0.003, target=3.5),
    Workload("default", (784, 100, 10), "mnist", 60_000, 200, target=2.5),
    Workload("fashion", (784, 256, 128, 10), "fashion-mnist", 30_720, 128, batch_norm=True, target=1.5),
    Workload("table", TABLE, "gaussian", 59_968, 64, batch_norm=True, target=2.2),
    Workload("tiny", (4, 32, 16, 4), "gaussian", 200_000, 10_000, activation="tanh", target=2),
    Workload(
        "wide", (784, 1024, 1024, 10), "fashion-mnist", 7_680, 256, batch_norm=True, target=1.3, fast_target=2
    ),
    Workload(
        "big-batch", (100, 512, 256, 3), "gaussian", 32_768, 4096, batch_norm=True, target=1.5, fast_target=2
    ),
    Workload("silu", (300, 512, 512, 10), "gaussian", 10_240, 128, activation="silu", fast_target=2.5),
    Workload("tanh", (400, 800, 300, 10), "gaussian", 7_680, 256, activation="tanh", fast_target=2.5),
    Workload("text-sgd", TEXT, "text", 12_800, 64, "sgd", 0.5, target=3),
    Workload("text-adam", TEXT, "text", 6_400, 64, target=3),
    replace(_RESIDUAL, name="residual-64", widths=(32, *[64] * 4, 10), rows=32_000, batch=128, target=2),
    replace(_RESIDUAL, name="residual-512", widths=(128, *[512] * 4, 10), rows=5_120, batch=256, target=1.4),
]


_FEATURES: dict[str, dict[str, Any]] = {
    "plain": {},
    "dropout": {"dropout": 0.2},
    "weights": {"weighted": True},
    "validation": {"validated": True},
    "float64": {"dtype": "float64"},
    **{name: {"activation": name} for name in ("leaky_relu", "silu", "sigmoid", "tanh")},
    **{
        name: {"loss": name}
        for name in (
            "binary_cross_entropy",
            "squared_error",
            "absolute_error",
            "huber",
            "quantile",
            "poisson",
        )
    },
}
FEATURES = [
    replace(case, name=f"{case.name}-{name}", **changes)
    for case in (
        Workload("small", (20, 48, 24, 5), "gaussian", 32_000, 32, target=1.2),
        Workload("large", (300, 330, 150, 5), "gaussian", 10_000, 100, target=1.2),
    )
    for name, changes in _FEATURES.items()
]


def sweep(seed: int, count: int) -> list[Workload]:
    """Random networks. A larger count extends a smaller one."""
    rng = np.random.default_rng(seed)

    def log_uniform(low: int, high: int) -> int:
        return round(float(np.exp(rng.uniform(np.log(low), np.log(high)))))

    def draw(name: str) -> Workload:
        depth, batch = int(rng.integers(1, 9)), log_uniform(1, 4096)
        optimizer, lr = [("sgd", 0.01), ("momentum", 0.001), ("adam", 0.001)][rng.integers(3)]
        case = Workload(
            name,
            tuple(log_uniform(3, 700) for _ in range(depth + 1)),
            "gaussian",
            batch,
            batch,
            optimizer,
            lr,
            batch_norm=bool(rng.integers(2)) and batch > 1 and depth > 1,
            activation=("relu", "tanh", "sigmoid", None)[rng.integers(4)],
            dtype=("float32", "float64")[rng.integers(2)],
            target=1.2,
            fast_target=1.5,
        )
        # A step's cost in flops: products, the update, elementwise work and a peer's overhead a layer.
        step = case.epoch_flops + 60 * case.weights + 200 * batch * sum(case.widths) + 2e6 * depth
        return replace(case, rows=batch * max(4, int(2e9 / step)))

    return [draw(f"{seed}.{index}") for index in range(count)]


def _inference(name: str, widths: tuple[int, ...], data: str, target: float) -> list[Workload]:
    model = Workload("", widths, data, 10_000, 1, batch_norm=True, target=target, job="infer")
    return [
        replace(
            model,
            name=f"{name}x{batch}",
            batch=batch,
            repeats=max(8, int(2e9 / (batch * model.weights + 1e6))),
        )
        for batch in (1, 4, 16, 64, 256, 1024, 4096)
    ]


_HEADS = [
    *_inference("narrow", (192, 256, 64, 10), "gaussian", 1.1),
    *_inference("head", (400, 550, 200, 10), "gaussian", 1.1),
    *_inference("wide", (768, 1024, 1024, 10), "gaussian", 1.1),
    *_inference("mnist", DIGITS, "mnist", 1.1),
]
INFER = [
    *_HEADS,
    *_inference("normalised", DIGITS, "mnist-normalised", 1.1),
    *_inference("table", TABLE, "gaussian", 1.1),
]
INT8 = [replace(case, target=1.5, job="infer_int8") for case in _HEADS]

_MNIST = Workload("mnist", (784, 100, 10), "mnist", 60_000, 200, target=3, job="estimator_fit")
_TABLE = Workload("table", (30, 100, 2), "gaussian", 20_000, 32, target=8, job="estimator_fit")
_ONE_ROW = replace(_TABLE, rows=1_000, batch=1, target=10, repeats=300)

ESTIMATORS = [
    replace(case, name=f"{case.name}-{dtype}", dtype=dtype)
    for case in (
        _MNIST,
        _TABLE,
        replace(_MNIST, name="lbfgs-mnist", rows=5_000, batch=5_000, optimizer="lbfgs", target=2, repeats=20),
        replace(_TABLE, name="lbfgs-table", batch=20_000, optimizer="lbfgs", target=2, repeats=20),
        replace(_ONE_ROW, name="predict", job="estimator_predict"),
        replace(_ONE_ROW, name="partial-fit", job="estimator_partial_fit"),
    )
    for dtype in ("float32", "float64")
]
