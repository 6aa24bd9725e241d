"""Reads rows of `features`, and checks them."""

import json
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from distmfcc.remote.failures import PastTheEnd, ServiceError
from distmfcc.store import StorePath, encoding, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.damage import Damage, checked, failure, making_sense_of, read_file

ROWS_MISSING = "rows are missing"

_CACHED_SHARD_INDEXES = 16384


def read_grid(store: StorePath) -> tuple[layout.Grid, int]:
    """And the number of rows of `features`."""
    path = store / layout.FEATURES / layout.METADATA
    with making_sense_of(path):
        metadata = json.loads(read_file(path))
        rows, dims = metadata["shape"]
        grid = layout.Grid.for_dims(dims, metadata["data_type"])
        if dims < 1 or rows < 0 or metadata | grid.metadata(rows) != metadata:
            raise ValueError
    return grid, rows


class ShardReader:
    """One file of `features`."""

    def __init__(self, store: StorePath, grid: layout.Grid, number: int) -> None:
        """A shard ends with an (offset, size) pair for each chunk; all ones means absent."""
        self.path, self._grid = layout.shard_path(store, number), grid
        self._backend = backend_of(store)
        self.stored_chunk_bytes = grid.chunk_bytes + layout.CHECKSUM_BYTES
        size = grid.chunks_per_shard * 16 + layout.CHECKSUM_BYTES
        try:
            end = self._backend.read_end(self.path, size)
        except OSError as error:
            if not (isinstance(error, ServiceError) and self._is_empty()):
                raise failure(self.path, error) from error
            end = b""
        if len(end) < size:
            raise Damage(self.path, "it is cut short")
        offsets, sizes = checked(end, self.path).view("<i8").reshape(-1, 2).T
        is_within = offsets < grid.chunks_per_shard * self.stored_chunk_bytes
        self.offsets = np.where(is_within & (sizes == self.stored_chunk_bytes), offsets, -1)
        """Negative for a chunk that is missing."""

    def blocks(self, offsets: list[int], size: int) -> Iterator[NDArray[np.uint8]]:
        """Each may be cut short, and lasts until the next is taken."""
        if min(offsets) < 0:
            raise Damage(self.path, "a chunk is missing")
        try:
            yield from self._backend.read_blocks(self.path, offsets, size)
        except OSError as error:
            raise failure(self.path, error) from error

    def rows_of(self, chunk: NDArray[np.uint8]) -> encoding.Stored:
        """Without the fill values that pad a shard's last chunk."""
        if len(chunk) < self.stored_chunk_bytes:
            raise Damage(self.path, "it is cut short")
        rows = checked(chunk, self.path).view(self._grid.value_type).reshape(-1, self._grid.dims)
        if np.isnan(rows.item(-1)):
            rows = rows[: np.flatnonzero(~np.isnan(rows[:, -1])).max(initial=-1) + 1]
        return rows

    def read(self, out: encoding.Stored, row: int) -> None:
        chunk_rows = self._grid.chunk_rows
        first, skip = divmod(row, chunk_rows)
        offsets = self.offsets[first : (row + len(out) - 1) // chunk_rows + 1].tolist()
        for chunk in self.blocks(offsets, self.stored_chunk_bytes):
            rows = self.rows_of(chunk)[skip : skip + len(out)]
            if len(rows) < min(len(out), chunk_rows - skip):
                raise Damage(self.path, ROWS_MISSING)
            out[: len(rows)] = rows
            out, skip = out[len(rows) :], 0

    def _is_empty(self) -> bool:
        """Asked for the end of an empty object, a bucket may answer as no client expects."""
        try:
            return not len(next(self._backend.read_blocks(self.path, [0], 1)))
        except OSError as error:
            return isinstance(error, PastTheEnd)


class RowReader:
    def __init__(self, store: StorePath) -> None:
        self._store = store
        self.grid, _ = read_grid(store)
        self._shards: dict[int, ShardReader] = {}

    def read(self, start: int, count: int, skip: int = 0) -> NDArray[np.float32]:
        """Rows of the clip at `start`, after its first `skip`."""
        stored, lead = self.read_stored(start + skip, count), self.grid.lead_rows
        if stored.dtype == np.float32:
            return stored
        if not (lead and count):
            return encoding.decode(stored)
        return encoding.decode(stored, encoding.scaling_in(self.read_stored(start - lead, lead)))

    def read_stored(self, start: int, count: int) -> encoding.Stored:
        """A missing or damaged shard raises StoreError; it never reads as the fill value."""
        out = np.empty((count, self.grid.dims), self.grid.value_type)
        done = 0
        while done < count:
            number, row = divmod(start + done, self.grid.shard_rows)
            part = out[done : done + self.grid.shard_rows - row]
            (self._shards.get(number) or self._open(number)).read(part, row)
            done += len(part)
        return out

    def _open(self, number: int) -> ShardReader:
        if len(self._shards) >= _CACHED_SHARD_INDEXES:
            self._shards.clear()
        shard = self._shards[number] = ShardReader(self._store, self.grid, number)
        return shard
