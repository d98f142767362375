"""Read CSV, TSV and Parquet files into data frames with typed columns."""

import gzip
import io
import itertools
import os
import re
import unicodedata
import warnings
import zlib
from collections.abc import Iterable, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastmlp.io.idx import GZIP_MAGIC
from fastmlp.optional import require
from fastmlp.tabular import footers, values
from fastmlp.tabular.layout import MAX_COLUMNS, Layout, find_layout
from fastmlp.tabular.values import Cells, Kind

MAX_BYTES = 2**30
MAX_CELLS = 250_000_000
_SAMPLE_LINES = 200
_MAX_TYPOS = 5
_FEW_LABELS = 20
_MISSING = ["NaN", *(spell(word) for word in values.MISSING_WORDS for spell in (str, str.upper, str.title))]


def read_table(
    path: str | os.PathLike[str],
    header: bool = True,
    *,
    target: str | None = None,
    kinds: Mapping[str, Kind] | None = None,
    infer: bool = True,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    encoding: str | None = None,
    names: Sequence[Sequence[str]] = (),
) -> pd.DataFrame:
    """Read a CSV or TSV file (gzipped or not) or a Parquet file, with one row for each data row, in order.

    The limits are 1 GiB unpacked, 20,000 columns and 250 million cells. Titles, blank rows, repeats of the
    header, subtotals, and totals or notes at the end are not data. With `header=False` the columns are named
    "1", "2", ..., or by the list in `names` that has a name for each.

    `target` names the column of labels, which are kept as they are spelled. `kinds` fixes how columns are
    read, and their spelling. `decimal` and `dayfirst` settle values such as 1,234 and 01/02/2024.
    The frame's `attrs` hold the `kinds`, `decimal` and `dayfirst` that were used. To read another file in
    the same way, pass those with `infer=False`: further columns then stay text, and the two conventions
    yield to what that file shows.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    try:
        data = _read_bytes(path)
        if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or b"\0" in data):
            frame, point, usual = _read_parquet(data), None, None
        else:
            frame, point, usual = _read_text(
                data, header, target, kinds or {}, infer, decimal, encoding, names
            )
        del data
        if frame.empty:
            raise ValueError("the table has no data rows")
        spelling = {_match(frame.columns, name): name for name in kinds or {}}
        frame = frame.rename(columns={old: new for old, new in spelling.items() if new not in frame})
        label = None if target is None else find_column(frame, target)
        written = {name: Cells(column) for name, column in frame.items() if column.dtype.kind not in "biufM"}
        columns = dict(frame.items()) | written
        found = {
            name: (kinds or {}).get(name) or _kind(column, name == label, infer)
            for name, column in columns.items()
        }
        points = [values.decimal_shown(written[name]) for name in written if found[name] == "number"]
        orders = [values.dayfirst_shown(written[name]) for name in written if found[name] == "date"]
        decimal = _settle(decimal, [point, *points], infer)
        dayfirst = _settle(dayfirst, orders, infer)
        table = pd.DataFrame(
            {name: values.convert(columns[name], found[name], decimal or usual, dayfirst) for name in frame},
            copy=False,
        )
    except ValueError as error:
        ambiguous = isinstance(error, values.AmbiguousValueError)
        raise (values.AmbiguousValueError if ambiguous else ValueError)(f"{path}: {error}") from error
    if label is not None and table[label].dtype == np.float64:
        labels = table[label].dropna()
        if ((labels == labels.round()) & (labels.abs() < 2**53)).all():  # label 1 must not become 1.0
            table[label] = table[label].astype("Int64" if table[label].hasnans else np.int64)
    table.attrs = {"kinds": found, "decimal": decimal, "dayfirst": dayfirst}
    return table


def find_column(frame: pd.DataFrame, name: str) -> Any:
    """The column called `name`, ignoring case, spaces, underscores and a last ?, : or *, if only one fits."""
    column = _match(frame.columns, name)
    if column is None:
        listed = ", ".join(map(repr, frame.columns[:100])) + (", ..." if frame.shape[1] > 100 else "")
        raise ValueError(f"no single column is named {name!r}; the columns are {listed}")
    return column


def _key(name: object) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", str(name)).casefold()).rstrip("?:*")


def _match(columns: pd.Index, name: str) -> Any:
    if name in columns:
        return name
    key = _key(name)
    matches = [column for column in columns if _key(column) == key]
    return matches[0] if len(matches) == 1 else None


def _settle(given: Any, shown: Iterable[Any], given_wins: bool) -> Any:
    """Choose a convention from the caller's and the one on which the file's columns agree."""
    seen = set(shown) - {None}
    return seen.pop() if len(seen) == 1 and (given is None or not given_wins) else given


def _kind(column: pd.Series | Cells, is_target: bool, infer: bool) -> Kind:
    if not infer:
        return "text"
    if is_target and isinstance(column, pd.Series) and pd.api.types.is_bool_dtype(column):
        return "text"
    kind = values.infer_kind(column, _MAX_TYPOS)
    if is_target and isinstance(column, Cells) and len(column.words) <= _FEW_LABELS:
        # A few labels are numbers only if nothing is lost: "None", "5 stars" and 1.1 beside 1.10 are names.
        labels = values.to_text(column).dropna().drop_duplicates()
        labels = labels[~labels.str.lower().isin(values.MISSING_WORDS - {"none", "unknown"})]
        decimals = labels[labels.str.contains(r"\.\d*[1-9]")]
        distinct = decimals.str.rstrip("0").is_unique
        return (
            kind
            if kind == "number" and distinct and not labels.str.contains(r"[^\d\s.,eE+$€£-]").any()
            else "text"
        )
    return kind


def _read_bytes(path: str | os.PathLike[str]) -> bytes:
    too_large = "the table is larger than 1 GiB, which is the limit"
    if Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(too_large)
    with open(path, "rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
        data = io.BytesIO()
        try:
            while block := stream.read(2**22):
                if data.write(block) and data.tell() > MAX_BYTES:
                    raise ValueError(too_large)
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError("the gzip file is truncated or damaged") from error
    return data.getvalue()


def _check_size(rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise ValueError(
            f"{rows:,} rows of {columns:,} columns are too many: "
            f"the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells"
        )


def _read_parquet(data: bytes) -> pd.DataFrame:
    parquet = require("pyarrow.parquet", "parquet")
    try:
        file = parquet.ParquetFile(io.BytesIO(data))
        _check_size(file.metadata.num_rows, file.metadata.num_columns)
        frame = pd.read_parquet(io.BytesIO(data))
        frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=str)
    except (OSError, KeyError, require("pyarrow", "parquet").ArrowException) as error:
        raise ValueError(f"the Parquet file is damaged ({error})") from error
    for field in file.schema_arrow:
        if field.type.num_fields:
            raise ValueError(f"the column {field.name!r} holds lists or records, not single values")
    return frame


def _read_text(
    data: bytes,
    header: bool,
    target: str | None,
    kinds: Mapping[str, Kind],
    infer: bool,
    decimal: str | None,
    encoding: str | None,
    choices: Sequence[Sequence[str]],
) -> tuple[pd.DataFrame, str | None, str | None]:
    """The table, its plain numbers parsed; the decimal mark they show; the `decimal` to use otherwise."""
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError("this is a workbook or an archive: save the table as CSV")
    try:
        text = data.decode(encoding or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"this is not {encoding or 'UTF-8'} text: save it as UTF-8, or name its encoding, such as "
            "`--encoding cp1252` or `--encoding utf-16` (`encoding=` in Python)"
        ) from error
    if "\0" in text:
        raise ValueError(
            "the file holds NUL bytes: it is not a text table, or it needs `--encoding utf-16-le`"
        )
    stream = io.BytesIO((text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).encode())
    del text
    lines = [line.decode() for line in itertools.islice(stream, _SAMPLE_LINES)]
    layout = find_layout(lines, header, {name.lower() for name in (*kinds, target) if name})
    if choices and not header:
        layout = layout._replace(names=_choose_names(layout, choices))
    _check_size(stream.getvalue().count(b"\n"), len(layout.names))
    start = len("".join(lines[: layout.skip]).encode())
    body = footers.without_notes(stream.getvalue(), start, layout)
    stream = io.BytesIO(footers.without_headers(body, start, layout) if header else body)
    del body
    names = _column_names(layout.names, target)
    wanted = {_match(names, name): kind for name, kind in kinds.items()}

    # pandas parses the columns that start with plain numbers. If one holds more, it is read again as text.
    plain, point = _plain_columns(layout, decimal if infer else None)
    plain = {i for i in plain if wanted.get(names[i], "number" if infer else "text") == "number"}
    if target is not None and (label := _match(names, target)) is not None:
        at = names.get_loc(label)
        plain -= {at} if len({tuple(row[at : at + 1]) for row in layout.sample}) <= 2 * _FEW_LABELS else set()
    worded = _worded_columns(layout) - plain
    frame = _parse(stream, start, layout, plain, point, worded)
    mixed = {i for i in plain if frame[i].dtype.kind not in "if"}
    if mixed or any(pd.api.types.infer_dtype(frame[i]) != "string" for i in worded):
        frame = _parse(stream, start, layout, plain - mixed, point)
    blank = frame.isna().all(axis=1) & (len(names) > 1)
    if blank.any() and plain - mixed:  # a row of "NA" is data, and a row of nothing is not
        blank = _parse(stream, start, layout, set(), point).isna().all(axis=1)
    frame = frame[~blank].reset_index(drop=True) if blank.any() else frame

    empty = frame.isna()
    if (extra := ~empty.iloc[:, len(names) :].all(axis=1)).any():
        raise ValueError(f"data row {extra.idxmax() + 1} {_too_many(layout)}")
    unused = {
        i for i, name in enumerate(layout.names) if not name and names[i] not in wanted and empty[i].all()
    }
    keep = [i for i in range(len(names)) if i not in unused or (not header and i < len(names) - 1)]
    frame = frame[keep].set_axis(names[keep], axis=1)
    usual = None if layout.separator == "," else ""
    frame = footers.without_totals(footers.without_subtotals(frame, stream.getvalue(), start))
    return frame, point if plain - mixed else None, usual


def _choose_names(layout: Layout, choices: Sequence[Sequence[str]]) -> list[str]:
    width = len(layout.names)
    spare = not any(any(row[width - 1 :]) for row in layout.sample)  # a separator ends each line
    for names in choices:
        if len(names) in (width, width - spare):
            return list(names)
    expected = " or ".join(str(count) for count in sorted({len(names) for names in choices}))
    raise ValueError(f"the table has {width} columns; without a header it must have {expected}")


def _column_names(written: list[str], target: str | None) -> pd.Index:
    """An unnamed column takes its position, and a repeated name takes .1, .2, ... as in pandas."""
    names: dict[str, None] = {}
    for position, cell in enumerate(written, 1):
        name = re.sub(r"\s*\n\s*", " ", unicodedata.normalize("NFC", cell)) or str(position)
        if name in names and target is not None and _key(name) == _key(target):
            raise ValueError(f"two columns are named {name!r}: rename the one that is not the target")
        choices = itertools.chain([name], (f"{name}.{copy}" for copy in itertools.count(1)))
        names[next(choice for choice in choices if choice not in names)] = None
    return pd.Index(list(names))


def _plain_columns(layout: Layout, decimal: str | None) -> tuple[set[int], str | None]:
    """The columns that start with plain numbers, and their decimal mark if those rows leave no doubt."""
    columns = list(itertools.zip_longest(*layout.sample, fillvalue=""))[: len(layout.names)]
    cells = [{cell for cell in column if cell.lower() not in values.MISSING_WORDS} for column in columns]
    whole = r"-?(?:0|[1-9][0-9]{0,14})"
    number = {mark: re.compile(rf"{whole}(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9]+)?") for mark in ".,"}
    open_to_doubt = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}|[^.,]*")
    fits = {
        mark: {i for i, found in enumerate(cells) if found and all(map(number[mark].fullmatch, found))}
        for mark in ".,"
    }
    shown = [
        mark for mark in ".," if any(not all(map(open_to_doubt.fullmatch, cells[i])) for i in fits[mark])
    ]
    if len(shown) == 1 and decimal in (None, shown[0]):
        return fits[shown[0]], shown[0]
    return fits["."] & fits[","], None


def _worded_columns(layout: Layout) -> set[int]:
    """The columns that start with what pandas cannot take for numbers. It is faster at finding that out
    than at being told; but it decides for each block of rows, so the caller checks the result."""
    worded = re.compile(r"(?![-+]?(inf|nan|true|false)).*([^-+.,\de]|\d-\d)", re.IGNORECASE)
    columns = enumerate(itertools.zip_longest(*layout.sample[:20], fillvalue=""))
    return {i for i, cells in columns if all(map(worded.match, filter(None, cells))) and any(cells)}


def _parse(
    stream: io.BytesIO,
    start: int,
    layout: Layout,
    plain: set[int],
    point: str | None,
    worded: Set[int] = frozenset(),
) -> pd.DataFrame:
    # One spare column takes a trailing separator, and shows the rows that have too many cells.
    columns = range(max(map(len, [layout.names, *layout.sample])) + 1)
    _check_size(0, len(columns) - 1)
    stream.seek(start)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                stream,
                sep=layout.separator,
                names=columns,
                index_col=False,
                skipinitialspace=True,
                dtype={i: str for i in columns if i not in plain and i not in worded},
                keep_default_na=False,
                na_values={i: _MISSING if i in plain else [""] for i in columns},
                decimal=point or "\x01",  # with no mark, any fraction makes its column text
            )
    except pd.errors.ParserError as error:
        if line := re.search(r"fields in line (\d+)", str(error)):
            raise ValueError(f"line {int(line[1]) + layout.skip} {_too_many(layout)}") from error
        raise ValueError(f"a quotation mark is not closed, or the table is damaged ({error})") from error


def _too_many(layout: Layout) -> str:
    return (
        f"has more cells than the table's {len(layout.names)} columns: "
        f"put quotation marks around a value that holds {layout.separator!r}"
    )
