"""scikit-learn's `MLPClassifier`."""

from typing import Any

from sklearn.neural_network import MLPClassifier

from bench.data import initial_state
from bench.engines import estimator
from bench.workloads import Workload


def _from_first_weights(case: Workload, threads: int) -> Any:
    model = MLPClassifier(
        **estimator.settings(case), alpha=0, momentum=case.momentum, nesterovs_momentum=False
    )
    state = initial_state(case)
    layers = [[state[f"{i}.weight"], state[f"{i}.bias"]] for i in range(len(case.widths) - 1)]
    if case.widths[-1] == 2:  # one logistic output stands for the difference of two logits
        layers[-1] = [value[..., 1:] - value[..., :1] for value in layers[-1]]
    model._init_coef = lambda *shape: layers.pop(0)
    return model


train, _, _ = estimator.jobs(_from_first_weights)
estimator_fit, estimator_predict, estimator_partial_fit = estimator.jobs(
    lambda case, threads: MLPClassifier(**estimator.settings(case))
)
