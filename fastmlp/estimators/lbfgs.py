"""The solver "lbfgs": SciPy's L-BFGS-B on the compiled loss and gradient."""

import functools
import itertools
import math
import warnings
from typing import Any

import numpy as np
from scipy import optimize
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import ThreadpoolController

from ..data.rows import Array, Data, State
from ..learner import Learner
from ..training.loop import DivergenceError
from .settings import NOT_FINITE, Settings, reported_share


@functools.cache
def _thread_pools() -> Any:
    return ThreadpoolController()  # searches the loaded libraries, which takes milliseconds


class _Objective:
    """The penalised loss as a function of one vector: all the matrices, then the other parameters."""

    def __init__(self, learner: Learner, data: Data) -> None:
        self.learner, self.data, self.share = learner, data, reported_share(learner)
        spec = learner.spec
        self.names = sorted(spec.parameter_names, key=lambda name: not name.endswith("weight"))
        self.edges = [0, *itertools.accumulate(math.prod(spec.shapes[name]) for name in self.names)]
        self.matrices = slice(self.edges[len(spec.layers)])
        self.decay = self.learner.conventions.penalty / data.total_weight

    def flatten(self, state: State) -> Array:
        return np.concatenate([state[name].ravel() for name in self.names], dtype=float)

    def move_to(self, point: Array) -> None:
        shapes, parts = self.learner.spec.shapes, zip(self.names, self.edges, self.edges[1:], strict=False)
        with np.errstate(over="ignore"):
            self.learner.write({name: point[start:stop].reshape(shapes[name]) for name, start, stop in parts})

    def __call__(self, point: Array) -> tuple[float, Array]:
        self.move_to(point)
        loss, gradients = self.learner.gradients(self.data, True)
        gradient, weights = self.flatten(gradients), point[self.matrices]
        gradient[self.matrices] += self.decay * weights
        return self.share * loss + 0.5 * self.decay * float(weights @ weights), gradient


def solve(est: Settings, learner: Learner, data: Data) -> None:
    objective = _Objective(learner, data)
    limits = {"maxiter": est.max_iter, "maxfun": est.max_fun, "gtol": est.tol}
    # BLAS threads spin after each of SciPy's vector operations, on the cores that the kernels need.
    with _thread_pools().limit(limits=1, user_api="blas"):
        start = objective.flatten(learner.read())
        result = optimize.minimize(objective, start, method="L-BFGS-B", jac=True, options=limits)
    objective.move_to(result.x)
    learner.calibrate(data)
    if not learner.is_finite():
        raise DivergenceError(NOT_FINITE)
    est.n_iter_, est.loss_ = min(result.nit, est.max_iter), float(result.fun)
    if result.status:
        advice = f"\nIncrease the number of iterations to improve the convergence (max_iter={est.max_iter})."
        message = (  # word for word scikit-learn's, which programs filter by
            f"lbfgs failed to converge after {est.n_iter_} iteration(s) (status={result.status}):\n"
            f"{result.message}\n{advice * (est.n_iter_ == est.max_iter)}\n"
            "You might also want to scale the data as shown in:\n"
            "    https://scikit-learn.org/stable/modules/preprocessing.html"
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
