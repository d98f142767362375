"""The columns of a table model that was saved or pickled in format 1, as a schema."""

from typing import Any

from .schema import Schema

_FIELDS = ("name", "phrase", "levels", "flagged", "table", "strays", "words")
_KINDS = {"column": "ignored"} | dict.fromkeys(("number", "date", "clock", "mostly"), "measure")


def upgrade(readers: list[Any], named: bool, metadata: dict[str, Any]) -> Schema:
    """`readers` come from JSON or from a pickle. The command line kept its conventions in `metadata`."""
    table = metadata.get("table")
    conventions = table if isinstance(table, dict) else {}
    columns = []
    for reader in readers:
        old = reader if isinstance(reader, dict) else {"kind": type(reader).__name__.lower(), **vars(reader)}
        holds = old.get("holds", old["kind"])
        column = {key: old[key] for key in _FIELDS if key in old}
        column["kind"] = _KINDS.get(old["kind"], old["kind"])
        if holds in ("number", "coded"):  # it dropped any unit
            decimal = old.get("decimal") or old.get("convention") or conventions.get("decimal")
            column["form"] = {"kind": "numbers", "decimal": decimal, "unit": None}
        elif holds == "date":  # it moved zoned times to UTC
            dayfirst = old.get("dayfirst", old.get("convention"))
            dayfirst = conventions.get("dayfirst") if dayfirst is None else dayfirst
            column["form"] = {"kind": "dates", "dayfirst": dayfirst, "zone": "UTC"}
        elif holds == "clock":
            column["form"] = {"kind": "clock"}
        columns.append(column)
    return Schema.from_json({"columns": columns, "named": named})
