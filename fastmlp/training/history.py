"""What a run recorded, and its live display."""

import shutil
import sys
from os import PathLike
from typing import Any

from ..optional import require

_WIDE_COLUMNS = 140  # tqdm's own layout needs as many to reach the validation figures
_NARROW_LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {remaining}{postfix}"


class History(dict[str, list[float]]):
    """Maps "loss", "val_loss", "val_accuracy", ... to one value an epoch."""

    best_epoch: int | None = None  # under early stopping, the index of the epoch whose weights were kept

    def record(self, figures: dict[str, float]) -> None:
        for name, value in figures.items():
            self.setdefault(name, []).append(value)

    def draw(self, name: str, axes: Any) -> None:
        """Draw one measure's training and validation curves on matplotlib axes."""
        for key, values in self.items():
            if key in (name, f"val_{name}", f"test_{name}"):
                label = "training" if key == name else "validation" if key.startswith("val_") else "test"
                axes.plot(
                    range(1, len(values) + 1), values, marker="o" if len(values) < 30 else "", label=label
                )
        if self.best_epoch is not None:
            axes.axvline(self.best_epoch + 1, color="grey", linestyle=":", label="kept")
        axes.set(xlabel="epoch", title=name)
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.3)
        axes.legend()

    def plot(self, path: str | PathLike[str] | None = None) -> Any:
        """A matplotlib figure with a panel for each measure; saved to `path` if that is given."""
        names = list(dict.fromkeys(key.removeprefix("val_").removeprefix("test_") for key in self))
        make = (
            require("matplotlib.figure", "plot").Figure
            if path
            else require("matplotlib.pyplot", "plot").figure
        )
        figure = make(figsize=(4.5 * len(names), 3.5), layout="constrained")
        for name, axes in zip(names, figure.subplots(1, len(names), squeeze=False)[0], strict=True):
            self.draw(name, axes)
        if path:
            figure.savefig(path)
        return figure


def progress_bar(progress: bool | None, **settings: Any) -> Any:
    """A tqdm bar on standard error, or None. By default there is one on a terminal or in a notebook."""
    if progress is None:
        progress = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not progress:
        return None
    from tqdm.auto import tqdm

    narrow = "ipykernel" not in sys.modules and shutil.get_terminal_size().columns < _WIDE_COLUMNS

    class Bar(tqdm):  # type: ignore[misc]
        monitor_interval = 0  # tqdm's monitor thread would outlive the fit

        def set_postfix(self, figures: dict[str, float], refresh: bool = True) -> None:
            spare = "accuracy" if narrow and "val_accuracy" in figures else None
            super().set_postfix({name: value for name, value in figures.items() if name != spare}, refresh)

    return Bar(dynamic_ncols=True, **{"bar_format": _NARROW_LAYOUT if narrow else None, **settings})
