"""fastmlp through its public methods, checks and conversions included."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import fastmlp
from bench.data import Array, examples, initial_state, requests, row_weights
from bench.engines import Turn, estimator
from bench.workloads import Workload


def build(case: Workload, model_class: Any, threads: int) -> Any:
    """A model at the first weights. More than one thread means the default: as many as help."""
    norms = {"batch_norm": case.batch_norm, "layer_norm": case.residual}
    hidden = [
        fastmlp.Dense(units, case.activation, **norms, dropout=case.dropout, skip=int(case.skips(i)))
        for i, units in enumerate(case.widths[1:-1])
    ]
    model = model_class(
        case.widths[0],
        [*hidden, fastmlp.Dense(case.widths[-1])],
        loss=case.loss,
        optimizer=fastmlp.Adam(case.lr) if case.optimizer == "adam" else fastmlp.SGD(case.lr, case.momentum),
        dtype=case.dtype,
        seed=0,
        threads=1 if threads == 1 else None,
    )
    model.load_state_dict(initial_state(case))
    return model


def fitting(case: Workload, model: Any) -> Turn:
    X, y = examples(case)
    options: dict[str, Any] = {"sample_weight": row_weights(case), "progress": False}
    if case.validated:
        options |= {"validation": (X[: case.rows // 5], y[: case.rows // 5]), "early_stopping": True}
    return lambda: model.fit(X, y, epochs=case.repeats, batch_size=case.batch, **options)["loss"][-1]


def any_batch(case: Workload) -> Workload:
    """What the workloads of one served model have in common."""
    return replace(case, name="", batch=100, target=None, repeats=1)


def trained(case: Workload, threads: int) -> Any:
    """The model to serve: one epoch gives it real statistics and a real share of inactive units."""
    return _trained(any_batch(case), threads)


@lru_cache(1)
def _trained(case: Workload, threads: int) -> Any:
    model = build(case, fastmlp.MLP, threads)
    fitting(case, model)()
    return model


def train(case: Workload, threads: int) -> Turn:
    return fitting(case, build(case, fastmlp.MLP, threads))


def sample(case: Workload) -> Array:
    """The rows that a quantiser sees."""
    return examples(case)[0][:2000]


def infer(case: Workload, threads: int) -> Turn:
    return _serving(case, trained(case, threads))


def infer_int8(case: Workload, threads: int) -> Turn:
    return _serving(case, _quantized(any_batch(case), threads))


@lru_cache(1)
def _quantized(case: Workload, threads: int) -> Any:
    return trained(case, threads).quantize(sample(case))


def _serving(case: Workload, model: Any) -> Turn:
    predict, batches = model.predict_proba, requests(case)

    def turn() -> float:
        for batch in batches:
            probabilities = predict(batch)
        return float(probabilities[:, 0].mean())

    return turn


def _classifier(case: Workload, threads: int) -> Any:
    return fastmlp.MLPClassifier(**estimator.settings(case), threads=1 if threads == 1 else None)


estimator_fit, estimator_predict, estimator_partial_fit = estimator.jobs(_classifier)
