"""The GPU engine. Only `card` imports CuPy."""
