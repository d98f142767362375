"""A loss and its settings."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from ..kernels.layout import LOSSES
from . import options

NAMES = LOSSES[: LOSSES.index("linear")]  # the built-in losses
RowLoss = Callable[[Any, Any, Any], float]  # of a row's outputs and targets, and its gradient to fill
_LINKS = {"cross_entropy": "softmax", "binary_cross_entropy": "logistic", "poisson": "exp"}


@dataclass(frozen=True)
class Loss:
    """A loss by name. Each is a mean over rows of a sum over the row's outputs.

    `label_smoothing` belongs to the two cross-entropies, `delta` to "huber", and `quantile` (one
    number, or one for each output) to "quantile". The name "function" stands for the caller's own.
    """

    name: str
    _: KW_ONLY
    label_smoothing: float = 0.0
    delta: float = 1.0
    quantile: float | tuple[float, ...] = 0.5

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name == "function"):
            options.one_of("loss", self.name, NAMES)
        given = tuple(self.quantile) if hasattr(self.quantile, "__len__") else (self.quantile,)  # type: ignore[arg-type]
        levels = tuple(options.real("quantile", level, 0, 1, "()") for level in given)
        options.settle(
            self,
            label_smoothing=options.real("label_smoothing", self.label_smoothing, 0, 1),
            delta=options.real("delta", self.delta, 0, 1e30, "()"),
            quantile=levels[0] if len(levels) == 1 else levels,
        )
        for setting, used in [
            ("label_smoothing", self.classifies or self.label_smoothing == 0),
            ("delta", self.name == "huber" or self.delta == 1),
            ("quantile", self.name == "quantile" or self.quantile == 0.5),
        ]:
            if not used:
                raise ValueError(f"{setting} does not apply to the loss {self.name!r}")

    @cached_property
    def classifies(self) -> bool:
        return self.name.endswith("cross_entropy")

    @cached_property
    def link(self) -> str:
        """The function from the last layer's output to probabilities or predicted values."""
        return _LINKS.get(self.name, "identity")

    @cached_property
    def parameter(self) -> float | tuple[float, ...]:
        return self.delta if self.name == "huber" else self.quantile


def loss_and_function(given: str | Loss | RowLoss) -> tuple[Loss, RowLoss | None]:
    """A loss as it is saved, and the code that is not."""
    if callable(given):
        return Loss("function"), given
    return given if isinstance(given, Loss) else Loss(given), None
