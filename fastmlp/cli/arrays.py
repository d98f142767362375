"""`predict` and `evaluate` for an `MLP`: one of images, or any that was saved from Python."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from .. import datasets
from ..data.rows import Array
from ..io import images
from ..model import MLP
from ..tabular.writing import Columns
from . import scores
from .arguments import TABLE_FLAGS, refuse_flags
from .console import Report, count
from .recipes import resplit

_TABLE_NAME = re.compile(r"\.(csv|tsv|tab|txt|data?|jsonl|ndjson|parquet)(\.gz)?$|^-$", re.IGNORECASE)


def _classes(model: MLP) -> list[Any] | None:
    """The name of each output, if the largest output is the prediction."""
    names, outputs = model.metadata.get("classes"), model.layers[-1].units
    if isinstance(names, list) and len(names) == outputs and model.loss.name != "binary_cross_entropy":
        return names
    return list(range(outputs)) if model.loss.name == "cross_entropy" else None


def _read(model: MLP, args: Namespace) -> tuple[Any, Array | None, Columns]:
    """The rows, their answers if the input holds them, and the columns to copy to the output."""
    source, shape = Path(args.source), model.metadata.get("image_shape")
    max_pixel = model.metadata.get("max_pixel", 255)
    if args.dataset is None:
        refuse_flags(args, ["data"], "a file or folder, only to a data set's name")
    refuse_flags(args, ["threshold", "interval", "explain"], "a network that is not a model of a table")
    if _TABLE_NAME.search(source.name):
        from .table_input import read_numbers

        X, y, kept = read_numbers(args, model.feature_names, model.inputs)
        are_images = shape is not None and X.shape[1] == model.inputs  # else `predict` names the width
        return images.as_pixels(X, source, max_pixel) if are_images else X, y, kept
    refuse_flags(args, TABLE_FLAGS, "images or arrays")
    if args.dataset is not None or (source.is_dir() and any(source.glob("*ubyte*"))):
        name = args.dataset or model.metadata.get("dataset", "mnist")
        if shape is None or tuple(shape) != datasets.IMAGE_SHAPES.get(name):
            raise ValueError(f"{args.model} is not a model of images such as those of {args.source}")
        root = args.data or (source if source.is_dir() else None)
        share = model.metadata.get("train_share") if name == model.metadata.get("dataset") else None
        return *resplit(datasets.load(name, root), share, model.seed)[2:], []
    pictures = images.picture_files(source)
    if shape is not None:
        pixels = images.read_images(source, tuple(shape), max_pixel, model.metadata.get("ink_box"))
        return pixels, None, [("file", [file.name for file in pictures])] if pictures else []
    if pictures:
        raise ValueError(
            f"{args.model} does not say what images it takes: give it a .npy file, or save it with "
            'model.metadata = {"image_shape": [28, 28], "max_pixel": 255}'
        )
    rows = images.read_array(source)
    return rows.reshape(1, -1) if rows.size == model.inputs else rows, None, []


def predict(model: MLP, args: Namespace) -> Columns:
    if args.probabilities and not model.loss.classifies:
        raise ValueError(
            f"{args.model} gives no probabilities: it was trained with the loss {model.loss.name}"
        )
    (X, _, kept), classes = _read(model, args), _classes(model)
    if classes is not None:
        columns: Columns = [("prediction", np.array(classes, object)[model.layer_output(X).argmax(axis=1)])]
    elif (values := model.predict(X)).ndim == 1:
        columns = [("prediction", values)]
    else:
        columns = [(f"prediction_{i}", column) for i, column in enumerate(values.T)]
    if args.probabilities:
        shares = model.predict_proba(X)
        names = classes or ([1] if shares.shape[1] == 1 else range(shares.shape[1]))
        columns += scores.probability_columns(names, shares)
    return columns + kept


def _label_file(args: Namespace) -> Path:
    if args.labels is not None:
        return Path(args.labels)
    source = Path(args.source)
    beside = source.parent / re.sub(r"images([-.])idx3", r"labels\1idx1", source.name)
    if beside == source or not beside.is_file():
        flag = "--target COLUMN or --labels FILE" if _TABLE_NAME.search(source.name) else "--labels FILE"
        raise ValueError(f"evaluate needs the right answers for {args.source}: give {flag}")
    return beside


def evaluate(model: MLP, args: Namespace, report: Report) -> None:
    (X, y, _), classes = _read(model, args), _classes(model)
    if y is None or args.labels is not None:
        path = _label_file(args)
        y = images.read_array(path) if classes is None else images.read_labels(path)
        if y.shape[:1] != (len(X),):
            raise ValueError(f"{path} has shape {y.shape}, but {args.source} has {count(len(X), 'row')}")
    if classes is not None:
        if not (known := np.isin(y, range(len(classes)))).all():
            raise ValueError(f"there is a label {y[~known][0]}, but the model's are 0 to {len(classes) - 1}")
        shares = model.predict_proba(X) if model.loss.classifies else model.layer_output(X)
        figures = scores.of_classes(y.astype(np.intp), shares, model.loss.classifies)
    else:
        figures = model.evaluate(X, y)
        if not model.loss.classifies:
            truth = y.reshape(len(y), -1).astype(float)
            figures |= scores.of_numbers(truth, model.predict(X).reshape(len(y), -1))
    report.say(f"{args.source}: {count(len(y), 'row')}")
    scores.show(report, figures)
    report.facts["test_rows"] = len(y)
