"""The equations: each operation forward, beside its backward pass."""
