"""From the caller's columns to the first layer's input: scaling and embeddings."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from ..data.rows import Array, Rows, State, is_csr
from ..spec.embeddings import Categorical, Embedding, Periodic
from ..spec.network import Spec, part_of

Backward: TypeAlias = Callable[[Array], tuple[State, Array]]


def embed(embedding: Embedding, state: State, x: Array) -> tuple[Array, Backward]:
    """A column's embedding, and a function from its gradient to those of its parameters and of x."""
    weight, x = state["weight"], x[:, None]
    if isinstance(embedding, Periodic):
        angle = 2 * np.pi * (x * state["frequency"] + state["phase"])

        def backward(grad: Array) -> tuple[State, Array]:
            turns = grad @ weight * np.cos(angle) * (2 * np.pi)
            own = {"weight": grad.T @ np.sin(angle), "frequency": x[:, 0] @ turns, "phase": turns.sum(axis=0)}
            return own, turns @ state["frequency"]

        return np.sin(angle) @ weight.T, backward
    if isinstance(embedding, Categorical):
        code = (x == np.arange(embedding.levels)).astype(x.dtype)
        slope = np.zeros_like(code)
    else:
        edges = np.array(embedding.edges, x.dtype)
        code = np.clip((x - edges[:-1]) / np.diff(edges), 0, 1)
        slope = ((edges[:-1] <= x) & (x < edges[1:])) / np.diff(edges)
    return code @ weight, lambda grad: ({"weight": code.T @ grad}, (grad * (slope @ weight)).sum(axis=1))


def encode(spec: Spec, state: State, X: Rows) -> tuple[Array, Backward]:
    """What the first layer sees, and a function from its gradient to those of the embeddings and of X."""
    raw = (X.toarray() if spec.dense_input and is_csr(X) else X).astype(spec.dtype, copy=False)
    if not spec.encodes:
        x = raw if spec.rescale == (1, 0) else raw * spec.rescale[0] + spec.rescale[1]
        return x, lambda grad: ({}, grad)
    mean, spread = state.get("input.mean", 0), state.get("input.spread", np.ones(spec.inputs, spec.dtype))
    scaled = (raw - mean) / spread
    parts = [  # codes and edges are in the column's own units
        embed(one, part_of(state, f"embedding{k}"), (scaled if type(one) is Periodic else raw)[:, one.column])
        for k, one in enumerate(spec.embeddings)
    ]
    features = [scaled[:, spec.plain_columns], *(values for values, _ in parts)]

    def backward(grad: Array) -> tuple[State, Array]:
        plain, *embedded = np.split(grad, np.cumsum([part.shape[1] for part in features[:-1]], dtype=int), 1)
        grads, grad_raw = State(), np.zeros_like(raw)
        grad_raw[:, spec.plain_columns] = plain / spread[spec.plain_columns]
        for k, one in enumerate(spec.embeddings):
            own, grad_x = parts[k][1](embedded[k])
            grads |= {f"embedding{k}.{name}": array for name, array in own.items()}
            grad_raw[:, one.column] += grad_x / spread[one.column] if type(one) is Periodic else grad_x
        return grads, grad_raw

    return np.hstack(features), backward
