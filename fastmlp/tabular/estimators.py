"""scikit-learn estimators that take a table as it comes."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.validation import check_is_fitted

from ..data import checks
from ..data.rows import Array
from ..estimators.inputs import class_factors
from ..io import files
from ..learner import MAX_THREADS
from ..spec import options
from ..spec.losses import Loss
from . import columns, crew, fitting, folds, format1, inference, learning, storage
from .encoding import Table
from .frames import as_frame, as_records, listing, require_columns
from .portfolio import EFFORTS
from .predictor import Predictor
from .schema import Schema
from .targets import Scaling, summary, tame
from .task import Goal
from .values import Numbers

MOST_CLASSES = 2_000
LOSSES = ("squared_error", "absolute_error", "poisson", "quantile")


def _target(y: Any, rows: int) -> pd.Series:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None")
    if isinstance(y, list | tuple):
        y = np.array(y, dtype=object)
    if not isinstance(y, pd.Series):
        y = np.asarray(y)
        y = pd.Series(y if y.ndim == 1 else column_or_1d(y, warn=True))
    if len(y) != rows:
        raise ValueError(f"X has {rows:,} rows, but y has {len(y):,}")
    if (missing := y.isna()).any():
        raise ValueError(
            f"y is missing (NaN) in {missing.sum():,} rows, first in row {np.argmax(missing) + 1}: drop them"
        )
    if y.dtype.kind == "c":
        raise ValueError("Complex data not supported in y")
    return y.infer_objects().rename("y")


def _weights(sample_weight: Any, rows: int) -> Array:
    weights = checks.sample_weights("sample_weight", 1 if sample_weight is None else sample_weight, rows)
    checks.require_weight(weights)
    return weights / float(weights.max())


def _position(output: Any, outputs: list[Any], kind: str) -> int:
    if output not in outputs:
        raise ValueError(f"output must be one of the {kind} {listing(outputs)}, not {output!r}")
    return outputs.index(output)


class _Tabular(BaseEstimator):  # type: ignore[misc]
    effort = "default"  # of a pickle from before there was a choice

    def __init__(
        self,
        *,
        effort: str = "default",
        random_state: Any = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        self.effort = effort
        self.random_state = random_state
        self.threads = threads
        self.progress = progress

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _threads(self) -> int | None:
        return None if self.threads is None else options.whole("threads", self.threads, 1, MAX_THREADS)

    def _learn(self, frame: pd.DataFrame, named: bool, goal: Goal, groups: Any, time: Any) -> None:
        """Train, and change the estimator only once that has succeeded."""
        threads, seed = self._threads(), int(check_random_state(self.random_state).randint(2**31 - 1))
        options.one_of("effort", self.effort, tuple(EFFORTS))
        kept = slice(None) if goal.weights.all() else goal.weights > 0
        ties = folds.ranks("groups", groups, len(frame)), folds.ranks("time", time, len(frame))
        groups, time = (None if tie is None else tie[kept] for tie in ties)
        goal = replace(goal, y=goal.y[kept], weights=goal.weights[kept] / goal.weights[kept].mean())
        schema, parts = learning.learn(frame[kept], named, summary(goal.y, goal.classes))
        with crew.at_work(threads, self.progress) as workers:
            predictor, noise = fitting.fit(parts, goal, groups, time, EFFORTS[self.effort], workers, seed)
        readers = list(schema.columns)
        for i in noise:
            readers[i] = columns.Column(name=readers[i].name, phrase="ignored: looks like noise")
        self._adopt(replace(schema, columns=readers), predictor, {})

    def _adopt(self, schema: Schema, predictor: Predictor, metadata: Any) -> None:
        self._schema, self._predictor = schema, predictor
        self.columns_ = {column.name: column.phrase for column in schema.columns}
        self.n_features_in_ = len(schema.columns)
        self.metadata_: dict[str, Any] = dict(metadata)
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array(list(self.columns_), dtype=object)

    def _read(self, X: Any) -> Table:
        if "_predictor" not in vars(self):  # check_is_fitted takes a tenth of a record's time
            check_is_fitted(self)
        return self._schema.read(X, type(self).__name__)

    def _outputs(self, X: Any) -> Array:
        table = self._read(X)
        return self._predictor.predict(table, self._threads())

    @property
    def feature_importances_(self) -> Array:
        """For each column, how much the loss on held rows rises when it is shuffled, as shares of 1."""
        check_is_fitted(self)
        if self._predictor.reasons is None:
            raise AttributeError("this model was fitted by fastmlp 0.1, and has no importances: fit it again")
        return self._predictor.reasons.importances.copy()

    def _explained(self, table: Table, output: Any) -> Array | int:
        """The position of the output that `explain` is asked for, for all rows or for each."""
        raise NotImplementedError

    def explain(self, X: Any, output: Any = None) -> pd.DataFrame:
        """Each column's contribution to each row's prediction.

        A row's add up to its prediction less `attrs["average"]`, the average prediction in training.
        `output` is a class, or one of several targets. For a classifier it is by default the second of two
        classes, or else each row's predicted class.
        """
        table = self._read(X)
        chosen = self._explained(table, output)
        contributions, average = self._predictor.explain(table, self._threads())
        index = X.index if isinstance(X, pd.DataFrame) else None
        frame = pd.DataFrame(contributions[np.arange(len(table)), :, chosen], index, list(self.columns_))
        frame.attrs["average"] = average[chosen].tolist()
        return frame

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "_predictor" in state:
            header, arrays = storage.pack(state.pop("_schema"), state.pop("_predictor"))
            state["packed"] = header | {"classes": list(state.get("classes_", ()))}, arrays
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        if "packed" in state:
            state["_schema"], state["_predictor"] = storage.unpack(*state.pop("packed"))
        elif "_readers" in state:  # format 1
            named = "feature_names_in_" in state
            state["_schema"] = format1.upgrade(state.pop("_readers"), named, state["metadata_"])
            scaling = Scaling.from_json(state.pop("_scaling")) if "_scaling" in state else None
            state["_predictor"] = Predictor(state.pop("_ensemble"), scaling)
        self.__dict__.update(state)

    def _target_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def save(self, path: files.FilePath) -> None:
        """Write the networks, the preprocessing and `metadata_` to one file, atomically."""
        check_is_fitted(self)
        packed, arrays = storage.pack(self._schema, self._predictor)
        seed = self.random_state
        header = {
            "effort": self.effort,
            "random_state": int(seed) if isinstance(seed, int | np.integer) else None,
            "metadata": self.metadata_,
        }
        files.write(path, "tabular", header | packed | self._target_json(), arrays)


class TabularClassifier(ClassifierMixin, _Tabular):  # type: ignore[misc]
    """An ensemble of MLPs that classifies the rows of a table, with no tuning. See docs/tables.md."""

    __module__ = "fastmlp"  # the name that pickles hold

    def __init__(
        self,
        *,
        effort: str = "default",
        class_weight: Any = None,
        random_state: Any = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(effort=effort, random_state=random_state, threads=threads, progress=progress)
        self.class_weight = class_weight

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        frame, named = as_frame(X)
        classes, labels = _classes(_target(y, len(frame)))
        weights = _weights(sample_weight, len(frame))
        if self.class_weight is not None:
            weights = _weights(weights * self._class_weights(classes, labels, weights)[labels], len(frame))
        self._learn(frame, named, Goal(labels, weights, Loss("cross_entropy"), len(classes)), groups, time)
        self.classes_ = classes
        return self

    def _class_weights(self, classes: Array, labels: Array, weights: Array) -> Array:
        if isinstance(self.class_weight, dict):
            return np.array(class_factors(self.class_weight, classes))
        if not (isinstance(self.class_weight, str) and self.class_weight == "balanced"):
            raise ValueError(f"class_weight must be 'balanced', a dict or None, not {self.class_weight!r}")
        return checks.balancing(labels, weights, len(classes))

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]  # type: ignore[no-any-return]

    def _explained(self, table: Table, output: Any) -> Array | int:
        if output is not None:
            return _position(output, self.classes_.tolist(), "classes")
        return (
            1 if len(self.classes_) == 2 else self._predictor.predict(table, self._threads()).argmax(axis=1)
        )

    def _target_json(self) -> dict[str, Any]:
        weight = self.class_weight
        if isinstance(weight, dict):
            weight = [float(weight.get(label, 1)) for label in self.classes_.tolist()]
        return {
            "classes": self.classes_.tolist(),
            "class_type": self.classes_.dtype.str,
            "class_weight": weight,
        }


def _classes(y: pd.Series) -> tuple[Array, Array]:
    """The sorted classes, and each row's position among them."""
    codes, distinct = pd.factorize(y)
    found = np.asarray(distinct)
    if found.dtype == object and not all(isinstance(label, str) for label in found):
        found = pd.Series(found).infer_objects().to_numpy()
    if found.dtype.kind not in "biuf" and not all(isinstance(label, str) for label in found):
        kinds = listing(sorted({type(label).__name__ for label in found}))
        raise ValueError(f"Unknown label type: y must be all text, all numbers or all booleans, not {kinds}")
    if found.dtype.kind == "f" and not (np.isfinite(found).all() and (found % 1 == 0).all()):
        raise ValueError(
            "Unknown label type: y is continuous. Use TabularRegressor, or pass the labels as text"
        )
    if len(found) == 1:
        raise ValueError(f"y has only one class, {found.tolist()[0]!r}: there is nothing to tell apart")
    if len(found) > MOST_CLASSES:
        raise ValueError(
            f"y has {len(found):,} classes; the limit is {MOST_CLASSES:,}. "
            "For a quantity, use TabularRegressor"
        )
    classes, positions = np.unique(found, return_inverse=True)
    return classes, positions[codes]


def _numbers(y: Any, rows: int) -> Array:
    target = _target(y, rows)
    if target.dtype.kind in "mM":
        raise ValueError(f"y must be numbers, not {target.dtype}: convert it, for example to days")
    form: Any = inference.forms_of(target.to_frame(), {"y": Numbers()})["y"]
    numbers = columns.parse(target, form)
    if not (finite := np.isfinite(numbers)).all():
        raise ValueError(f"y is infinite or missing (NaN) in row {np.argmin(finite) + 1}: drop such rows")
    return numbers


class TabularRegressor(RegressorMixin, _Tabular):  # type: ignore[misc]
    """An ensemble of MLPs that predicts numbers for each row, with no tuning. See docs/tables.md."""

    __module__ = "fastmlp"  # the name that pickles hold

    loss: str | Loss = "squared_error"  # these three are also those of a pickle from fastmlp 0.1
    quantile = 0.5
    _targets: list[Any] | None = None  # their labels, if there are several

    def __init__(
        self,
        *,
        loss: str | Loss = "squared_error",
        quantile: float = 0.5,
        effort: str = "default",
        random_state: Any = 0,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> None:
        super().__init__(effort=effort, random_state=random_state, threads=threads, progress=progress)
        self.loss = loss
        self.quantile = quantile

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _loss(self) -> Loss:
        options.one_of("loss", getattr(self.loss, "name", self.loss), LOSSES)
        loss = self.loss if isinstance(self.loss, Loss) else Loss(self.loss, quantile=self.quantile)
        if isinstance(loss.quantile, tuple):
            raise ValueError("a table model learns one quantile: fit one for each, or use predict_interval")
        return loss

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        (frame, named), loss = as_frame(X), self._loss()
        y = as_frame(y)[0] if isinstance(y, dict) or as_records(y) else y
        shape = np.shape(y if hasattr(y, "shape") else np.asarray(y, object))
        several = as_frame(y) if len(shape) == 2 and shape[1] > 1 else None
        given = [column for _, column in several[0].items()] if several else [y]
        numbers = np.column_stack([_numbers(target, len(frame)) for target in given])
        if loss.name == "poisson" and (negative := (numbers < 0).any(axis=1)).any():
            raise ValueError(
                f"y is negative in row {np.argmax(negative) + 1}, which loss='poisson' cannot learn"
            )
        weights = _weights(sample_weight, len(frame))
        for target in numbers.T:
            weights = tame(target, weights)
        self._learn(frame, named, Goal(numbers, weights, loss, 0), groups, time)
        self._targets = several and (list(several[0]) if several[1] else list(range(len(given))))
        return self

    def predict(self, X: Any) -> Array:
        """(rows,), or (rows, targets) for several."""
        predicted = self._outputs(X)
        return predicted if self._targets else predicted[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R², or its mean over several targets. Labelled targets are matched by label."""
        names = [name for name in self._targets or () if isinstance(name, str)]
        if names and (given := as_frame(y))[1]:
            require_columns(given[0], names, "y")
            y = given[0][names]
        return float(super().score(X, y, sample_weight))

    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """(rows, 2), or (rows, targets, 2): ends between which the target lies with the chance `level`."""
        table = self._read(X)
        ends = self._predictor.interval(table, level, self._threads())
        return ends if self._targets else ends[:, 0]

    def _explained(self, table: Table, output: Any) -> int:
        return _position(output, self._targets, "targets") if self._targets else 0

    def _target_json(self) -> dict[str, Any]:
        loss = self._predictor.ensemble.networks[0].loss
        return {"targets": self._targets, "loss": loss.name, "quantile": loss.quantile}


def load(path: files.FilePath) -> TabularClassifier | TabularRegressor:
    """The estimator that `save` wrote."""
    with files.reading(path, "tabular") as (header, arrays):
        model: TabularClassifier | TabularRegressor
        if "classes" in header:
            weight = header["class_weight"]
            weight = dict(zip(header["classes"], weight, strict=True)) if isinstance(weight, list) else weight
            model = TabularClassifier(class_weight=weight, random_state=header["random_state"])
            model.classes_ = np.array(header["classes"], header["class_type"])
        else:
            settings = {name: header[name] for name in ("loss", "quantile") if name in header}
            model = TabularRegressor(random_state=header["random_state"], **settings)
            model._targets = header.get("targets")
        model.effort = header.get("effort", "default")
        model._adopt(*storage.unpack(header, arrays), header["metadata"])
        return model
