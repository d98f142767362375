"""Early stopping: the rule, and holding out rows for it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..data.rows import Data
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

    def judge(self, values: list[float]) -> tuple[int, bool]:
        """The index of the best value so far, and whether to stop."""
        maximize = self.metric.endswith("accuracy") if self.maximize is None else self.maximize
        costs = np.nan_to_num(np.array(values) * (-1 if maximize else 1), nan=np.inf)
        bar, improved = np.inf, 0
        for epoch, cost in enumerate(costs.tolist()):
            if cost < bar - self.min_delta:
                bar, improved = cost, epoch
        return int(np.argmin(costs)), len(costs) - 1 - improved >= self.patience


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


def hold_out(data: Data, share: float, rng: np.random.Generator) -> tuple[Data, Data]:
    """Training and validation rows, with each class shared in proportion."""
    rows = len(data)
    held = max(round(share * rows), 1)
    if held >= rows:
        raise ValueError(f"validation={share} leaves none of the {rows} rows to train on")
    order = rng.permutation(rows)
    if data.y is not None and data.y.size == rows:
        order = order[np.argsort(data.y.reshape(-1)[order], kind="stable")]
    chosen = np.zeros(rows, bool)
    chosen[order[(2 * np.arange(held) + 1) * rows // (2 * held)]] = True
    parts = data.select(np.flatnonzero(~chosen)), data.select(np.flatnonzero(chosen))
    if not all(part.total_weight for part in parts):
        raise ValueError(f"validation={share} leaves only rows of weight zero on one side of the split")
    return parts
