"""Everything that Numba compiles. `layout` describes the memory; `train` and `predict` are the entries."""

if __name__ != "fastmlp.kernels":
    raise ImportError("import this package as fastmlp.kernels: its cached code is linked by that name")
