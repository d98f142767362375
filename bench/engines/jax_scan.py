"""JAX with a whole epoch as one jitted `lax.scan` over donated buffers. XLA flushes denormals itself."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bench.data import Array, examples, initial_state, row_weights
from bench.engines import Turn
from bench.workloads import Workload

ACTIVATIONS = {
    "relu": jax.nn.relu,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "leaky_relu": jax.nn.leaky_relu,
    "silu": jax.nn.silu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    None: lambda x: x,
}
LOSSES = {
    "cross_entropy": lambda z, y: -jax.nn.one_hot(y, z.shape[1], dtype=z.dtype) * jax.nn.log_softmax(z),
    "binary_cross_entropy": lambda z, y: jax.nn.softplus(z) - y * z,
    "squared_error": lambda z, y: (z - y) ** 2 / 2,
    "absolute_error": lambda z, y: abs(z - y),
    "huber": lambda z, y: jnp.where(abs(z - y) < 1, (z - y) ** 2 / 2, abs(z - y) - 0.5),
    "quantile": lambda z, y: abs(z - y) / 2,
    "poisson": lambda z, y: jnp.exp(z) - y - y * z,
}
Tree = dict[str, jax.Array]
IN_BOUNDS = "promise_in_bounds"
dense_product = jnp.matmul


def batch_loss(
    case: Workload, params: Tree, x: Any, y: Any, weights: Any = None, key: Any = None
) -> tuple[jax.Array, Tree]:
    """The loss and BatchNorm's statistics. A layer whose weight is absent takes `x` as its product."""
    depth, statistics = len(case.widths) - 1, {}
    for i in range(depth):
        below = x
        if f"{i}.weight" in params:
            x = dense_product(x, params[f"{i}.weight"])
        if f"{i}.bias" in params:
            x = x + params[f"{i}.bias"]
        else:
            mean, variance = x.mean(0), x.var(0)
            statistics[f"{i}.running_mean"] = mean
            statistics[f"{i}.running_var"] = variance * (len(x) / (len(x) - 1))
            x = (x - mean) * (jax.lax.rsqrt(variance + 1e-5) * params[f"{i}.gamma"]) + params[f"{i}.beta"]
        if i < depth - 1:
            if case.residual:
                x = jax.nn.standardize(x, epsilon=1e-5) * params[f"{i}.gamma"] + params[f"{i}.beta"]
            x = ACTIVATIONS[case.activation](x)
            if key is not None:
                kept = jax.random.bernoulli(jax.random.fold_in(key, i), 1 - case.dropout, x.shape)
                x = jnp.where(kept, x / (1 - case.dropout), 0)
            if case.skips(i):
                x = x + below
    losses = LOSSES[case.loss](x, y)
    return losses.sum() / len(x) if weights is None else losses.sum(1) @ weights / weights.sum(), statistics


score = jax.jit(batch_loss, static_argnums=0)


def update(case: Workload, param: Any, moments: Any, grad: Any, count: Any) -> tuple[Any, Any]:
    if case.optimizer == "sgd":
        return param - case.lr * grad, moments
    if case.optimizer == "momentum":
        velocity = case.momentum * moments[0] + grad
        return param - case.lr * velocity, (velocity,)
    mean, square = 0.9 * moments[0] + 0.1 * grad, 0.999 * moments[1] + 0.001 * grad * grad
    rate, correction = case.lr / (1 - 0.9**count), jax.lax.rsqrt(1 - 0.999**count)
    return param - rate * mean / (jnp.sqrt(square) * correction + 1e-8), (mean, square)


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def epoch(case: Workload, carry: Any, data: Any, batches: Any) -> tuple[Any, jax.Array]:
    def step(carry: Any, rows: Any) -> tuple[Any, jax.Array]:
        params, moments, running, count = carry
        params, moments, count = dict(params), dict(moments), count + 1
        x, y, weights = jax.tree.map(lambda array: array.at[rows].get(mode=IN_BOUNDS), data)
        key = jax.random.fold_in(jax.random.key(0), count.astype(int)) if case.dropout else None
        loss_of = partial(batch_loss, case, weights=weights, key=key)
        if case.data == "text":
            (words, values), table = x, params.pop("0.weight")
            product = jnp.einsum("bk,bku->bu", values, table.at[words].get(mode=IN_BOUNDS))
            (loss, statistics), (grads, grad_product) = jax.value_and_grad(loss_of, (0, 1), has_aux=True)(
                params, product, y
            )
            grad_rows = values[:, :, None] * grad_product[:, None, :]
            if case.optimizer == "sgd":
                table = table.at[words].add(-case.lr * grad_rows, mode=IN_BOUNDS)
            else:
                grads["0.weight"] = jnp.zeros_like(table).at[words].add(grad_rows, mode=IN_BOUNDS)
            params["0.weight"] = table
        else:
            (loss, statistics), grads = jax.value_and_grad(loss_of, has_aux=True)(params, x, y)
        for name, grad in grads.items():
            params[name], moments[name] = update(case, params[name], moments[name], grad, count)
        running = jax.tree.map(lambda old, new: 0.9 * old + 0.1 * new, running, statistics)
        return (params, moments, running, count), loss

    carry, losses = jax.lax.scan(step, carry, batches)
    return carry, losses.mean()


def padded(X: Any) -> tuple[Array, Array]:
    """CSR as columns and values of one length a row, since a scan's shapes are fixed."""
    lengths = np.diff(X.indptr)
    filled = np.arange(lengths.max()) < lengths[:, None]
    words, values = np.zeros(filled.shape, np.int32), np.zeros(filled.shape, X.dtype)
    words[filled], values[filled] = X.indices, X.data
    return words, values


def train(case: Workload, threads: int) -> Turn:
    jax.config.update("jax_enable_x64", case.dtype == "float64")
    X, y = examples(case)
    y = y.astype(np.int32) if case.loss == "cross_entropy" else y
    data = jax.device_put((padded(X) if case.data == "text" else X, y, row_weights(case)))
    held = jax.device_put((X[: case.rows // 5], y[: case.rows // 5])) if case.validated else None
    params = {name: jnp.array(value) for name, value in initial_state(case).items()}
    running = {name: params.pop(name) for name in list(params) if "running" in name}
    slots = range({"sgd": 0, "momentum": 1, "adam": 2}[case.optimizer])
    moments = {
        name: tuple(jnp.array(np.zeros(value.shape, value.dtype)) for _ in slots)
        for name, value in params.items()
    }
    start = (params, moments, running, jnp.array(np.zeros((), case.dtype)))
    jax.block_until_ready((data, start))
    one_epoch, rng = replace(case, repeats=1), np.random.default_rng(0)

    def turn() -> float:
        carry = start
        for _ in range(case.repeats):
            batches = rng.permutation(case.rows).astype(np.int32).reshape(-1, case.batch)
            carry, loss = epoch(one_epoch, carry, data, batches)
            if held is not None:
                score(one_epoch, carry[0], *held)[0].block_until_ready()
        return float(jax.block_until_ready((carry, loss))[1])

    return turn
