"""scikit-learn estimators that take a table as it comes."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted

from ..data import checks
from ..data.rows import Array
from ..estimators.inputs import class_factors
from ..io import files
from ..learner import MAX_THREADS
from ..spec import options
from . import columns, folds, format1, inference, learning, screening
from .encoding import Encoding, Table
from .ensemble import Ensemble, train
from .frames import as_frame, listing
from .members import Task
from .schema import Schema
from .targets import tame
from .values import Numbers

MOST_CLASSES = 2_000
EFFORTS = ("fast", "default", "best")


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
    weights = checks.numbers("sample_weight", 1 if sample_weight is None else sample_weight).astype(float)
    if weights.shape not in ((), (rows,)):
        raise ValueError(f"sample_weight must have shape ({rows},), not {weights.shape}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("sample_weight must be finite and not negative")
    if not weights.any():
        raise ValueError("every weight is zero, which leaves no rows to learn from")
    return np.broadcast_to(weights / weights.max(), rows)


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

    def _learn(
        self, frame: pd.DataFrame, named: bool, y: Array, weights: Array, classes: int, groups: Any, time: Any
    ) -> None:
        """Train, and change the estimator only once that has succeeded."""
        threads, seed = self._threads(), int(check_random_state(self.random_state).randint(2**31 - 1))
        options.one_of("effort", self.effort, EFFORTS)
        groups, time = folds.ranks("groups", groups, len(y)), folds.ranks("time", time, len(y))
        if not weights.all():
            groups, time = (None if tie is None else tie[weights > 0] for tie in (groups, time))
            frame, y, weights = frame[weights > 0], y[weights > 0], weights[weights > 0]
        targets = y[:, None]
        if classes:
            commonest = np.argsort(-np.bincount(y, minlength=classes), kind="stable")
            targets = (targets == commonest[: 1 if classes == 2 else learning.MANY_CLASSES]).astype(
                np.float64
            )
        schema, parts = learning.learn(frame, named, targets)
        readers = schema.columns
        uneven = weights / weights.mean() if np.ptp(weights) else None
        rng = np.random.default_rng(seed)
        if groups is None:
            used = [frame[reader.name] for reader in readers if type(reader) is not columns.Column]
            groups = folds.copies(used, y)
        fold_of = folds.assign(y, folds.Ties(groups, time), rng)

        def task_of(parts: list[columns.Parts]) -> Task:
            table = Table.join(parts, len(y))
            return Task(table, y, uneven, classes, Encoding.fit(table, targets, rng), fold_of)

        for i in screening.noise(parts, targets, task_of, rng):
            readers[i] = columns.Column(name=readers[i].name, phrase="ignored: looks like noise")
            parts[i] = columns.Parts()
        task = task_of(parts)
        del parts
        ensemble = train(task, rng, threads, self.progress)
        self._adopt(Schema(readers, named), ensemble, {})

    def _adopt(self, schema: Schema, ensemble: Ensemble, metadata: Any) -> None:
        self._schema, self._ensemble = schema, ensemble
        self.columns_ = {column.name: column.phrase for column in schema.columns}
        self.n_features_in_ = len(schema.columns)
        self.metadata_: dict[str, Any] = dict(metadata)
        self.__dict__.pop("feature_names_in_", None)
        if schema.named:
            self.feature_names_in_ = np.array(list(self.columns_), dtype=object)

    def _outputs(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._ensemble.predict(self._schema.read(X, type(self).__name__), self._threads())

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_readers" in state:
            named = "feature_names_in_" in state
            state["_schema"] = format1.upgrade(state.pop("_readers"), named, state["metadata_"])
        super().__setstate__(state)

    def _target_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def save(self, path: files.FilePath) -> None:
        """Write the networks, the preprocessing and `metadata_` to one file, atomically."""
        check_is_fitted(self)
        ensemble, arrays = self._ensemble.pack()
        seed = self.random_state
        header = {
            "effort": self.effort,
            "random_state": int(seed) if isinstance(seed, int | np.integer) else None,
            "schema": self._schema.to_json(),
            "ensemble": ensemble,
            "metadata": self.metadata_,
        }
        files.write(path, "tabular", header | self._target_json(), arrays)


class TabularClassifier(ClassifierMixin, _Tabular):  # type: ignore[misc]
    """An ensemble of MLPs that classifies the rows of a table, with no tuning. See docs/tables.md."""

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
        self._learn(frame, named, labels, weights, len(classes), groups, time)
        self.classes_ = classes
        return self

    def _class_weights(self, classes: Array, labels: Array, weights: Array) -> Array:
        if isinstance(self.class_weight, dict):
            return np.array(class_factors(self.class_weight, classes))
        if not (isinstance(self.class_weight, str) and self.class_weight == "balanced"):
            raise ValueError(f"class_weight must be 'balanced', a dict or None, not {self.class_weight!r}")
        with np.errstate(divide="ignore"):
            balanced = compute_class_weight(
                "balanced", classes=np.arange(len(classes)), y=labels, sample_weight=weights
            )
        return np.nan_to_num(balanced, posinf=0)  # type: ignore[no-any-return]

    def predict_proba(self, X: Any) -> Array:
        """The probability of each of `classes_`."""
        return self._outputs(X)

    def predict(self, X: Any) -> Array:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]  # type: ignore[no-any-return]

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


class TabularRegressor(RegressorMixin, _Tabular):  # type: ignore[misc]
    """An ensemble of MLPs that predicts a number for each row, with no tuning. See docs/tables.md."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None, time: Any = None) -> Self:
        frame, named = as_frame(X)
        target, weights = _target(y, len(frame)), _weights(sample_weight, len(frame))
        if target.dtype.kind in "mM":
            raise ValueError(f"y must be numbers, not {target.dtype}: convert it, for example to days")
        form: Any = inference.forms_of(target.to_frame(), {"y": Numbers()})["y"]
        numbers = columns.parse(target, form)
        if not (finite := np.isfinite(numbers)).all():
            raise ValueError(f"y is infinite or missing (NaN) in row {np.argmin(finite) + 1}: drop such rows")
        weights = tame(numbers, weights)
        numbers = np.where(weights > 0, numbers, numbers[weights.argmax()])
        unit = float(np.abs(numbers).max()) or 1.0  # keeps the squares of huge and tiny targets in range
        numbers /= unit
        mean = float(np.average(numbers, weights=weights)) if np.ptp(numbers) else float(numbers[0])
        spread = float(np.average((numbers - mean) ** 2, weights=weights) ** 0.5)
        self._learn(frame, named, (numbers - mean) / (spread or 1), weights, 0, groups, time)
        self._scaling = [unit, mean, spread, -1e300, 1e300]
        return self

    def predict(self, X: Any) -> Array:
        outputs = self._outputs(X)[:, 0]
        unit, mean, spread, low, high = self._scaling
        return unit * np.clip(mean + spread * outputs, low, high)

    def _target_json(self) -> dict[str, Any]:
        return {"scaling": self._scaling}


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
            model = TabularRegressor(random_state=header["random_state"])
            model._scaling = np.asarray_chkfinite(header["scaling"], float).reshape(5).tolist()
        model.effort = header.get("effort", "default")
        if "schema" in header:
            schema = Schema.from_json(header["schema"])
        else:
            schema = format1.upgrade(header["columns"], header["named"], header["metadata"])
        ensemble = Ensemble.unpack(header["ensemble"], arrays)
        blank = Table.join([reader.read(pd.Series([np.nan])) for reader in schema.used], 1)
        ensemble.check(blank, len(header.get("classes", [None])))
        model._adopt(schema, ensemble, header["metadata"])
        return model
