"""The solvers "sgd" and "adam": scikit-learn's shuffles, rates and stopping rule around our epochs."""

import functools
import math
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import check_random_state

from ..backend import Totals
from ..data.rows import Array, Data, Steps
from ..learner import Learner
from ..spec import options
from ..spec.optimizers import SGD, Adam
from ..training import passes
from ..training.loop import DivergenceError, Loop
from .settings import NOT_FINITE, Settings, reported_share

AUTO_BATCH = 200
LEAST_RATE, RATE_DIVISOR = 1e-6, 5  # of the adaptive schedule
CACHED_SHUFFLE_ROWS = 4096


class RateRule(NamedTuple):
    """How the rate changes. It is fixed when the optimizer starts."""

    name: str
    initial: float
    power: float


def _start_optimizer(est: Settings, learner: Learner) -> None:
    rate, sgd = float(est.learning_rate_init), est.solver == "sgd"
    if sgd:
        learner.redefine(optimizer=SGD(rate, est.momentum, bool(est.nesterovs_momentum and est.momentum)))
    else:
        learner.redefine(optimizer=Adam(rate, (est.beta_1, est.beta_2), est.epsilon))
    learner.reset_optimizer()
    est._rate_rule = RateRule(est.learning_rate if sgd else "constant", rate, est.power_t)


def _set_rate(learner: Learner, rate: float) -> None:
    """scikit-learn's velocity is ours times the rate, and a new rate leaves it as it is."""
    old = learner.spec.optimizer
    if old.moments and rate:
        learner.write({name: moment * (old.lr / rate) for name, moment in learner.read(1).items()}, 1)
    learner.redefine(optimizer=replace(old, lr=rate))


def _open_records(est: Settings, validating: bool, incremental: bool) -> None:
    """Start the records that are missing. `fit` works on copies, so that a failure leaves no trace."""
    if "loss_curve_" not in est.__dict__:
        est.loss_curve_, est._no_improvement_count, est.t_ = [], 0, getattr(est, "t_", 0)
    for name in ("best_loss_", "validation_scores_", "best_validation_score_"):
        est.__dict__.setdefault(name, None)
    if not incremental:
        est.loss_curve_ = list(est.loss_curve_)
    if validating:
        est.validation_scores_ = list(est.validation_scores_ or ())
        if est.best_validation_score_ is None:
            est.best_validation_score_ = -math.inf
    if est.best_loss_ is None and not est.early_stopping:
        est.best_loss_ = math.inf


def _hold_out(est: Settings, data: Data, rng: np.random.RandomState) -> tuple[Data, Data]:
    """Like scikit-learn, stratify only when there are two classes."""
    y: Any = data.y
    binary = is_classifier(est) and y.shape[1:] == (1,)
    strata = est.classes_[y[:, 0].astype(np.intp)] if binary else None  # labels, which an error may name
    kept, held = train_test_split(
        np.arange(len(data)), test_size=est.validation_fraction, random_state=rng, stratify=strata
    )
    if len(held) < 2:
        raise ValueError(
            "The validation set is too small. Increase 'validation_fraction' or bring more rows."
        )
    if data.weights is not None and not (data.weights[kept].any() and data.weights[held].any()):
        raise ValueError("early_stopping split the rows so that one side has only weights of zero")
    return data.select(kept), data.select(held).piece(slice(None), data.X[held])


def _steps(est: Settings, rows: int, batch_norm: bool) -> Steps:
    if isinstance(est.batch_size, str):
        return passes.plan_steps(rows, AUTO_BATCH, batch_norm)
    if est.batch_size > rows:
        warnings.warn(
            "Got `batch_size` less than 1 or larger than sample size. It is going to be clipped", stacklevel=6
        )
    return passes.plan_steps(rows, options.whole("batch_size", est.batch_size), batch_norm)


@functools.lru_cache(maxsize=16)
def _first_shuffle(seed: int, rows: int) -> Array:
    """Each `partial_fit` restarts a numbered stream, and seeding costs more than a small batch does."""
    return np.random.RandomState(seed).permutation(rows)


def _shuffled(data: Data, source: Any) -> Data:
    rows = len(data)
    if type(source) is int and rows <= CACHED_SHUFFLE_ROWS:
        order = _first_shuffle(source, rows)
    else:
        order = check_random_state(source).permutation(rows)
    return data.select(order)


def _record_score(est: Any, learner: Learner, held: Data) -> tuple[bool, bool]:
    """Whether the validation score is within `tol` of stalling, and whether it is the best yet."""
    outputs = learner.outputs(held.X, len(learner.spec.layers), "identity")
    score, best = est._validation_score(outputs, held.y, held.weights), est.best_validation_score_
    est.validation_scores_.append(score)
    est.best_validation_score_ = max(best, score)
    if est.verbose:
        print(f"Validation score: {score:f}")
    return score < best + est.tol, score > best


def _gives_up(est: Settings, learner: Learner) -> bool:
    """Patience has run out: stop or, on the adaptive schedule, go on at a lower rate."""
    adaptive, rate = est._rate_rule.name == "adaptive", learner.spec.optimizer.lr
    stop = not adaptive or rate <= LEAST_RATE
    if stop:
        outcome = "Learning rate too small. Stopping." if adaptive else "Stopping."
    else:
        _set_rate(learner, rate / RATE_DIVISOR)
        est._no_improvement_count, outcome = 0, f"Setting learning rate to {learner.spec.optimizer.lr:f}"
    if est.verbose:
        measure = "Validation score" if est.early_stopping else "Training loss"
        print(
            f"{measure} did not improve more than tol={est.tol:f} "
            f"for {est.n_iter_no_change:.0f} consecutive epochs. {outcome}"
        )
    return stop


class _Solver(Loop):
    def __init__(self, est: Any, learner: Learner, data: Data, held: Data | None, rng: Any) -> None:
        super().__init__(learner)
        self.est, self.data, self.shuffled, self.held, self.rng = est, data, data, held, rng
        self.steps = _steps(est, len(data), learner.spec.batch_norm)

    def train(self, epoch: int) -> Totals:
        if self.est.shuffle and len(self.data) > 1:
            self.shuffled = _shuffled(self.shuffled, self.rng)
        self.steps.scales = passes.batch_scales(self.shuffled, self.steps)
        *_, totals = self.learner.train_pass(self.shuffled, self.steps)
        return totals

    def divergence(self, epoch: int, totals: Totals) -> str:
        return NOT_FINITE

    def record(self, loss: float) -> None:
        est = self.est
        est.loss_, est.n_iter_, est.t_ = loss, est.n_iter_ + 1, est.t_ + len(self.data)
        est.loss_curve_.append(loss)

    def review(self, epoch: int, totals: Totals) -> bool:
        est, learner, share = self.est, self.learner, reported_share(self.learner)
        loss = (share * totals.loss + (1 - share) * totals.penalty) / totals.rows  # with all of the penalty
        self.record(loss)
        if est.verbose:
            print(f"Iteration {est.n_iter_}, loss = {loss:.8f}")
        if self.held is not None:
            learner.calibrate(self.data)
            stalled, improved = _record_score(est, learner, self.held)
            if improved and est.early_stopping:
                self.keep()
        if not est.early_stopping:
            stalled, est.best_loss_ = loss > est.best_loss_ - est.tol, min(est.best_loss_, loss)
        est._no_improvement_count = est._no_improvement_count + 1 if stalled else 0
        if (rule := est._rate_rule).name == "invscaling":
            _set_rate(learner, rule.initial / (est.t_ + 1) ** rule.power)
        return est._no_improvement_count > est.n_iter_no_change and _gives_up(est, learner)


def solve(est: Any, learner: Learner, data: Data, held: Data | None, rng: Any, incremental: bool) -> None:
    """Train, and record the run on `est`. `rng` may be anything that `random_state` may be."""
    if est.early_stopping and held is None:
        data, held = _hold_out(est, data, rng)
    solver = _Solver(est, learner, data, held, rng)
    if not (incremental and "_rate_rule" in est.__dict__):
        _start_optimizer(est, learner)
    _open_records(est, held is not None, incremental)
    est.n_iter_ = 0
    try:
        if not solver.run(range(1 if incremental else est.max_iter)) and not incremental:
            message = (
                f"Stochastic Optimizer: Maximum iterations ({est.max_iter}) reached "
                "and the optimization hasn't converged yet."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=4)
    except KeyboardInterrupt:
        warnings.warn("Training interrupted by user.", stacklevel=4)
    except DivergenceError:
        if not solver.best:
            raise
        solver.record(math.nan)
        est.validation_scores_.append(math.nan)
        message = f"Training diverged in iteration {est.n_iter_}; early stopping keeps the best weights."
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    if not (solver.best or incremental):
        learner.calibrate(data)
