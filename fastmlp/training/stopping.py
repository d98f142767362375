"""Early stopping: the rule, and following it through a run."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..spec import options


@dataclass(frozen=True)
class EarlyStopping:
    """Stop after `patience` epochs in which `metric`, a key of the history, has not improved by `min_delta`.

    Lower is better unless `maximize` is set, which it is by default for an accuracy. The best epoch's
    weights are restored however the run ends.
    """

    patience: int = 10
    metric: str = "val_loss"
    min_delta: float = 0.0
    maximize: bool | None = None

    def __post_init__(self) -> None:
        options.whole("patience", self.patience)
        options.real("min_delta", self.min_delta)
        if not isinstance(self.metric, str):
            raise TypeError(f'metric must be a key of the history, such as "val_loss", not {self.metric!r}')
        if self.maximize is not None:
            options.flag("maximize", self.maximize)
        elif not self.metric.endswith(("loss", "accuracy")):
            raise ValueError(
                f"say whether {self.metric!r} is better high or low, with maximize=True or False"
            )


class Patience:
    """A rule's view of a run, an epoch at a time."""

    def __init__(self, rule: EarlyStopping) -> None:
        self.rule = rule
        self.maximize = rule.metric.endswith("accuracy") if rule.maximize is None else rule.maximize
        self.epochs = self.best_epoch = self.last_gain = 0
        self.least = self.mark = math.inf  # the least cost, and the cost at the last gain of `min_delta`

    def record(self, value: float) -> bool:
        """Take in the next epoch's value, and say whether it is the best yet."""
        epoch, cost = self.epochs, -value if self.maximize else value
        self.epochs += 1
        if cost < self.mark - self.rule.min_delta:
            self.mark, self.last_gain = cost, epoch
        if cost < self.least:
            self.least, self.best_epoch = cost, epoch
        return self.best_epoch == epoch

    @property
    def has_run_out(self) -> bool:
        return self.epochs - 1 - self.last_gain >= self.rule.patience


def stopping_options(early_stopping: Any, validation: Any) -> tuple[EarlyStopping | None, Any]:
    """The rule and the validation that these arguments of `fit` stand for: None, a share or a triple."""
    if isinstance(validation, float | np.floating):
        validation = float(options.real("validation", validation, 0, 1, "()"))
    elif isinstance(validation, tuple | list) and len(validation) in (2, 3):
        validation = (*validation, None)[:3]
    elif validation is not None:
        raise TypeError("validation must be (X, y), (X, y, sample_weight) or a share such as 0.1")
    if not isinstance(early_stopping, EarlyStopping):
        if early_stopping not in (None, True, False):
            raise TypeError(f"early_stopping must be True, False or an EarlyStopping, not {early_stopping!r}")
        if not early_stopping:
            return None, validation
        early_stopping = EarlyStopping()
    holds_out = validation is None and early_stopping.metric.startswith("val_")
    return early_stopping, 0.1 if holds_out else validation
