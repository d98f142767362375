"""`quantize`: the narrowest form for each layer that keeps the model's answers."""

import copy
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..data.names import aligned
from ..data.rows import Array, Rows, State, as_dense, is_csr, split_targets
from ..exchange.network import folded
from ..learner import Learner
from ..reference.functions import log_softmax
from ..reference.inputs import encode
from ..spec.network import Spec, part_of
from .learner import QuantizedLearner
from .report import DIVERGENCE, FLOAT32, FORMS, INT8, INT8_WEIGHTS, OF_ERROR, OF_SPREAD, Quantization
from .rounding import Rounded

LIMITS = {
    DIVERGENCE: 1e-3,  # a calibrated classifier then expects to lose half as much accuracy: 0.05 points
    OF_ERROR: 0.1,  # the RMSE then rises by 0.5%
    OF_SPREAD: 0.0014,  # and by at most 1%, unless it is under 1% of the spread
}
MOST_ROWS, FEWEST_ROWS, MOST_VALUES = 4096, 64, 2**23  # that are drawn from a larger sample
LEAST_ROWS = 8
SMALL_SHARE = 0.03  # of the weights may stay float32, in layers that are too small to gain
MOST_INPUTS = 2**21  # of a 32-bit sum


def _root_mean_square(values: Array) -> Any:
    return np.sqrt(np.square(values).mean(axis=0))


class _Judge:
    """Measures a model against the original, on rows that played no part in the rounding."""

    def __init__(self, original: Learner, X: Rows, y: Array | None) -> None:
        spec = original.spec
        self.X, self.loss = X, spec.loss
        noted = original.fitted_error
        knows_error = y is not None or noted is not None
        self.measure = DIVERGENCE if spec.loss.classifies else OF_ERROR if knows_error else OF_SPREAD
        self.expected = expected = self._outputs(original)
        if not np.isfinite(expected).all():
            raise ValueError("the model's outputs for X are not finite")
        if not spec.loss.classifies:
            errors = expected - (expected.mean(axis=0) if y is None else y)
            size = _root_mean_square(errors) if y is not None or noted is None else noted
            rounding = 1e-6 * abs(expected).max(axis=0) / LIMITS[self.measure]  # what float32 itself changes
            self.yardstick = np.maximum(size, rounding + 1e-30)

    def _outputs(self, learner: Learner) -> Array:
        """Values or, for a classifier, log-probabilities."""
        link = "identity" if self.loss.classifies else self.loss.link
        z = learner.outputs(self.X, len(learner.spec.layers), link).astype(np.float64)
        if self.loss.name == "binary_cross_entropy":
            z = np.stack([z.ravel(), np.zeros(z.size)], axis=1)
        return log_softmax(z) if self.loss.classifies else z

    def cost(self, learner: Learner) -> float:
        change = self.expected - self._outputs(learner)
        if self.loss.classifies:
            return max(float((np.exp(self.expected) * change).sum(axis=1).mean()), 0.0)
        return float((_root_mean_square(change) / self.yardstick).max())


class _Candidates:
    """Makes the model with its layers in any forms. BatchNorm is folded in, and dropout is gone."""

    def __init__(self, original: Learner, X: Rows) -> None:
        spec = original.spec
        layers = [dataclasses.replace(layer, batch_norm=False, dropout=0.0) for layer in spec.layers]
        self.spec = dataclasses.replace(spec, layers=tuple(layers), dtype="float32")
        self.original, self.X, self.rounded = original, X, dict[int, Rounded]()
        self.state = {name: array.astype(np.float64) for name, array in original.read().items()}
        for i in range(len(layers)):
            self.state[f"{i}.weight"], self.state[f"{i}.bias"] = folded(part_of(self.state, i))

    def _rounded(self, i: int) -> State:
        if i not in self.rounded:
            if i:
                x = self.original.outputs(self.X, i, "identity")
            else:
                spec = self.original.spec
                state = {name: array.astype(spec.dtype) for name, array in self.state.items()}
                x = encode(spec, state, as_dense(self.X, spec.dtype))[0]
            weight, bias = self.state[f"{i}.weight"], self.state[f"{i}.bias"]
            self.rounded[i] = Rounded.of(weight, bias, x.astype(np.float64))
        return {f"{i}.{name}": array for name, array in self.rounded[i]._asdict().items()}

    def make(self, report: Quantization) -> QuantizedLearner:
        arrays = {name: self.state[name] for name in self.spec.shapes}
        for i, form in enumerate(report.forms):
            arrays |= {} if form == FLOAT32 else self._rounded(i)
        learner = QuantizedLearner(self.spec, report, arrays, self.original.make_backend)
        learner.threads, learner.conventions = self.original.threads, self.original.conventions
        return learner


def _first_forms(spec: Spec, sparse: bool) -> list[str]:
    forms = [INT8 if inputs <= MOST_INPUTS else INT8_WEIGHTS for inputs in spec.widths[:-1]]
    if sparse and not spec.dense_input:  # reading only the rows of weights that are needed is faster
        forms[0] = INT8_WEIGHTS
    sizes = np.multiply(spec.widths[:-1], spec.widths[1:])
    order = np.argsort(sizes, kind="stable")
    for i in order[np.cumsum(sizes[order]) <= SMALL_SHARE * sizes.sum()]:
        forms[i] = FLOAT32
    return forms


def _choose(candidates: _Candidates, judge: _Judge, forms: list[str]) -> Quantization:
    """Widen the layer that costs most by itself, until the whole model is within the limit."""
    limit, alone = LIMITS[judge.measure], dict[int, float]()

    def measured(forms: Sequence[str]) -> Quantization:
        report = Quantization(tuple(forms), judge.measure, 0.0, limit, judge.X.shape[0])
        cost = np.nan_to_num(judge.cost(candidates.make(report)), nan=np.inf, posinf=np.inf)
        return dataclasses.replace(report, cost=cost)

    while (report := measured(forms)).cost > limit:
        for i, form in enumerate(forms):
            if form != FLOAT32 and i not in alone:
                alone[i] = measured([form if j == i else FLOAT32 for j in range(len(forms))]).cost
        if not alone:
            raise ValueError(
                f"this model cannot be quantised: even in float32 its {report.measure} is {report.cost:.2g}. "
                "Scale its inputs and targets"
            )
        worst = max(alone, key=alone.__getitem__)
        forms[worst] = FORMS[FORMS.index(forms[worst]) + 1]
        del alone[worst]
    return report


def quantize(original: Learner, X: Any, y: Any = None) -> QuantizedLearner:
    """`X` and `y` are the caller's. Three quarters of the rows set the scales, and the rest judge them."""
    original.require_float("be quantised again")
    spec = original.spec
    if y is None or spec.loss.classifies or spec.loss.name == "function":
        y, X = None, original.rows("X", aligned("X", X, original.names.features))
    else:
        data = original.checked(X, y)
        assert data.y is not None
        X, y = data.X, split_targets(data.y, spec)[0]
    if X.shape[0] < LEAST_ROWS:
        raise ValueError(f"quantize needs at least {LEAST_ROWS} rows, and does best with 1,000 or more")
    count = min(max(MOST_VALUES // max(spec.widths), FEWEST_ROWS), MOST_ROWS)
    drawn = np.random.default_rng(0).permutation(X.shape[0])[:count]
    held, kept = np.split(drawn, [len(drawn) // 4])
    with original.lock:
        candidates = _Candidates(original, X[kept])
        judge = _Judge(original, X[held], None if y is None else y[held])
        learner = candidates.make(_choose(candidates, judge, _first_forms(spec, is_csr(X))))
        learner.names, learner.metadata = original.names, copy.deepcopy(original.metadata)
    learner.loss_function = original.loss_function
    if set(learner.quantization.forms) == {FLOAT32}:
        warnings.warn(f"no layer could be narrowed, so the model was {learner.quantization}", stacklevel=3)
    return learner
