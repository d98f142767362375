"""JAX with the operands of its products in bfloat16. An engine has a process of its own to change."""

from typing import Any

import jax.numpy as jnp

from bench.engines import jax_scan


def _product(x: Any, weight: Any) -> Any:
    return jnp.matmul(x.astype(jnp.bfloat16), weight.astype(jnp.bfloat16), preferred_element_type=x.dtype)


jax_scan.dense_product = _product
train = jax_scan.train
