"""The commands' arguments."""

import argparse
import math
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from .. import __version__
from ..kernels.layout import ACTIVATIONS
from ..learner import MAX_THREADS
from ..spec.network import MAX_LAYERS
from .recipes import RECIPES

IMAGE_FLAGS = (
    *("data", "labels", "recipe", "layers", "width", "activation"),
    *("epochs", "batch_size", "lr", "precision", "quantize"),
)
TABLE_FLAGS = (
    *("target", "task", "loss", "quantile", "effort", "holdout", "group", "time", "ignore", "text"),
    *("keep", "threshold", "interval", "explain", "header", "decimal", "dayfirst", "missing", "encoding"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"fastmlp: error: {message} (see `{self.prog} --help`)\n")


def _checked(read: Callable[[str], Any], good: Callable[[Any], bool], expected: str) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            if good(value := read(text)):
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, not {text!r}")

    return convert


def _whole(least: int, most: int = 10**9) -> dict[str, Any]:
    expected = f"a whole number from {least} to {most:,}"
    return {"type": _checked(int, lambda n: least <= n <= most, expected), "metavar": "N"}


_CHANCE = _checked(float, lambda value: 0 < value < 1, "a number between 0 and 1")


def _threshold(text: str) -> tuple[str | None, float]:
    label, _, least = text.rpartition("=")
    return label or None, _checked(float, lambda value: 0 <= value <= 1, "a probability from 0 to 1")(least)


def _command(commands: Any, name: str, summary: str, example: str) -> tuple[Any, Any, Any]:
    """A command's parser, and its groups of flags for images and for tables."""
    parser = commands.add_parser(name, help=summary, description=summary, epilog=f"example: {example}")
    if name != "train":
        parser.add_argument("model", metavar="FILE", help="a saved model")
        kinds = "a table or -, an IDX or .npy file, a picture or a folder of them, or a data set's name"
        parser.add_argument("source", metavar="INPUT", help=kinds)
    if name != "predict":
        parser.add_argument("--json", action="store_true", help="print one JSON object on standard output")
    parser.add_argument("--threads", **_whole(1, MAX_THREADS), help="the most threads to use")
    images, tables = parser.add_argument_group("images"), parser.add_argument_group("tables")
    images.add_argument(
        "--data", metavar="DIR", help="a folder of the data set's IDX files, in place of a download"
    )
    if name != "predict":
        tables.add_argument(
            "--target", action="append", metavar="COLUMN", help="the column to predict; may be repeated"
        )
    either = argparse.BooleanOptionalAction
    tables.add_argument("--header", action=either, help="without a header, the columns are named 1, 2, ...")
    tables.add_argument("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    tables.add_argument("--dayfirst", action=either, help="whether 01/02/2024 is in February")
    tables.add_argument(
        "--missing", action="append", metavar="VALUE", help="a value that is a gap, such as -999"
    )
    tables.add_argument("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    return parser, images, tables


def _add_train(commands: Any) -> None:
    example = "fastmlp train churn.csv --target Churn --out churn.safetensors"
    parser, images, tables = _command(commands, "train", "train on an image data set or a table", example)
    sources = "digits (the default), mnist, fashion-mnist, or a CSV, TSV, JSON Lines or Parquet file"
    parser.add_argument("source", nargs="?", default="digits", metavar="DATA", help=sources)
    parser.add_argument("--out", metavar="FILE", help="save the model")
    parser.add_argument("--plot", metavar="FILE", help="draw the results, as .png, .svg or .pdf")
    parser.add_argument(
        "--seed", **_whole(0, 2**32 - 1), default=0, help="of every random choice (default: 0)"
    )
    widths = _checked(
        lambda text: tuple(map(int, text.split(","))),
        lambda sizes: min(sizes) > 0,
        "units such as 200 or 512,256",
    )
    rate = _checked(float, lambda lr: 0 < lr < math.inf, "a number above 0")
    images.add_argument(
        "--recipe", choices=RECIPES, help="the network and how to train it; the flags below adjust it"
    )
    images.add_argument("--layers", **_whole(0, MAX_LAYERS - 1), help="how many hidden layers")
    images.add_argument(
        "--width", type=widths, metavar="N[,N...]", help="the units of all hidden layers, or of each"
    )
    images.add_argument("--activation", choices=[name or "none" for name in ACTIVATIONS])
    images.add_argument("--epochs", **_whole(1))
    images.add_argument("--batch-size", **_whole(1))
    images.add_argument(
        "--lr", "--rate", "--learning-rate", type=rate, metavar="RATE", help="the learning rate"
    )
    images.add_argument("--precision", choices=("full", "fast"), help="fast multiplies in 16-bit integers")
    images.add_argument(
        "--quantize", action="store_const", const=True, help="test and save the model in 8 bits"
    )
    share = _checked(float, lambda value: 0 <= value < 1, "a share from 0 to below 1")
    tables.add_argument(
        "--task", choices=("classification", "regression"), help="default: decided from the target"
    )
    tables.add_argument(
        "--holdout", type=share, metavar="SHARE", help="rows kept back for scoring (default: 0.2)"
    )
    losses = "squared_error", "absolute_error", "poisson", "quantile"
    tables.add_argument("--loss", choices=losses, help="of a regression (default: squared_error)")
    tables.add_argument("--quantile", type=_CHANCE, metavar="Q", help="predict this quantile, such as 0.9")
    tables.add_argument("--effort", choices=("fast", "default", "best"), help="trade time for accuracy")
    tables.add_argument("--group", metavar="COLUMN", help="keep its rows together, such as a patient's")
    tables.add_argument("--time", metavar="COLUMN", help="score on the latest rows (default: a sorted date)")
    tables.add_argument("--ignore", action="append", metavar="COLUMN", help="do not learn from a column")
    tables.add_argument(
        "--text", action="append", metavar="COLUMN", help="read a column as names, not numbers"
    )


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser(prog="fastmlp", description="Train and serve multilayer perceptrons on a CPU.")
    parser.add_argument("--version", action="version", version=f"fastmlp {__version__}")
    parser.set_defaults(
        **dict.fromkeys((*IMAGE_FLAGS, *TABLE_FLAGS, "model", "source", "out", "plot")), json=False
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="{train,predict,evaluate,export}")
    _add_train(commands)

    example = "fastmlp predict churn.safetensors new.csv --keep id > predictions.csv"
    predict, _, tables = _command(
        commands, "predict", "write a CSV row for each input row, in order", example
    )
    predict.add_argument("--out", metavar="FILE", help="write here instead of to standard output")
    predict.add_argument("--probabilities", action="store_true", help="add a column for each class")
    tables.add_argument(
        "--keep", action="append", metavar="COLUMN", help="copy an input column to the output"
    )
    tables.add_argument(
        "--threshold", type=_threshold, metavar="[CLASS=]P", help="predict a class from this probability on"
    )
    tables.add_argument(
        "--interval",
        type=_CHANCE,
        nargs="?",
        const=0.9,
        metavar="LEVEL",
        help="add the ends of an interval (0.9)",
    )
    tables.add_argument("--explain", action="store_const", const=True, help="add each column's contribution")

    example = "fastmlp evaluate digits.safetensors images.npy --labels labels.npy"
    _, images, _ = _command(commands, "evaluate", "score a model on labelled input", example)
    images.add_argument("--labels", metavar="FILE", help="an IDX or .npy file with the right answers")

    summary, example = "write a model as ONNX", "example: fastmlp export churn.safetensors churn.onnx"
    export = commands.add_parser("export", help=summary, description=summary, epilog=example)
    export.add_argument("model", metavar="FILE", help="a saved model")
    export.add_argument(
        "onnx", nargs="?", metavar="ONNX", help="where to write it (default: FILE with .onnx)"
    )
    export.add_argument("--out", metavar="ONNX", help="the same")
    return parser.parse_args(argv)


def refuse_flags(args: argparse.Namespace, names: Sequence[str], subject: str) -> None:
    """A flag that would have no effect is an error."""
    for name in names:
        if (value := getattr(args, name)) is not None:
            flag = ("--no-" if value is False else "--") + name.replace("_", "-")
            raise ValueError(f"{flag} does not apply to {subject}")
