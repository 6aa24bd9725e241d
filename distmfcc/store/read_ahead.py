"""Lets a disk fetch all the clips of a batch at once, while they are not in the page cache."""

import os
import resource
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from distmfcc.store import StorePath, layout


class ReadAhead:
    """Asking costs a tenth of a cached read, so it asks only if the last batch needed the disk."""

    def __init__(self, store: StorePath, grid: layout.Grid) -> None:
        self._is_possible = isinstance(store, Path) and hasattr(os, "posix_fadvise")
        self._folder, self._grid, self._blocks_read = store / layout.SHARDS, grid, 0

    def announce(self, spans: Iterable[tuple[int, int]]) -> None:
        """Each is a first row and a count. Only what lies in its first shard is asked for."""
        before, self._blocks_read = self._blocks_read, _blocks_read()
        if not self._is_possible or before == self._blocks_read:
            return
        grid, size = self._grid, self._grid.chunk_bytes + layout.CHECKSUM_BYTES
        for row, count in spans:
            shard, first = divmod(row, grid.shard_rows)
            start, stop = first // grid.chunk_rows, -(-(first + count) // grid.chunk_rows)
            with suppress(OSError):  # the read says what is wrong
                file = os.open(f"{self._folder}/{shard}/{layout.SHARD}", os.O_RDONLY)
                try:
                    os.posix_fadvise(
                        file, start * size, (stop - start) * size, os.POSIX_FADV_WILLNEED
                    )
                finally:
                    os.close(file)


def _blocks_read() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_inblock
