"""Dask arrays as checked blocks of whole rows, which stay on the workers."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..data import checks, splits
from ..data.fingerprints import fingerprint
from ..data.rows import Array, Data, Rows, as_dense
from ..optional import require
from ..spec.network import Spec
from ..training import own_gradients, passes

Part = tuple[Rows, Array, Array | None]  # X, y and weights, as a tuple so that Dask can see its size


class Report(NamedTuple):
    """What the client must know of a block."""

    size: int  # in bytes
    largest: float  # weight
    totals: Array  # for each class, or one for all rows, as multiples of `largest`


@dataclass
class Blocks:
    """Futures of `Part`s in the caller's order, and the rows of each."""

    parts: list[Any]
    sizes: list[int]
    row_bytes: float

    @property
    def rows(self) -> int:
        return sum(self.sizes)


def is_lazy(value: Any) -> bool:
    return bool(require("dask", "dask").is_dask_collection(value))


def as_array(name: str, value: Any) -> Any:
    """A Dask array whose blocks hold whole rows."""
    da = require("dask.array", "dask")
    if not is_lazy(value):
        value = value.tocsr() if hasattr(value, "tocsr") else checks.numbers(name, value)
        value = da.from_array(value, ("auto", *value.shape[1:])[: value.ndim], name=False, asarray=False)
    array = da.asarray(value) if hasattr(value, "to_dask_array") else value
    if array.ndim == 0:
        raise ValueError(f"{name} has no rows; expected at least one")
    if all(count == 1 for count in array.numblocks[1:]):
        return array
    if np.isnan(array.shape[1:]).any():
        raise ValueError(f"{name} has column chunks of unknown size: call {name}.compute_chunk_sizes()")
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1), method="tasks")


def renumbered(error: Exception, first_row: int) -> Exception:
    """An error about a block, with its row counted from the top of the whole array."""
    return type(error)(re.sub(r"(?<=at row )\d+", lambda row: str(int(row[0]) + first_row), str(error)))


def _check(spec: Spec, role: str, by_class: bool, X: Any, y: Any, weights: Any = None) -> Part | Exception:
    """An error is returned, not raised, so that the workers log nothing and the first bad row is named."""
    try:
        X = checks.features(f"{role}X", X, spec)
        if isinstance(X, np.ndarray):
            given, X = X, as_dense(X, spec.dtype)
            with np.errstate(over="ignore", invalid="ignore"):
                extremes = np.array([X.min(), X.max()], spec.dtype) * spec.rescale[0]
            if not np.isfinite(extremes).all():
                checks.refuse_features(f"{role}X", given, spec)
        y, weights = checks.weighed_targets(role, y, weights, X.shape[0], spec)
        if by_class:
            checks.class_weights({}, y, spec)
        if weights is not None:
            weights = checks.sample_weights(f"{role}sample_weight", weights, len(y))
    except (TypeError, ValueError) as error:
        return error
    return X, y, weights


def _report(part: Part | Exception, classes: int) -> Report | Exception:
    if isinstance(part, Exception):
        return part
    _, y, weights = part
    weights = np.ones(len(y)) if weights is None else weights
    labels = y.reshape(-1).astype(np.intp) if classes else np.zeros(len(y), np.intp)
    totals = np.bincount(labels, weights / (weights.max() or 1), classes)
    return Report(require("dask.sizeof", "dask").sizeof(part), float(weights.max()), totals)


def _weigh(part: Part, largest: float, class_factors: Array | None, dtype: str) -> Part:
    """The rows with their final weights, which are at most one and comparable between workers."""
    X, y, given = part
    weights = np.ones(len(y)) if given is None else given / largest
    if class_factors is not None:
        weights *= class_factors[y.reshape(-1).astype(np.intp)]
    return X, y, checks.flushed(weights, dtype)


def _sized(client: Any, array: Any) -> Any:
    """Held in the cluster's memory if its sizes have to be counted, so that it is computed only once."""
    if not np.isnan(array.shape).any():
        return array
    with require("dask", "dask").config.set(scheduler=client):
        return client.persist(array).compute_chunk_sizes()


def checked(
    client: Any,
    spec: Spec,
    X: Any,
    y: Any,
    sample_weight: Any = None,
    class_weight: Any = None,
    role: str = "",
) -> Blocks:
    """Check every row where it lies."""
    given = {"X": X, "y": y} | ({} if sample_weight is None else {"sample_weight": sample_weight})
    arrays = {role + name: _sized(client, as_array(role + name, value)) for name, value in given.items()}
    X, *_ = arrays.values()
    if X.ndim == 1 or not len(X):
        checks.features(f"{role}X", np.broadcast_to(0.0, X.shape), spec)
    for name, array in arrays.items():
        if len(array) != len(X):
            raise ValueError(f"{name} has {len(array)} rows, but X has {len(X)}")
    sizes = [int(size) for size in X.chunks[0] if size]
    columns = [
        array.rechunk({0: tuple(sizes)}, method="tasks").to_delayed().ravel() for array in arrays.values()
    ]
    check = require("dask", "dask").delayed(partial(_check, spec, role, class_weight is not None), pure=False)
    parts = client.compute([check(*block) for block in zip(*columns, strict=True)])
    classes = 0 if class_weight is None else max(spec.outputs, 2)
    reports = client.gather(client.map(_report, parts, classes=classes, pure=False))
    for report, first_row in zip(reports, np.cumsum([0, *sizes]).tolist(), strict=False):
        if isinstance(report, Exception):
            raise renumbered(report, first_row)
    largest = max(report.largest for report in reports)
    totals = np.sum([report.totals * (report.largest / (largest or 1)) for report in reports], axis=0)
    factors = None if not classes else checks.class_weights(class_weight, np.arange(classes), spec, totals)
    checks.require_weight(totals if factors is None else totals * factors)
    if sample_weight is not None or factors is not None:
        factors = None if factors is None else factors / factors[totals > 0].max()
        parts = client.map(
            _weigh, parts, largest=largest, class_factors=factors, dtype=spec.dtype, pure=False
        )
    return Blocks(parts, sizes, sum(report.size for report in reports) / len(X))


def _fingerprint(part: Part, first_row: int, dtype: str) -> int:
    return fingerprint(Data(*part), dtype, first_row)


def fingerprint_of(client: Any, blocks: Blocks, dtype: str) -> int:
    starts = np.cumsum([0, *blocks.sizes[:-1]]).tolist()
    parts: list[int] = client.gather(client.map(_fingerprint, blocks.parts, starts, dtype=dtype, pure=False))
    return sum(parts) % 2**64


def take(part: Part, rows: Array) -> Part:
    X, y, weights = part
    return X[rows], y[rows], None if weights is None else weights[rows]


def head(part: Part) -> Part:
    """The first rows, on which the client tries a loss function."""
    return take(part, np.arange(min(len(part[1]), own_gradients.ROWS)))


def _held_before(row: Any, held: int, rows: int) -> Any:
    """How many of the rows before this one are held out: an even spread, however small the blocks are."""
    return np.floor(row * (held / rows) + 0.5).astype(np.int64)


def _side(part: Part, first_row: int, held: int, rows: int, seed: int, side: int) -> Part:
    order = splits.ranked(part[1], passes.stream(seed, passes.SPLIT, first_row))
    chosen = np.diff(_held_before(first_row + np.arange(len(order) + 1), held, rows))
    return take(part, np.sort(order[chosen == side]))


def _has_weight(part: Part) -> bool:
    return bool(len(part[1]) if part[2] is None else part[2].any())


def hold_out(client: Any, blocks: Blocks, share: float, seed: int) -> list[Blocks]:
    """Training and validation rows, with each class shared in proportion, whatever the cluster's size."""
    rows, edges, sides = blocks.rows, np.cumsum([0, *blocks.sizes]), []
    held = splits.held_count(share, rows)
    counts = np.diff(_held_before(edges, held, rows))
    for side, sizes in enumerate((blocks.sizes - counts, counts)):
        task = partial(_side, held=held, rows=rows, seed=seed, side=side)
        parts = client.map(task, blocks.parts, edges[:-1].tolist(), pure=False)
        splits.require_weight(share, any(client.gather(client.map(_has_weight, parts, pure=False))))
        sides.append(Blocks(parts, sizes.tolist(), blocks.row_bytes))
    return sides
