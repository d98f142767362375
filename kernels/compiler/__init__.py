"""What the kernels are written in: compilation, its cache, and primitives that emit LLVM IR."""
