"""The names of a table's columns, and matching a later table to them."""

from typing import Any, NamedTuple


def _is_arrow(table: Any) -> bool:
    return hasattr(type(table), "column_names")  # a pandas frame could have a column of that name


def _labels(table: Any) -> list[Any]:
    """Arrow keeps its labels under `column_names`; pandas, polars and Dask under `columns`."""
    labels = table.column_names if _is_arrow(table) else getattr(table, "columns", ())
    return list(labels.tolist() if hasattr(labels, "tolist") else labels)  # a pandas index is slow to walk


def _is_numbering(names: list[str]) -> bool:
    """Whether these are the labels that pandas gives to a table that has none."""
    return all(name == str(position) for position, name in enumerate(names))


def names_of(table: Any) -> list[str] | None:
    """A table's column labels as text, so that 2020 and "2020" are one name."""
    return [str(label) for label in _labels(table)] or None


def aligned(role: str, table: Any, expected: list[str] | None) -> Any:
    """`table` with its columns in the order of `expected`. Without names on both sides, it stays as it is."""
    names = None if expected is None else names_of(table)
    if names is None or expected is None or names == expected or len(names) != len(expected):
        return table
    if set(names).isdisjoint(expected) and (_is_numbering(names) or _is_numbering(expected)):
        return table
    positions = {name: position for position, name in enumerate(names)}
    if len(positions) < len(names) or positions.keys() != set(expected):
        raise ValueError(f"{role} has the columns {names}; the model was trained on {expected}")
    labels = _labels(table)
    order = [labels[positions[name]] for name in expected]
    return table.select(order) if _is_arrow(table) else table[order]


def _first(known: list[str] | None, found: list[str] | None) -> list[str] | None:
    renames = known and found and _is_numbering(known) and set(known).isdisjoint(found)
    return found if renames or not known else known


class Names(NamedTuple):
    """The columns of the first tables that a model was trained on."""

    features: list[str] | None = None
    targets: list[str] | None = None  # of several; a lone column cannot be out of order

    def after(self, X: Any, y: Any) -> "Names":
        """The names once the model has been trained on these."""
        targets = names_of(y)
        targets = targets if targets and len(targets) > 1 else None
        return Names(_first(self.features, names_of(X)), _first(self.targets, targets))

    def align(self, X: Any, y: Any, sample_weight: Any = None, role: str = "") -> tuple[Any, Any, Any]:
        return (
            aligned(f"{role}X", X, self.features),
            aligned(f"{role}y", y, self.targets),
            aligned(f"{role}sample_weight", sample_weight, self.targets),
        )
