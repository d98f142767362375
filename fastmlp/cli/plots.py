"""The pictures of `--plot`."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..data.rows import Array
from ..io import files
from ..optional import require
from ..training.history import History

FORMATS = ("png", "svg", "pdf", "jpg", "jpeg")
MOST_CLASSES, MOST_POINTS = 30, 5_000


def _format(path: str) -> str:
    return Path(path).suffix[1:].lower() or "png"


def check(path: str) -> None:
    require("matplotlib.figure", "plot")
    if _format(path) not in FORMATS:
        raise ValueError(f"cannot draw {path}: its name must end in .{', .'.join(FORMATS)}")


def _figure(title: str, width: float, height: float) -> Any:
    figure = require("matplotlib.figure", "plot").Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(title, parse_math=False)
    return figure


def _save(figure: Any, path: str) -> None:
    figure.savefig(content := io.BytesIO(), format=_format(path), dpi=120)
    files.replace_file(path, content.getvalue())


def draw_images(
    path: str,
    title: str,
    history: History,
    images: Array,
    labels: Array,
    predicted: Array,
    names: Sequence[str],
) -> None:
    """The curves, above the first test images and the first mistakes."""
    figure = _figure(title, 10, 6.6)
    curves, *strips = figure.subfigures(3, 1, height_ratios=(2.4, 1, 1))
    for name, axes in zip(("loss", "accuracy"), curves.subplots(1, 2), strict=True):
        history.draw(name, axes)
    samples = {"Test images": np.arange(10), "Mistakes": np.flatnonzero(labels != predicted)[:10]}
    for strip, (heading, rows) in zip(strips, samples.items(), strict=True):
        strip.suptitle(f"{heading}: the prediction above, the label below", fontsize=10)
        for axes, row in zip(strip.subplots(1, 10), [*rows, *[None] * 10], strict=False):
            axes.set(xticks=[], yticks=[], visible=row is not None)
            if row is not None:
                axes.imshow(images[row], cmap="gray_r")
                colour = "black" if predicted[row] == labels[row] else "tab:red"
                axes.set_title(names[predicted[row]], fontsize=9, color=colour, pad=3)
                axes.set_xlabel(names[labels[row]], fontsize=9)
    _save(figure, path)


def draw_table(path: str, title: str, truth: Array, predicted: Array, classes: Sequence[Any] | None) -> None:
    """Held-out rows: predicted against actual values, or a confusion matrix of the commonest classes."""
    figure = _figure(title, 7, 6.5)
    axes = figure.subplots()
    axes.set(xlabel="predicted", ylabel="actual")
    if classes is None:
        step = -(-len(truth) // MOST_POINTS)
        axes.scatter(
            predicted[::step], truth[::step], s=6 if len(truth) > 500 else 20, alpha=0.4, linewidths=0
        )
        ends = *axes.get_xlim(), *axes.get_ylim()
        axes.set(xlim=(min(ends), max(ends)), ylim=(min(ends), max(ends)), aspect="equal")
        axes.axline((truth[0], truth[0]), slope=1, color="grey", linewidth=1)
    else:
        size = len(classes)
        counts = np.bincount(truth * size + predicted, minlength=size**2).reshape(size, size)
        shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_CLASSES])
        counts, names = counts[np.ix_(shown, shown)], [str(classes[i])[:20] for i in shown]
        axes.imshow(counts, cmap="Blues", vmin=0)
        axes.set_xticks(range(len(names)), names, rotation=90 * (len("".join(names)) > 50), parse_math=False)
        axes.set_yticks(range(len(names)), names, parse_math=False)
        style = {"ha": "center", "va": "center", "fontsize": 10 if len(names) <= 12 else 6}
        for row, column in np.argwhere(counts):
            colour = "white" if 2 * counts[row, column] > counts.max() else "black"
            axes.text(column, row, counts[row, column], color=colour, **style)
    _save(figure, path)
