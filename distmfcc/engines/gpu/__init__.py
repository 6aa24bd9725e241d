"""The GPU engine. Only `card` and `resident` import CuPy."""
