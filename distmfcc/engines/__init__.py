"""The two ways to compute features: CUDA kernels, or NumPy and SciPy."""
