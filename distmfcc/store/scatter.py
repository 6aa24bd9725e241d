"""The quick way to read rows from a disk: one system call that puts them where they belong.

What else their chunks hold goes aside, for the checksums. It never says what is wrong: on any
doubt, its caller reads the rows again the plain way.
"""

import os
from typing import Any

import numpy as np
from google_crc32c import extend

from distmfcc.store.encoding import Stored
from distmfcc.store.layout import CHECKSUM_BYTES, Grid

Seal = int
"""The running crc32c of sound chunks where some rows begin, and where they end. With it, the same
rows can be checked again without the rest of those chunks."""

NO_SEAL: Seal = 0

_RESIDUE = 0x48674BC7
"""The crc32c of any bytes followed by their own crc32c."""

_BYTE = np.dtype(np.uint8)


def scatter(path: str, grid: Grid, out: Stored, row: int, seal: Seal) -> Seal:
    """Fills `out` from this row of a shard whose chunks lie in order. NO_SEAL means doubt."""
    chunk_rows, row_bytes, count = grid.chunk_rows, grid.row_bytes, len(out)
    parts: list[Any] = []
    start, stop = 0, chunk_rows - row % chunk_rows
    while stop < count:
        parts += out[start:stop], bytearray(CHECKSUM_BYTES)
        start, stop = stop, stop + chunk_rows
    last = out[start:] if start else out
    offset = row * row_bytes + row // chunk_rows * CHECKSUM_BYTES
    size = count * row_bytes + len(parts) // 2 * CHECKSUM_BYTES
    if seal:
        buffers: list[Any] = [*parts, last]
    else:
        before, after = row % chunk_rows * row_bytes, (stop - count) * row_bytes + CHECKSUM_BYTES
        head, tail = np.empty(before, _BYTE), np.empty(after, _BYTE)
        buffers, offset, size = [head, *parts, last, tail], offset - before, before + size + after

    # With no file kept open, none outlives its deletion.
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            if os.preadv(descriptor, buffers, offset) != size:
                return NO_SEAL
        finally:
            os.close(descriptor)
    except OSError:
        return NO_SEAL

    crc = at_start = seal >> 32 if seal else extend(0, head)
    for at in range(0, len(parts), 2):
        value = parts[at].item(-1)  # NaN may be padding
        if extend(crc, parts[at]) != int.from_bytes(parts[at + 1], "little") or value != value:
            return NO_SEAL
        crc = 0
    crc, value = extend(crc, last), last.item(-1)
    found: Seal = at_start << 32 | crc
    is_sound = found == seal if seal else extend(crc, tail) == _RESIDUE
    return found if is_sound and value == value else NO_SEAL
