"""Notices that a store was deleted under its reader: a new one has the same names and rows."""

import os
from pathlib import Path
from time import monotonic

from distmfcc.errors import StoreError
from distmfcc.store import StorePath, layout
from distmfcc.store.damage import failure

_TRUSTED_SECONDS = 0.001
"""Too short to delete a store and write a shard, and hundreds of times as long as a look."""


class Watch:
    """Of an index on a disk. In a bucket, each look would be a request."""

    def __init__(self, index: StorePath) -> None:
        self._index, self._due = index, 0.0
        self._file = str(index / "start" / layout.METADATA) if isinstance(index, Path) else None
        self._written = self._look()

    def check(self) -> None:
        """Call it after a read, and before what was read is used."""
        if (now := monotonic()) < self._due:
            return
        if self._look() != self._written:
            raise StoreError(
                f"{self._index} has been deleted since the store was opened. Open the store again."
            )
        self._due = now + _TRUSTED_SECONDS

    def _look(self) -> int | None:
        """A time, since a new file often gets a deleted one's inode."""
        try:
            return os.stat(self._file).st_mtime_ns if self._file else None
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError as error:
            raise failure(self._index, error) from error
