"""From parsed arguments to the code for images, arrays or tables."""

import io
import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

import fastmlp

from .. import datasets
from ..io import files
from ..tabular.values import naming
from ..tabular.writing import Columns, write_csv
from . import plots
from .arguments import IMAGE_FLAGS, TABLE_FLAGS, refuse_flags
from .console import Report


def run(args: Namespace) -> None:
    if args.command == "export":
        return _export(args)
    report, source = Report(args.json), Path(args.source)
    # A file comes before a data set of its name.
    args.dataset = None if source.is_file() else datasets.known_name(args.source)
    if args.dataset is None and not source.exists() and args.source != "-":
        raise FileNotFoundError(f"{args.source} is neither a file nor one of {', '.join(datasets.NAMES)}")
    _check_outputs(args)
    with naming(args.source):
        (_train if args.command == "train" else _serve)(args, report)
    report.finish()


def _check_outputs(args: Namespace) -> None:
    inputs = [Path(path) for path in (args.source, args.model, args.labels) if path is not None]
    if args.source is not None and Path(args.source).is_dir():
        from ..io.images import FORMATS

        inputs += [path for path in Path(args.source).iterdir() if path.suffix.lower() in FORMATS]
    for path in (path for path in (args.out, args.plot) if path is not None):
        files.check_writable(path)
        if os.path.exists(path) and (
            "ubyte" in Path(path).resolve().name.lower()  # of a data set, wherever it was found
            or any(one.exists() and one.samefile(path) for one in inputs)
        ):
            raise ValueError(f"cannot write {path}: it is an input file. Choose another name")
    if args.plot is not None:
        if args.out is not None and Path(args.out).resolve() == Path(args.plot).resolve():
            raise ValueError("--out and --plot name the same file")
        plots.check(args.plot)


def _train(args: Namespace, report: Report) -> None:
    if args.dataset is not None:
        from . import image_training

        refuse_flags(args, TABLE_FLAGS, "an image data set")
        image_training.train(args, report)
    elif Path(args.source).is_dir():
        raise ValueError(f"{args.source} is a folder: for MNIST's files run `fastmlp train mnist --data DIR`")
    else:
        from . import table_training

        refuse_flags(args, IMAGE_FLAGS, "a table")
        table_training.train(args, report)


def _export(args: Namespace) -> None:
    if args.onnx and args.out:
        raise ValueError("name the ONNX file once")
    args.out = args.onnx or args.out or str(Path(args.model).with_suffix(".onnx"))
    _check_outputs(args)
    graph, report = fastmlp.to_onnx(fastmlp.load(args.model), args.out).graph, Report(as_json=False)
    report.say(f"Wrote {args.out}, with the output {graph.output[0].name!r} and the inputs:")
    kinds = {1: "float", 8: "string", 11: "double"}  # ONNX's numbers for them
    report.table([[port.name, kinds[port.type.tensor_type.elem_type]] for port in graph.input])


def _serve(args: Namespace, report: Report) -> None:
    handler: Any
    if (kind := files.kind_of(args.model)) == "estimator":
        raise ValueError(f"{args.model} is an MLPClassifier or MLPRegressor: save its `to_model()` instead")
    if kind != "tabular":
        from . import arrays

        handler, model = arrays, fastmlp.load(args.model)
        model.threads = args.threads
    else:
        from ..reference.network import Reference
        from ..tabular.storage import Saved
        from . import tables

        if args.dataset is not None or Path(args.source).is_dir():
            raise ValueError(f"{args.model} is a model of a table, and {args.source} is not a table")
        refuse_flags(args, IMAGE_FLAGS, "a model of a table")
        handler, model = tables, Saved.load(args.model, Reference)
    if args.command == "evaluate":
        handler.evaluate(model, args, report)
    else:
        _write(handler.predict(model, args), args.out)


def _write(columns: Columns, path: str | None) -> None:
    if path is None:
        write_csv(columns, sys.stdout)
    else:
        write_csv(columns, text := io.StringIO())
        files.replace_file(path, text.getvalue().encode())
