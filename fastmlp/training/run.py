"""The epoch loop of `fit`: progress, validation, early stopping, the callback and checkpoints."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import Totals
from ..data import checks
from ..data.rows import Data, State
from ..io import files
from ..spec import options
from ..stateful import Stateful
from .history import History, progress_bar
from .passes import DivergenceError, has_diverged
from .stopping import EarlyStopping

Callback = Callable[[Any, History], object]
Metric = Callable[[Any, Any], float]


@dataclass
class Run:
    """A number of epochs. What an epoch is, and where its rows live, is up to the caller."""

    model: Stateful
    epochs: int
    rows: int  # in an epoch
    train: Callable[[int], Iterator[Totals]]  # runs the epoch of that index
    calibrate: Callable[[], None]  # brings BatchNorm's statistics up to date
    validate: Callable[[], dict[str, float]] | None = None
    data: Data | None = None  # rows on which to judge whether a huge loss is a blow-up
    stopping: EarlyStopping | None = None
    callback: Callback | None = None
    checkpoint: str | os.PathLike[str] | None = None
    history: History = field(default_factory=History)
    best: State = field(default_factory=dict)

    def check(self, metrics: Mapping[str, Metric]) -> None:
        """Refuse now what would otherwise fail after an epoch has changed the model."""
        if not isinstance(metrics, Mapping):
            raise TypeError(f"metrics must be a dict from name to function, not {metrics!r}")
        if not all(map(callable, [*metrics.values(), print if self.callback is None else self.callback])):
            raise TypeError("callback and each of the metrics must be a function")
        measures = ["loss", "accuracy"] if self.model.loss.classifies else ["loss"]
        if self.validate is not None:
            measures += [f"val_{name}" for name in (*measures, *metrics)]
        elif metrics:
            raise ValueError("metrics are computed on the validation rows: pass validation= too")
        if self.stopping is not None:
            options.one_of("the early stopping metric", self.stopping.metric, measures)
        if self.checkpoint is not None:
            files.check_writable(self.checkpoint)
            json.dumps(self.model.header())

    def resume(self) -> None:
        """Continue from the checkpoint, if there is one yet."""
        if self.checkpoint is None:
            raise ValueError("resume=True needs checkpoint=")
        if not Path(self.checkpoint).exists():
            return
        with files.reading(self.checkpoint, "mlp") as (header, arrays):
            if "history" not in header:
                raise ValueError("it holds a model, but no run to resume")
            saved, spec = type(self.model).unpack(header, arrays), self.model.backend.spec
            history = History({name: list(map(float, values)) for name, values in header["history"].items()})
            best = files.under("best", arrays)
            best = checks.state(best, saved.backend.spec.shapes, saved.dtype) if best else {}
        # The optimizer's settings may differ, so that a run that diverged can go on at a lower rate.
        alike = saved.optimizer.moments == spec.optimizer.moments
        alike = alike and replace(saved.backend.spec, optimizer=spec.optimizer) == spec
        if not alike or header.get("rows") != self.rows:
            raise ValueError(f"{self.checkpoint} is a checkpoint of another model or of other data")
        if self.stopping is not None and not (best and self.stopping.metric in history):
            raise ValueError(f"{self.checkpoint} is a checkpoint of a run without this early stopping")
        self.model.adopt(header, arrays)
        self.history, self.best = history, best

    def _epoch(self, epoch: int, calibrate: bool, bar: Any) -> dict[str, float]:
        backend, classifies = self.model.backend, self.model.loss.classifies
        before, shown = backend.snapshot(), 0
        try:
            for totals in self.train(epoch):
                figures = {"loss": totals.loss / totals.rows}
                if classifies:
                    figures["accuracy"] = totals.hits / totals.rows
                if bar is not None:
                    bar.set_description_str(f"epoch {epoch + 1}/{self.epochs}", refresh=False)
                    bar.set_postfix({**figures, **self._last_validation()}, refresh=False)
                    bar.update(totals.rows - shown)
                    shown = totals.rows
                if not abs(totals.loss) < float("inf"):
                    break
            first_loss = self.history["loss"][0] if self.history else None
            diverged = has_diverged(backend, self.data, figures["loss"], before, first_loss)
            if calibrate and not diverged:
                self.calibrate()  # finite weights can still be large enough to overflow a variance
                diverged = backend.spec.batch_norm and not backend.state_is_finite()
        except KeyboardInterrupt:
            if not backend.state_is_finite():
                backend.restore(before)
                backend.reset_optimizer()
            raise
        if diverged:
            backend.restore(before)
            backend.reset_optimizer()
            raise DivergenceError(
                f"training diverged in epoch {epoch + 1} (loss {figures['loss']:.3g}); the model keeps "
                "weights from before that epoch. Lower the learning rate, or scale the features and targets"
            )
        return figures

    def _last_validation(self) -> dict[str, float]:
        return {name: values[-1] for name, values in self.history.items() if name.startswith("val_")}

    def _should_stop(self) -> bool:
        if self.stopping is None or not self.history:
            return False
        self.history.best_epoch, stop = self.stopping.judge(self.history[self.stopping.metric])
        return stop

    def _save(self, path: str | os.PathLike[str]) -> None:
        header, arrays = self.model.pack()
        header |= {"history": self.history, "rows": self.rows}
        files.write(path, "mlp", header, arrays | files.prefixed("best", self.best))

    def execute(self, progress: bool | None) -> History:
        backend, history = self.model.backend, self.history
        watched = (self.validate, self.stopping, self.callback, self.checkpoint) != (None,) * 4
        first, stop = len(history.get("loss", ())), self._should_stop()
        bar = progress_bar(
            progress, total=self.epochs * self.rows, initial=first * self.rows, unit="row", unit_scale=True
        )
        try:
            for epoch in range(self.epochs if stop else first, self.epochs):
                figures = self._epoch(epoch, watched or epoch == self.epochs - 1, bar)
                if self.validate is not None:
                    figures |= {f"val_{name}": value for name, value in self.validate().items()}
                history.record(figures)
                stop = self._should_stop()
                if history.best_epoch == epoch:
                    self.best = backend.read()
                if bar is not None:
                    bar.set_postfix(figures, refresh=False)
                if self.checkpoint is not None:
                    self._save(self.checkpoint)
                # Only True stops: a lambda may hand on any value, such as the count from a file's `write`.
                answer = None if self.callback is None else self.callback(self.model, history)
                if stop or answer is True or answer is np.True_:
                    break
        finally:
            if self.best and self.stopping is not None:
                backend.write(self.best)
            if bar is not None:
                bar.close()
        return history
