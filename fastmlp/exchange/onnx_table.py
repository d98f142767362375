"""A table model as one ONNX graph: an input for each column, its schema, and then its ensemble."""

import math
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ..tabular import values
from ..tabular.columns import Category, Coded, Column, Measure
from ..tabular.frames import listing
from ..tabular.storage import Saved
from .onnx_ensemble import add_predictor
from .onnx_graph import Graph

_GAPS = ("", "?", "nan", "NaN", "None", "<NA>", "null", "NA", "N/A")  # as they are commonly turned into text


class _Parts(NamedTuple):
    """Names of (batch, any) values."""

    measures: list[str]
    flags: list[str]
    levels: list[str]


def _is_number(column: Column) -> bool:
    return isinstance(column, Measure | Coded) and isinstance(column.form, values.Numbers)


def _positions(graph: Graph, x: str, found: dict[Any, int], keys: str) -> str:
    attributes = {keys: list(found), "values_int64s": list(found.values()), "default_int64": -1}
    return graph.apply("LabelEncoder", x, domain="ai.onnx.ml", **attributes)


def _spellings(column: Category) -> dict[str, int]:
    """ONNX compares strings exactly, so it is given the level of each likely spelling."""
    known = [*column.levels, *column.spellings, *column.missing]
    known += [key for level in known for key in (values.label_key(level), values.value_key(level))]
    known += [f"{key}.0" for key in known if key.isdigit()] + ["true", "false", "y", "n", *values.ANSWERS]
    cases = [case(text) for text in known for case in (str, str.lower, str.upper, str.title, str.capitalize)]
    found = {text: column.position(column.unless_missing(text)) for text in (*cases, *_GAPS)}
    return {text: position for text, position in found.items() if position >= 0}


def _category(graph: Graph, column: Category, position: str) -> _Parts:
    equal = graph.apply("Equal", position, graph.constant(np.arange(column.flagged), dtype=np.int64))
    flags = [graph.cast(equal, np.float32)]
    if column.table is None:
        return _Parts([], flags, [position])
    tables = [graph.constant(measure, dtype=np.float64) for measure in column.table]
    return _Parts([graph.apply("Gather", table, position) for table in tables], flags, [])


def _number(graph: Graph, column: Measure | Coded, x: str) -> _Parts:
    def double(value: Any) -> str:
        return graph.constant(value, dtype=np.float64)

    def whole(value: Any) -> str:
        return graph.constant(value, dtype=np.int64)

    for gap in filter(None, map(values.amount, column.missing)):
        is_gap = graph.apply("Equal", x, double(values.Numbers(".", None).value(gap)))
        x = graph.apply("Where", is_gap, double(math.nan), x)
    if isinstance(column, Measure):  # a double is never a stray word, so it sets none of their flags
        unset = graph.apply("Less", x, double(np.full(column.width, -math.inf)))
        return _Parts([x], [graph.cast(unset, np.float32)] if column.width else [], [])
    codes = {
        int(float(level)): i for i, level in enumerate(column.levels) if level and abs(float(level)) < 2**62
    }
    code = graph.cast(x, np.int64)
    exact = graph.apply("Equal", graph.cast(code, np.float64), x)
    otherwise = graph.apply("Where", graph.apply("Equal", x, x), whole(-1), whole(column.position(None)))
    position = graph.apply("Where", exact, _positions(graph, code, codes, "keys_int64s"), otherwise)
    parts = _category(graph, column, position)
    return parts._replace(measures=[*parts.measures, x])


def _name_ports(graph: Graph, columns: list[Column], output: str) -> None:
    """A column may be called anything, so the graph's own names move out of the way."""
    if clashes := listing(column.name for column in columns if column.name in ("", output)):
        raise ValueError(f"an ONNX input cannot be named {clashes}: rename the column, and train again")
    outer = {f"column {i}": column.name for i, column in enumerate(columns)} | {output: output}
    prefix = "_" * (1 + max(len(name) - len(name.lstrip("_")) for name in outer.values()))
    for names in (names for node in graph.nodes for names in (node.input, node.output)):
        names[:] = [outer.get(name, name and prefix + name) for name in names]
    for constant in graph.constants:
        constant.name = prefix + constant.name


def table_graph(estimator: Any) -> Any:
    """The `onnx.ModelProto`. Categories are strings, and numbers are doubles with NaN for a gap."""
    check_is_fitted(estimator)
    model = Saved.of(estimator)
    columns, graph = model.schema.used, Graph("float32")
    output = "predictions" if model.classes is None else "probabilities"
    if others := [column for column in columns if not (_is_number(column) or isinstance(column, Category))]:
        named = ", ".join(f"{column.name!r} ({column.phrase})" for column in others[:20])
        raise ValueError(
            f"ONNX cannot read the columns {named}: train without them, or on numbers made from them"
        )
    parts = [
        _number(graph, column, f"column {i}")  # type: ignore[arg-type]
        if _is_number(column)
        else _category(graph, column, _positions(graph, f"column {i}", _spellings(column), "keys_strings"))  # type: ignore[arg-type]
        for i, column in enumerate(columns)
    ]
    measures, flags, levels = (
        [name for names in kind for name in names] for kind in zip(*parts, strict=True)
    )
    first = graph.cast((measures or levels or flags)[0], np.float32)
    never = graph.apply("Less", graph.columns(first, [0]), -math.inf)  # the first flag, as in a `Table`
    flags.insert(0, graph.cast(never, np.float32))
    joined = [graph.apply("Concat", *names, axis=1) if names else None for names in (measures, flags, levels)]
    graph.apply("Identity", add_predictor(graph, model.predictor, *joined))  # type: ignore[arg-type]
    graph.nodes[-1].output[0] = output
    _name_ports(graph, columns, output)
    inputs = [graph.port(column.name, 1, np.float64 if _is_number(column) else object) for column in columns]
    labels = model.targets if model.classes is None else model.classes.tolist()
    names_of = {"targets" if model.classes is None else "classes": labels} if labels else {}
    return graph.model(
        inputs, [graph.port(output, len(labels or [0]), np.float64)], names_of, **{"ai.onnx.ml": 2}
    )
