"""An epoch and a prediction beside the NumPy reference: `pytest bench/test_model.py`."""

from dataclasses import replace

import numpy as np
import pytest

import fastmlp
from bench.data import examples
from bench.engines.fast import build
from bench.workloads import TRAIN
from fastmlp import reference

MODELS = {"fastmlp": fastmlp.MLP, "reference": reference.MLP}
# Gaussian rows, so that no download is needed.
CASES = [
    replace(case, data="gaussian", rows=8 * case.batch)
    for case in TRAIN
    if case.name in ("batchnorm", "per-sample", "default", "table", "tiny")
]

pytestmark = [
    pytest.mark.parametrize("engine", MODELS),
    pytest.mark.parametrize("case", CASES, ids=lambda case: case.name),
]


def after_an_epoch(case, engine):
    model = build(case, MODELS[engine], threads=1)
    model.partial_fit(*examples(case), batch_size=case.batch, shuffle=False)
    return model


def test_epoch(benchmark, case, engine):
    # In float64: Adam's first steps magnify float32 rounding in a gradient near zero to a whole step.
    exact = replace(case, dtype="float64")
    actual, expected = (after_an_epoch(exact, name).state_dict() for name in MODELS)
    for name, value in expected.items():
        np.testing.assert_allclose(actual[name], value, rtol=1e-9, atol=1e-9, err_msg=name)
    X, y = examples(case)
    fast, slow = (after_an_epoch(case, name).evaluate(X, y)["loss"] for name in MODELS)
    assert fast == pytest.approx(slow, rel=1e-3)

    benchmark.group = f"epoch: {case.name}"
    benchmark(after_an_epoch(case, engine).partial_fit, X, y, batch_size=case.batch)


@pytest.mark.parametrize("rows", [1, 1000])
def test_prediction(benchmark, case, engine, rows):
    state = after_an_epoch(case, "reference").state_dict()
    models = {name: build(case, model_class, threads=1) for name, model_class in MODELS.items()}
    for model in models.values():
        model.load_state_dict(state)
    X, _ = examples(replace(case, rows=rows))
    actual, expected = (model.predict_proba(X) for model in models.values())
    np.testing.assert_allclose(actual, expected, atol=1e-5)

    benchmark.group = f"prediction: {case.name}, {rows} rows"
    benchmark(models[engine].predict_proba, X)
