"""Jobs for any class with the interface of scikit-learn's `MLPClassifier`."""

import warnings
from collections.abc import Callable
from typing import Any

from bench.data import examples, requests
from bench.engines import Turn
from bench.workloads import Workload

Job = Callable[[Workload, int], Turn]


def settings(case: Workload) -> dict[str, Any]:
    """All else stays at scikit-learn's defaults."""
    return {
        "hidden_layer_sizes": case.widths[1:-1],
        "activation": case.activation or "identity",
        "solver": "sgd" if case.optimizer == "momentum" else case.optimizer,
        "learning_rate_init": case.lr,
        "batch_size": case.batch,
        "max_iter": case.repeats,
        "random_state": 0,
    }


def jobs(build: Callable[[Workload, int], Any]) -> tuple[Job, Job, Job]:
    """`fit`, `predict` and `partial_fit` on the estimators that `build` makes."""

    def fit(case: Workload, threads: int) -> Turn:
        warnings.filterwarnings("ignore", ".*(Maximum iterations|failed to converge)")
        model, (X, y) = build(case, threads), examples(case)
        return lambda: model.fit(X, y).loss_

    def predict(case: Workload, threads: int) -> Turn:
        model, batches = (
            build(case, threads).partial_fit(*examples(case), classes=_classes(case)),
            requests(case),
        )
        return lambda: sum([int(model.predict(batch)[0]) for batch in batches]) / len(batches)

    def partial_fit(case: Workload, threads: int) -> Turn:
        X, y = examples(case)
        model = build(case, threads).partial_fit(X[-1:], y[-1:], classes=_classes(case))
        rows = [(X[i : i + 1], y[i : i + 1]) for i in range(case.repeats)]
        return lambda: sum([model.partial_fit(*row).loss_ for row in rows]) / len(rows)

    return fit, predict, partial_fit


def _classes(case: Workload) -> list[int]:
    return list(range(case.widths[-1]))
