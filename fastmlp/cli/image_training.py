"""`fastmlp train` on an image data set."""

import time
from argparse import Namespace
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from .. import datasets
from ..data.rows import Array
from ..model import MLP, learner_of
from ..spec.distortion import Distortion
from ..training.history import History
from . import plots
from .console import Report, count
from .recipes import Recipe, recipe_for, resplit

WATCHED_IMAGES = 10_000  # of the test set, scored after each epoch
SAMPLES = 10


def _adjusted(recipe: Recipe, args: Namespace) -> Recipe:
    widths = args.width or recipe.widths
    if args.width is not None and len(widths) > 1:
        if args.layers not in (None, len(widths)):
            raise ValueError(f"--layers is {args.layers}, but --width gives {len(widths)} layers")
    else:
        layers = len(recipe.widths) if args.layers is None else args.layers
        widths = (*widths, *widths[-1:] * layers)[:layers]
    recipe = replace(
        recipe,
        widths=widths,
        activation=None if args.activation == "none" else args.activation or recipe.activation,
        epochs=args.epochs or recipe.epochs,
        batch_size=args.batch_size or recipe.batch_size,
    )
    return recipe if args.lr is None else recipe.with_rate(args.lr)


def _targets(model: MLP, labels: Array) -> Array:
    return labels if model.loss.classifies else np.eye(model.layers[-1].units, dtype=np.float32)[labels]


def _figures(model: MLP, X: Array, labels: Array) -> dict[str, float]:
    figures = model.evaluate(X, _targets(model, labels))
    if not model.loss.classifies:
        figures["accuracy"] = float(np.mean(model.predict(X).argmax(axis=1) == labels))
    return {f"test_{name}": value for name, value in figures.items()}


def _fit(model: MLP, recipe: Recipe, data: datasets.Dataset, shape: tuple[int, int]) -> tuple[History, float]:
    """The history, and the seconds of training without those of compiling and testing."""
    X, y, X_test, y_test = data
    targets, testing = _targets(model, y), 0.0
    distort = None if recipe.distortion is None else Distortion(shape, **recipe.distortion)

    def after_epoch(_: Any, history: History) -> None:
        nonlocal testing
        start = time.perf_counter()
        history.record(_figures(model, X_test[:WATCHED_IMAGES], y_test[:WATCHED_IMAGES]))
        testing += time.perf_counter() - start

    # Two rows through a throwaway model load the kernels, or compile them on the first run.
    small = replace(recipe.with_rate(1e-6), widths=(8,)).build(shape, model.layers[-1].units, 255)
    small.fit(X[:2], targets[:2], 1, distort=distort, progress=False)
    settings: dict[str, Any] = {"schedule": recipe.schedule, "warmup": recipe.warmup, "distort": distort}
    start = time.perf_counter()
    history = model.fit(X, targets, recipe.epochs, recipe.batch_size, callback=after_epoch, **settings)
    return history, time.perf_counter() - start - testing


def train(args: Namespace, report: Report) -> None:
    name, recipe_name = args.dataset, args.recipe or "default"
    if name == "digits" and args.data is not None:
        raise ValueError("--data needs the name of its data set, as in `fastmlp train mnist --data DIR`")
    shape, max_pixel = datasets.IMAGE_SHAPES[name], datasets.MAX_PIXEL[name]
    classes = datasets.CLASS_NAMES[name]
    recipe = _adjusted(recipe_for(recipe_name, name), args)
    model = recipe.build(shape, len(classes), max_pixel, seed=args.seed, threads=args.threads)
    model.precision = args.precision or model.precision
    model.metadata = {
        "dataset": name,
        "image_shape": list(shape),
        "max_pixel": max_pixel,
        "ink_box": datasets.INK_BOX.get(name),
        "classes": list(classes),
        "train_share": recipe.train_share,
    }
    data = X, _, X_test, y_test = resplit(datasets.load(name, args.data), recipe.train_share, args.seed)
    spec = learner_of(model).spec
    network = "-".join(map(str, spec.widths))
    report.say(f"{name}: {len(X):,} training and {len(X_test):,} test images")
    report.say(
        f"Recipe {recipe_name}: {network}, {spec.parameter_count:,} parameters, batch {recipe.batch_size}"
    )

    history, seconds = _fit(model, recipe, data, shape)
    smoothing = recipe.loss.label_smoothing
    floor = f", which includes label smoothing of {smoothing} and so stays above 0" if smoothing else ""
    report.say(f"Training loss {history['loss'][-1]:.4f}{floor}")
    precision = model.precision
    if args.quantize:
        before, model = _figures(model, X_test, y_test)["test_accuracy"], model.quantize(X)
        report.say(f"Quantised from a test accuracy of {before:.2%}: {model.quantization}")
    figures, predicted = _figures(model, X_test, y_test), model.layer_output(X_test).argmax(axis=1)
    if args.out is not None:
        model.save(args.out)
    samples = {"predicted": predicted[:SAMPLES], "label": y_test[:SAMPLES]}
    report.say("The first test images:")
    report.table([[title, *(classes[i] for i in labels)] for title, labels in samples.items()])
    result = (
        f"{figures['test_accuracy']:.2%} after {count(recipe.epochs, 'epoch')}, trained in {seconds:.2f} s"
    )
    report.say(f"Test accuracy {result}")
    if args.out is not None:
        report.say(f"Saved the model to {args.out}")
    if args.plot is not None:
        title, images = f"{name}, {network}: {result}", X_test.reshape(-1, *shape)
        plots.draw_images(args.plot, title, history, images, y_test, predicted, classes)
        report.say(f"Drew {args.plot}")
    report.facts |= figures | {
        "train_seconds": seconds,
        "dataset": name,
        "recipe": recipe_name,
        "widths": spec.widths,
        "parameters": spec.parameter_count,
        "epochs": recipe.epochs,
        "batch_size": recipe.batch_size,
        "lr": recipe.optimizer.lr,
        "precision": precision,
        "quantization": model.quantization and asdict(model.quantization),
        "seed": args.seed,
        "train_rows": len(X),
        "test_rows": len(X_test),
        "history": history,
    }
