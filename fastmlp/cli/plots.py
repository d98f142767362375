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
MOST_CLASSES, MOST_CURVES, MOST_COLUMNS, MOST_TARGETS, MOST_POINTS = 30, 6, 15, 3, 5_000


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


def _importances(axes: Any, importances: dict[str, float]) -> None:
    names = sorted(importances, key=importances.__getitem__)[-MOST_COLUMNS:]
    axes.barh(range(len(names)), [100 * importances[name] for name in names])
    axes.set_yticks(range(len(names)), [name[:24] for name in names], parse_math=False)
    axes.set(title="Columns that matter", xlabel="share of the importance (%)")
    axes.set_ylim(-0.6, max(len(names), 6) - 0.4)


def draw_numbers(
    path: str, title: str, truth: Array, predicted: Array, names: list[str], importances: dict[str, float]
) -> None:
    """Predicted against actual values for the first targets, beside the importances."""
    names, step = names[:MOST_TARGETS], -(-len(truth) // MOST_POINTS)
    figure = _figure(title, 5.5 * (len(names) + 1), 5.5)
    *panels, last = figure.subplots(1, len(names) + 1)
    for axes, name, real, ours in zip(panels, names, truth.T, predicted.T, strict=False):
        axes.scatter(ours[::step], real[::step], s=6 if len(real) > 500 else 20, alpha=0.4, linewidths=0)
        ends = *axes.get_xlim(), *axes.get_ylim()
        limits = min(ends), max(ends)
        axes.set(xlim=limits, ylim=limits, xlabel="predicted", ylabel="actual")
        axes.axline((real[0], real[0]), slope=1, color="grey", linewidth=1)
        axes.set_title(name[:40], parse_math=False)
    _importances(last, importances)
    _save(figure, path)


def _confusion(axes: Any, truth: Array, predicted: Array, classes: Sequence[Any]) -> None:
    size = len(classes)
    counts = np.bincount(truth * size + predicted, minlength=size**2).reshape(size, size)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MOST_CLASSES])
    counts, names = counts[np.ix_(shown, shown)], [str(classes[i])[:20] for i in shown]
    axes.imshow(counts, cmap="Blues", vmin=0, aspect="auto")
    axes.set(title="Rows", xlabel="predicted", ylabel="actual")
    axes.set_xticks(range(len(names)), names, rotation=90 * (len("".join(names)) > 40), parse_math=False)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    style = {"ha": "center", "va": "center", "fontsize": 10 if len(names) <= 12 else 5}
    for row, column in np.argwhere(counts):
        colour = "white" if 2 * counts[row, column] > counts.max() else "black"
        axes.text(column, row, counts[row, column], color=colour, **style)


def _roc(axes: Any, truth: Array, shares: Array, classes: Sequence[Any], sought: Sequence[int]) -> None:
    from sklearn.metrics import auc, roc_curve

    for i in (i for i in sought if 0 < (truth == i).sum() < len(truth)):
        false, true, _ = roc_curve(truth == i, shares[:, i])
        axes.plot(false, true, label=f"{classes[i]!r:.24}: AUC {auc(false, true):.3f}")
    for text in axes.legend(loc="lower right").get_texts() if axes.lines else ():
        text.set_parse_math(False)
    axes.plot([0, 1], [0, 1], color="grey", linewidth=1)
    axes.set(title="ROC", xlabel="false positive rate", ylabel="true positive rate")


def _calibration(axes: Any, happened: Array, chances: Array, subject: str) -> None:
    """In bins of equally many rows, each with its standard error."""
    bins = np.array_split(np.argsort(chances), np.clip(len(chances) // 30, 1, 10))
    said, seen = (np.array([values[rows].mean() for rows in bins]) for values in (chances, happened))
    axes.errorbar(said, seen, np.sqrt(said * (1 - said) / len(bins[0])), marker="o", elinewidth=1)
    axes.axline((said[0], said[0]), slope=1, color="grey", linewidth=1)
    axes.set_xlabel(f"probability given to {subject}", parse_math=False)
    axes.set(title="Calibration", ylabel="how often it was so")


def draw_classes(
    path: str,
    title: str,
    truth: Array,
    shares: Array,
    classes: Sequence[Any],
    positive: int | None,
    importances: dict[str, float],
) -> None:
    """A confusion matrix, importances, and curves for the `positive` class or else for the commonest."""
    truth, shares = truth[truth >= 0], shares[truth >= 0]
    figure, best = _figure(title, 11.5, 10), shares.argmax(axis=1)
    (matrix, bars), (roc, calibration) = figure.subplots(2, 2)
    _confusion(matrix, truth, best, classes)
    _importances(bars, importances)
    if positive is None:
        commonest = np.argsort(-np.bincount(truth), kind="stable")[:MOST_CURVES]
        _roc(roc, truth, shares, classes, commonest.tolist())
        _calibration(calibration, truth == best, shares.max(axis=1), "the predicted class")
    else:
        _roc(roc, truth, shares, classes, [positive])
        _calibration(calibration, truth == positive, shares[:, positive], f"{classes[positive]!r:.24}")
    _save(figure, path)
