"""The two ways from a task's files to its rows: decoded on the GPU, or on the CPU."""
