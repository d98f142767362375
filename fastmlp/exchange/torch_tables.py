"""A `forward` that begins by joining columns and embeddings of columns. This file imports PyTorch.

torch.cat([self.shop(x[:, 0].long()), x[:, 1:]], 1)
"""

import operator
from typing import Any, NamedTuple

import numpy as np
from torch import fx, nn

from ..data.rows import Array, State
from ..spec.embeddings import Categorical

ADVICE = (
    "an Embedding converts in the form torch.cat([embedding(x[:, 0].long()), x[:, 1:]], 1), "
    "which uses each column of one input once, and goes on to a Linear"
)


class Piece(NamedTuple):
    columns: Any  # an index of the input's columns
    table: Array | None  # None: they pass as they are


def is_table(root: Any, node: Any) -> bool:
    return bool(node.op == "call_module" and type(root.get_submodule(node.target)) is nn.Embedding)


def _columns(node: Any, x: Any) -> Any:
    """The index in x[:, index], through any casts; or None."""
    while isinstance(node, fx.Node) and node.target in ("long", "int", "float", "double"):
        node = node.args[0]
    if getattr(node, "target", None) is not operator.getitem or node.args[0] is not x:
        return None
    index = node.args[1]
    return index[1] if isinstance(index, tuple) and index[:-1] in ((slice(None),), (...,)) else None


def pieces_of(root: Any, joined: Any, x: Any) -> list[Piece] | None:
    """What a `cat` joins, or None if it is anything else."""
    dim = joined.args[1] if len(joined.args) > 1 else joined.kwargs.get("dim")
    pieces = []
    for node in joined.args[0]:
        module = root.get_submodule(node.target) if is_table(root, node) else None
        columns = _columns(node if module is None else node.args[0], x)
        if module is None and node.target is operator.getitem and isinstance(columns, slice | list):
            pieces.append(Piece(columns, None))
        elif module is not None and module.max_norm is None and isinstance(columns, int):
            pieces.append(Piece(columns, module.weight.detach().cpu().double().numpy()))
        else:
            return None
    return pieces if dim in (1, -1) else None


def arrange(pieces: list[Piece], weight: Array) -> tuple[int, tuple[Categorical, ...], State]:
    """The number of inputs, the embeddings, and their state with the first `weight` in fastmlp's order."""
    tables = [(piece.columns, piece.table) for piece in pieces if piece.table is not None]
    inputs = len(weight) + sum(1 - table.shape[1] for _, table in tables)
    columns, used, ranks = np.arange(inputs), list[int](), list[int]()
    for piece in pieces:
        try:
            own = columns[piece.columns].reshape(-1).tolist()
        except IndexError as error:  # the input has columns that nothing uses
            raise ValueError(f"cannot convert cat(): {ADVICE}") from error
        used += own
        ranks += own if piece.table is None else [inputs] * piece.table.shape[1]
    if sorted(used) != columns.tolist():
        raise ValueError(f"cannot convert cat(): {ADVICE}")
    embeddings = tuple(Categorical(column % inputs, *table.shape) for column, table in tables)
    state = {f"embedding{k}.weight": table for k, (_, table) in enumerate(tables)}
    return inputs, embeddings, state | {"0.weight": weight[np.argsort(ranks, kind="stable")]}
