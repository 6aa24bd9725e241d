"""Writes a shard of `features` straight from its rows.

Zarr libraries copy the rows at least twice and checksum them in software, which takes more of a GPU
host's cores than all else in a job with many features.
"""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.encoding import Stored

Checksums = NDArray[np.uint32]
"""Of as many of the first chunks as are known."""

NO_CHECKSUMS: Checksums = np.empty(0, np.uint32)

_ABSENT = -1


def write_shard(path: StorePath, grid: layout.Grid, rows: Stored, known: Checksums) -> None:
    """It is durable when this returns. A crash can leave a part, which no record then names."""
    assert rows.dtype == grid.value_type
    content, size = rows.reshape(-1).view(np.uint8).data, grid.chunk_bytes
    chunks = [content[start : start + size] for start in range(0, len(content), size)]
    if missing := -len(rows) % grid.chunk_rows:
        fill = np.full(missing * grid.dims, grid.fill, grid.value_type)
        chunks[-1] = memoryview(b"".join([chunks[-1], fill.tobytes()]))
    sums = known[: len(chunks)].astype("<u4").view(f"V{layout.CHECKSUM_BYTES}").tolist()
    sums += [layout.checksum(np.frombuffer(chunk, np.uint8)) for chunk in chunks[len(sums) :]]
    parts = list(chain.from_iterable(zip(chunks, sums, strict=True)))

    index, count = np.full((grid.chunks_per_shard, 2), _ABSENT, "<i8"), len(chunks)
    index[:count, 1] = size + layout.CHECKSUM_BYTES
    index[:count, 0] = np.arange(count) * (size + layout.CHECKSUM_BYTES)
    parts.append(index.tobytes() + layout.checksum(index.tobytes()))
    backend_of(path).write_new(path, parts)
