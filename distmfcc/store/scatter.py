"""The quick way to read rows from a disk: one system call that puts them where they belong.

What else their chunks hold goes aside, for the checksums. It never says what is wrong: on any
doubt, its caller reads the rows again the plain way.
"""

import os
from typing import Any

import numpy as np
from google_crc32c import extend
from numpy.typing import NDArray

from distmfcc.store.encoding import Stored
from distmfcc.store.layout import CHECKSUM_BYTES, Grid

_RESIDUE = 0x48674BC7
"""The crc32c of any bytes followed by their own crc32c."""


def scatter(path: str, grid: Grid, out: Stored, row: int) -> bool:
    """Whether `out` now has sound rows, from this one of a shard whose chunks lie in order."""
    chunk_rows, row_bytes, count = grid.chunk_rows, grid.row_bytes, len(out)
    chunk, skip = divmod(row, chunk_rows)
    spare = -(skip + count) % chunk_rows
    head = np.empty(skip * row_bytes, np.uint8)
    parts: list[NDArray[Any]] = [head]
    start = 0
    for stop in range(chunk_rows - skip, count, chunk_rows):
        parts += out[start:stop], np.empty(CHECKSUM_BYTES, np.uint8)
        start = stop
    parts += out[start:], np.empty(spare * row_bytes + CHECKSUM_BYTES, np.uint8)

    # Opening costs a twentieth of a read. With no file kept open, none outlives its deletion.
    stored_chunk_bytes = chunk_rows * row_bytes + CHECKSUM_BYTES
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            size = os.preadv(descriptor, parts, chunk * stored_chunk_bytes)  # type: ignore[arg-type]
        finally:
            os.close(descriptor)
    except OSError:
        return False
    if size != len(parts) // 2 * stored_chunk_bytes:
        return False

    crc = extend(0, head)
    for at in range(1, len(parts), 2):
        rows = parts[at]
        last = rows.item(-1)  # NaN may be padding
        if extend(extend(crc, rows), parts[at + 1]) != _RESIDUE or last != last:
            return False
        crc = 0
    return True
