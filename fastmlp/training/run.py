"""What `fit` adds to the epoch loop: progress, validation, early stopping, a callback and checkpoints."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..backend import Totals
from ..data.names import Names
from ..data.rows import Data
from ..data.scaling import Measured
from ..io import files
from ..learner import Learner, Metric
from ..spec import options
from .checkpoints import Checkpoint
from .history import History, progress_bar
from .loop import Loop, has_diverged
from .stopping import EarlyStopping, Patience, stopping_options

Callback = Callable[[Any, History], object]


@dataclass
class Feed:
    """The rows of a run, wherever they live."""

    rows: int  # in an epoch
    train: Callable[[int], Iterator[Totals]]  # runs the epoch of that index
    measure: Callable[[], Measured]  # gives the moments of the columns
    calibrate: Callable[[], None] | None = None  # brings BatchNorm's statistics up to date
    validate: Callable[[], dict[str, float]] | None = None
    data: Data | None = None  # rows on which to judge whether a huge loss is a blow-up
    fingerprints: dict[str, int] = field(default_factory=dict)  # of the training and validation data


class Run(Loop):
    """Made before the data is read, so that whatever is refused is refused before the model changes."""

    feed: Feed

    def __init__(
        self,
        learner: Learner,
        epochs: int,
        validation: Any = None,
        early_stopping: EarlyStopping | bool | None = None,
        metrics: Mapping[str, Metric] | None = None,
        callback: Callback | None = None,
        checkpoint: files.FilePath | None = None,
        resume: bool = False,
    ) -> None:
        super().__init__(learner)
        self.epochs, self.metrics = epochs, metrics or {}
        self.callback, self.checkpoint = callback, checkpoint
        self.stopping, self.validation = stopping_options(early_stopping, validation)
        self.patience = None if self.stopping is None else Patience(self.stopping)
        self.history, self.saved = History(), None
        self._check()
        if options.flag("resume", resume):
            if checkpoint is None:
                raise ValueError("resume=True needs checkpoint=")
            self.saved = Checkpoint.read(checkpoint, learner) if Path(checkpoint).exists() else None

    def _check(self) -> None:
        if not isinstance(self.metrics, Mapping):
            raise TypeError(f"metrics must be a dict from name to function, not {self.metrics!r}")
        functions = [*self.metrics.values(), print if self.callback is None else self.callback]
        if not all(map(callable, functions)):
            raise TypeError("callback and each of the metrics must be a function")
        measures = ["loss", "accuracy"] if self.learner.spec.loss.classifies else ["loss"]
        if self.validation is not None:
            measures += [f"val_{name}" for name in (*measures, *self.metrics)]
        elif self.metrics:
            raise ValueError("metrics are computed on the validation rows: pass validation= too")
        if self.stopping is not None:
            options.one_of("the early stopping metric", self.stopping.metric, measures)
        if self.checkpoint is not None:
            files.check_writable(self.checkpoint)
            json.dumps(self.learner.header())

    def names(self, X: Any, y: Any) -> Names:
        """The columns by which this run reads its tables."""
        return (self.learner if self.saved is None else self.saved).names.after(X, y)

    def execute(self, model: Any, feed: Feed, names: Names, progress: bool | None) -> History:
        """`model` is what the callback is given."""
        self.model, self.feed = model, feed
        with self.learner.changing():
            stop = self.saved is not None and self._resume(self.saved)
            self.unscaled = self.learner.learn_scaling(feed.measure)
            self.learner.names, first = names, len(self.history.get("loss", ()))
            total, done = self.epochs * feed.rows, first * feed.rows
            self.bar = progress_bar(progress, total=total, initial=done, unit="row", unit_scale=True)
            try:
                self.run(() if stop else range(first, self.epochs))
            finally:
                if self.bar is not None:
                    self.bar.close()
        return self.history

    def _resume(self, saved: Checkpoint) -> bool:
        """Take up the saved run, and say whether it had already stopped."""
        if not saved.is_of(self.feed.rows, self.feed.fingerprints):
            raise ValueError(f"{self.checkpoint} is a checkpoint of other data: delete it to start afresh")
        if self.stopping is not None and not (saved.best and self.stopping.metric in saved.history):
            raise ValueError(f"{self.checkpoint} is a checkpoint of a run without this early stopping")
        self.learner.adopt(saved.header, saved.arrays)
        self.history, self.saved = saved.history, None
        if self.patience is None:
            return False
        for value in self.history[self.patience.rule.metric]:
            self.patience.record(value)
        self.best, self.history.best_epoch = saved.best, self.patience.best_epoch
        return self.patience.has_run_out

    def _undo(self, before: object) -> None:
        super()._undo(before)
        if self.unscaled and not self.history:  # the rows that it came from may be what failed
            self.learner.write(self.unscaled)

    def _figures(self, totals: Totals) -> dict[str, float]:
        figures = {"loss": totals.loss / totals.rows}
        if self.learner.spec.loss.classifies:
            figures["accuracy"] = totals.hits / totals.rows
        return figures

    def train(self, epoch: int) -> Totals:
        bar, shown = self.bar, 0
        for totals in self.feed.train(epoch):
            if bar is not None:
                last = {name: values[-1] for name, values in self.history.items() if name.startswith("val_")}
                bar.set_description_str(f"epoch {epoch + 1}/{self.epochs}", refresh=False)
                bar.set_postfix(self._figures(totals) | last, refresh=False)
                bar.update(totals.rows - shown)
                shown = totals.rows
            if not math.isfinite(totals.loss):
                break
        return totals

    def is_sound(self, epoch: int, totals: Totals, before: object) -> bool:
        feed, first_loss = self.feed, self.history["loss"][0] if self.history else None
        if has_diverged(self.learner, feed.data, totals.loss / totals.rows, first_loss, before):
            return False
        watched = (feed.validate, self.stopping, self.callback, self.checkpoint) != (None,) * 4
        if feed.calibrate and self.learner.spec.batch_norm and (watched or epoch == self.epochs - 1):
            feed.calibrate()
            return self.learner.is_finite()  # finite weights can still be large enough to overflow a variance
        return True

    def review(self, epoch: int, totals: Totals) -> bool:
        figures, feed, patience = self._figures(totals), self.feed, self.patience
        if feed.validate is not None:
            figures |= {f"val_{name}": value for name, value in feed.validate().items()}
        self.history.record(figures)
        if patience is not None and patience.record(figures[patience.rule.metric]):
            self.keep()
            self.history.best_epoch = epoch
        if self.bar is not None:
            self.bar.set_postfix(figures, refresh=False)
        if self.checkpoint is not None:
            saved = Checkpoint(*self.learner.pack(), self.history, self.best, feed.rows, feed.fingerprints)
            saved.write(self.checkpoint)
        # Only True stops: a lambda may hand on any value, such as the count from a file's `write`.
        answer = None if self.callback is None else self.callback(self.model, self.history)
        return answer is True or answer is np.True_ or (patience is not None and patience.has_run_out)
