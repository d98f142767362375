"""Read CSV, TSV, JSON Lines and Parquet files into data frames."""

import gzip
import io
import itertools
import json
import os
import re
import sys
import unicodedata
import warnings
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ..io.idx import MAX_BYTES, unpacked
from ..optional import require
from . import columns, footers, inference, values
from .frames import MAX_COLUMNS, from_records, listing
from .layout import Layout, find_layout
from .values import CellError, Dates, Form, Numbers

Kind = Literal["number", "date", "text"]
Source = str | os.PathLike[str]

MAX_CELLS = 250_000_000
_SAMPLE_LINES = 200
_MAX_TYPOS = 5
_FEW_LABELS = 20
_MISSING = ["NaN", *(spell(word) for word in values.MISSING_WORDS for spell in (str, str.upper, str.title))]
_JSON = re.compile(rb'(?:[#/`].*\n){0,9}[\s\[]*\{\s*"')  # also in forms that `_read_records` refuses by name
_FORMS: dict[str, Form | None] = {"number": Numbers(), "date": Dates(), "text": None}


class Sheet(NamedTuple):
    """A file's cells: plain numbers parsed, and all else as it is written."""

    frame: pd.DataFrame
    usual: str | None = None  # the decimal mark of the parsed numbers; "" if the separator hints at either


def read_table(
    path: Source,
    header: bool = True,
    *,
    target: str | None = None,
    kinds: Mapping[str, Kind] | None = None,
    infer: bool = True,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Sequence[str] = (),
    encoding: str | None = None,
    names: Sequence[Sequence[str]] = (),
) -> pd.DataFrame:
    """Read a CSV, TSV or JSON Lines file (gzipped or not) or a Parquet file: its data rows, in order.

    The limits are 1 GiB unpacked, 20,000 columns and 250 million cells. Titles, blank rows, repeats of the
    header, subtotals, and totals or notes at the end are not data. With `header=False` the columns are named
    "1", "2", ..., or by the list in `names` that has a name for each.

    `target` names the column of labels, which are kept as they are spelled. `kinds` fixes how columns are
    read, and their spelling. `decimal` and `dayfirst` settle values such as 1,234 and 01/02/2024, and
    `missing` lists further values that are gaps. The frame's `attrs` hold the `kinds`, `decimal` and
    `dayfirst` that were used. To read another file in the same way, pass those with `infer=False`: further
    columns then stay text.
    """
    kinds = kinds or {}
    if decimal not in (None, ".", ",") or not _FORMS.keys() >= {*kinds.values()}:
        raise ValueError("decimal must be '.' or ',', and each kind 'number', 'date' or 'text'")
    known = dict(kinds) if target is None else {target: "text", **kinds}
    text = [name for name, kind in known.items() if kind == "text"] if infer else None
    frame, usual = read_sheet(path, header, known, text, decimal, missing, encoding, names)
    frame = respelled(frame, kinds)
    fixed = {name: _FORMS[kinds.get(name, "text")] for name in frame if name in kinds or not infer}
    label = None if target is None else find_column(frame, target)
    if label is not None and label not in fixed and holds_names(frame[label]):
        fixed[label] = None
    with values.naming(path):
        forms = inference.forms_of(frame, fixed, decimal, dayfirst, usual)
        table = pd.DataFrame(
            {name: typed(frame[name], forms[name], name in fixed) for name in frame}, copy=False
        )
    table = table.rename_axis(None)
    if label is not None and table[label].dtype == np.float64 and _whole(table[label].dropna()):
        table[label] = table[label].astype("Int64" if table[label].hasnans else np.int64)  # label 1, not 1.0
    found = {"M": "date", "f": "number", "i": "number"}
    table.attrs = {"kinds": {name: found.get(kind.kind, "text") for name, kind in table.dtypes.items()}}
    for option in ("decimal", "dayfirst"):
        chosen = {getattr(form, option, None) for form in forms.values()} - {None, ""}
        table.attrs[option] = chosen.pop() if len(chosen) == 1 else None
    return table


def _whole(numbers: Any) -> bool:
    return bool(((numbers % 1 == 0) & (abs(numbers) < 2**53)).all())


def holds_names(labels: pd.Series) -> bool:
    """A few labels are numbers only if nothing is lost: "None", "5 stars" and 3.1 beside 3.10 are names."""
    texts = {values.spell(cell) for cell in columns.distinct(labels)[1]}
    texts = {text for text in texts if text.lower() not in values.MISSING_WORDS - {"none", "unknown"}}
    decimals = [text for text in texts if re.search(r"\.\d*[1-9]", text)]
    merges = len({text.rstrip("0") for text in decimals}) < len(decimals)
    worded = any(re.search(r"[^\d\s.,eE+$€£-]", text) for text in texts)
    return len(texts) <= _FEW_LABELS and (merges or worded)


def typed(column: pd.Series, form: Form | None, strict: bool = True) -> pd.Series:
    """The column as numbers, dates or text. Unless `strict`, one with more than a few strays stays text."""
    if isinstance(form, Numbers) and column.dtype == np.int64:
        return column
    if isinstance(form, Numbers | Dates):
        try:
            parsed = pd.Series(columns.parse(column, form), column.index, name=column.name)
        except CellError:
            if strict or len(columns.strays(column, form)) <= _MAX_TYPOS:
                raise
        else:
            if isinstance(form, Dates):
                return pd.Series(parsed.to_numpy().astype("M8[us]"), column.index, name=column.name)
            if parsed.abs().max() >= 2**53 and column.astype(str).str.fullmatch("-?[0-9]{1,18}").all():
                return column.astype(np.int64)  # which a float would round
            return parsed.astype(np.int64) if column.dtype.kind == "O" and _whole(parsed) else parsed
    codes, texts = columns.read_each(column, lambda cell: values.spell(cell) or None)
    return pd.Series(pd.Series(texts, dtype=str).array.take(codes), column.index, name=column.name)


def find_column(frame: pd.DataFrame, name: str) -> Any:
    """The column called `name`, ignoring case, spaces, underscores and a last ?, : or *, if only one fits."""
    if (column := _matches(frame.columns, [name]).get(name)) is None:
        raise ValueError(f"no single column is named {name!r}; the columns are {listing(frame.columns, 100)}")
    return column


def respelled(frame: pd.DataFrame, names: Collection[str]) -> pd.DataFrame:
    """The frame with these names for the columns that `find_column` would find by them."""
    return frame.rename(
        columns={old: new for new, old in _matches(frame.columns, names).items() if old not in names}
    )


def _key(name: object) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", str(name)).casefold()).rstrip("?:*")


def _matches(present: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """From each name to its column, if it has one."""
    keys = {column: _key(column) for column in present}
    counts = Counter(keys.values())
    loose = {key: column for column, key in keys.items() if counts[key] == 1}
    found = {name: name if name in keys else loose.get(_key(name)) for name in names}
    return {name: column for name, column in found.items() if column is not None}


def read_sheet(
    path: Source,
    header: bool,
    known: Collection[str],
    text: Collection[str] | None,
    decimal: str | None = None,
    missing: Sequence[str] = (),
    encoding: str | None = None,
    choices: Sequence[Sequence[str]] = (),
) -> Sheet:
    """The cells of a file, or of standard input for "-". Columns in `text`, or all with None, are not parsed.

    `known` are names that the caller expects, and `choices` lists of them for a file without a header.
    """
    try:
        data = _read_bytes(path)
        if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or b"\0" in data):
            frame, usual = Sheet(_read_parquet(data))
        elif _JSON.match(data := _as_utf8(data, encoding)):
            frame, usual = Sheet(_read_records(data, known))
        else:
            frame, usual = _read_text(data, header, known, text, decimal, choices)
        if frame.empty:
            raise ValueError("the table has no data rows")
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error
    if missing:
        frame = pd.DataFrame({name: columns.without(column, missing) for name, column in frame.items()})
    return Sheet(frame.rename_axis(columns.FILE_ROW), usual)


def _read_bytes(path: Source) -> bytes:
    too_large = "the table is larger than 1 GiB, which is the limit"
    if path != "-" and Path(path).stat().st_size > MAX_BYTES:
        raise ValueError(too_large)
    with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
        stream, data = unpacked(file), io.BytesIO()
        try:
            while block := stream.read(2**22):
                data.write(block)
                if data.tell() > MAX_BYTES:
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


def _as_utf8(data: bytes, encoding: str | None) -> bytes:
    """The text in UTF-8, with Unix line ends."""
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
    return (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).encode()


def _read_records(data: bytes, known: Collection[str]) -> pd.DataFrame:
    """JSON Lines. Each record must have the `known` keys that any has; it may lack others."""
    records = []
    for number, line in enumerate(io.BytesIO(data), 1):
        if not line.strip():
            continue
        try:
            records.append(json.loads(line))
            if not isinstance(records[-1], dict):
                raise ValueError("it is not in braces")
        except (RecursionError, ValueError) as error:
            raise ValueError(f"line {number} is not one JSON object, as in JSON Lines ({error})") from None
    keys = dict.fromkeys(key for record in records for key in record)
    _check_size(len(records), len(keys))
    optional = dict.fromkeys(keys.keys() - _matches(keys, known).values())
    return from_records([optional | record for record in records], list(keys))


def _read_text(
    data: bytes,
    header: bool,
    known: Collection[str],
    text: Collection[str] | None,
    decimal: str | None,
    choices: Sequence[Sequence[str]],
) -> Sheet:
    lines = [line.decode() for line in itertools.islice(io.BytesIO(data), _SAMPLE_LINES)]
    layout = find_layout(lines, header, {name.lower() for name in known})
    if choices and not header:
        layout = layout._replace(names=_choose_names(layout, choices))
    _check_size(data.count(b"\n"), len(layout.names))
    start = len("".join(lines[: layout.skip]).encode())
    data = footers.without_notes(data, start, layout)
    data = footers.without_headers(data, start, layout) if header else data
    names = _column_names(layout.names, known)

    # pandas parses the columns that start with plain numbers. If one holds more, it is read again as text.
    plain, point = _plain_columns(layout, decimal)
    as_text = set(names if text is None else _matches(names, text).values())
    plain = {i for i in plain if names[i] not in as_text}
    frame = _parse(data, start, layout, plain, point)
    if mixed := {i for i in plain if frame[i].dtype.kind not in "if"}:
        plain -= mixed
        frame = _parse(data, start, layout, plain, point)
    blank = frame.isna().all(axis=1) & (len(names) > 1)
    if blank.any() and plain:  # a row of "NA" is data, and a row of nothing is not
        blank = _parse(data, start, layout, set(), point).isna().all(axis=1)
    frame = frame[~blank].reset_index(drop=True) if blank.any() else frame

    empty = frame.isna()
    if (extra := ~empty.iloc[:, len(names) :].all(axis=1)).any():
        raise ValueError(f"data row {extra.idxmax() + 1} {_too_many(layout)}")
    last = len(names) - 1
    suspect = layout.separator == " " and empty[last].any() and b'""' not in data
    if suspect and (short := _parse(data, start, layout, set(), point)[last].isna()).any():
        raise ValueError(
            f"data row {short.idxmax() + 1} has fewer cells than the {len(names)} columns, and spaces do not "
            "show which it lacks: write NA for a gap, and put quotation marks around a name with spaces"
        )
    unused = {
        i for i, name in enumerate(layout.names) if not name and names[i] not in known and empty[i].all()
    }
    keep = [i for i in range(len(names)) if i not in unused or (not header and i < last)]
    frame = footers.without_totals(frame[keep].set_axis(names[keep], axis=1), data)
    return Sheet(frame, point or (None if layout.separator in ", " else ""))


def _choose_names(layout: Layout, choices: Sequence[Sequence[str]]) -> list[str]:
    width = len(layout.names)
    spare = not any(any(row[width - 1 :]) for row in layout.sample)  # a separator ends each line
    for names in choices:
        if len(names) in (width, width - spare):
            return list(names)
    expected = " or ".join(str(count) for count in sorted({len(names) for names in choices}))
    raise ValueError(f"the table has {width} columns; without a header it must have {expected}")


def _column_names(written: list[str], known: Collection[str]) -> pd.Index:
    """An unnamed column takes its position, and a repeated name takes .1, .2, ... as in pandas."""
    names: dict[str, None] = {}
    copies: Counter[str] = Counter()
    wanted = set(map(_key, known))
    for position, cell in enumerate(written, 1):
        lines = filter(None, map(str.strip, unicodedata.normalize("NFC", cell).split("\n")))
        choice = name = " ".join(lines) or str(position)
        if name in names and _key(name) in wanted and _key(f"{name}.1") not in wanted:
            raise ValueError(f"two columns are named {name!r}: rename the one that is not meant")
        while choice in names:
            copies[name] += 1
            choice = f"{name}.{copies[name]}"
        names[choice] = None
    return pd.Index(list(names))


def _plain_columns(layout: Layout, decimal: str | None) -> tuple[set[int], str | None]:
    """The columns that start with plain numbers, and their decimal mark if those rows leave no doubt."""
    sample = list(itertools.zip_longest(*layout.sample, fillvalue=""))[: len(layout.names)]
    cells = [{cell for cell in column if cell.lower() not in values.MISSING_WORDS} for column in sample]
    number = r"-?(?:0|[1-9][0-9]{0,14})(?:[%s][0-9]+)?(?:[eE][-+]?[0-9]+)?"
    tests = {mark: re.compile(number % mark).fullmatch for mark in ".,"}
    fits = {
        mark: {i for i, some in enumerate(cells) if some and all(map(tests[mark], some))} for mark in ".,"
    }
    point = inference.agreed("decimal", [cell for i in fits["."] | fits[","] for cell in cells[i]])
    return (fits[point], point) if point and decimal in (None, point) else (fits["."] & fits[","], None)


def _parse(data: bytes, start: int, layout: Layout, plain: set[int], point: str | None) -> pd.DataFrame:
    # One spare column takes a trailing separator, and shows the rows that have too many cells.
    places = range(max(map(len, [layout.names, *layout.sample])) + 1)
    _check_size(0, len(places) - 1)
    stream = io.BytesIO(data)
    stream.seek(start)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            return pd.read_csv(
                stream,
                sep=r"\s+" if layout.separator == " " else layout.separator,
                names=places,
                index_col=False,
                skipinitialspace=True,
                dtype={i: str for i in places if i not in plain},
                keep_default_na=False,
                na_values={i: _MISSING if i in plain else [""] for i in places},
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
