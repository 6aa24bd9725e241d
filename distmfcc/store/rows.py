"""Reads rows of `features`, and checks them."""

import json
from array import array
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distmfcc.remote.failures import PastTheEnd, ServiceError
from distmfcc.store import StorePath, encoding, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.damage import Damage, checked, failure, making_sense_of, read_file
from distmfcc.store.scatter import NO_SEAL, Seal, scatter
from distmfcc.store.turns import Turns
from distmfcc.store.widening import widen

ROWS_MISSING = "rows are missing"

_KEPT_SHARD_INDEXES = 1024
_SHARDS_PER_PAGE = 4096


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

    def __init__(
        self, store: StorePath, grid: layout.Grid, number: int, chunks_in_order: int = 0
    ) -> None:
        """With `chunks_in_order` from an earlier reader, its index is not read again."""
        self.path, self._grid = layout.shard_path(store, number), grid
        self._backend = backend_of(store)
        self.stored_chunk_bytes = grid.chunk_bytes + layout.CHECKSUM_BYTES
        self.offsets = _in_order(grid, chunks_in_order) if chunks_in_order else self._read_index()
        """Negative for a chunk that is missing."""

    @property
    def chunks_in_order(self) -> int:
        """How many it has, if they are the first and lie back to back, as we write them. Else 0."""
        count = int(np.count_nonzero(self.offsets >= 0))
        return count if self.offsets.tobytes() == _in_order(self._grid, count).tobytes() else 0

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
            bits, fill = f"<u{rows.itemsize}", np.array(self._grid.fill, rows.dtype)
            written = np.flatnonzero(rows[:, -1].view(bits) != fill.view(bits))
            rows = rows[: written.max(initial=-1) + 1]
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

    def _read_index(self) -> NDArray[np.int64]:
        """A shard ends with an (offset, size) pair for each chunk; all ones means absent."""
        size = self._grid.chunks_per_shard * 16 + layout.CHECKSUM_BYTES
        try:
            end = self._backend.read_end(self.path, size)
        except OSError as error:
            if not (isinstance(error, ServiceError) and self._is_empty()):
                raise failure(self.path, error) from error
            end = b""
        if len(end) < size:
            raise Damage(self.path, "it is cut short")
        offsets, sizes = checked(end, self.path).view("<i8").reshape(-1, 2).T
        is_within = offsets < self._grid.chunks_per_shard * self.stored_chunk_bytes
        return np.where(is_within & (sizes == self.stored_chunk_bytes), offsets, -1)

    def _is_empty(self) -> bool:
        """Asked for the end of an empty object, a bucket may answer as no client expects."""
        try:
            return not len(next(self._backend.read_blocks(self.path, [0], 1)))
        except OSError as error:
            return isinstance(error, PastTheEnd)


@lru_cache(1024)
def _in_order(grid: layout.Grid, count: int) -> NDArray[np.int64]:
    chunks = np.arange(grid.chunks_per_shard)
    return np.where(chunks < count, chunks * (grid.chunk_bytes + layout.CHECKSUM_BYTES), -1)


class RowReader:
    """A missing or damaged shard raises StoreError; it never reads as the fill value."""

    def __init__(self, store: StorePath) -> None:
        self._store, self._turns = store, Turns()
        self.grid, _ = read_grid(store)
        self._folder = str(store / layout.SHARDS) if isinstance(store, Path) else None
        self._chunks_in_order: dict[int, array[int]] = {}
        """Of each shard that has been opened, in pages: two bytes stand for its whole index."""
        self._out_of_order: dict[int, ShardReader] = {}

    def read(self, start: int, count: int, skip: int = 0) -> encoding.Rows:
        """Rows of the clip at `start`, after its first `skip`."""
        out = np.empty((count, self.grid.dims), np.float32)
        self.read_into(out, start, skip)
        return out

    def read_into(self, out: encoding.Rows, start: int, skip: int, seal: Seal = NO_SEAL) -> Seal:
        """`out` is C-contiguous. `seal` is what a read of the very same rows returned."""
        grid, count = self.grid, len(out)
        if grid.dtype == "float32" or not count:
            return self._fill(out, start + skip, seal)
        lead = grid.lead_rows
        if lead and (start + skip) // grid.chunk_rows - start // grid.chunk_rows <= 1:
            both = np.empty((lead + skip + count, grid.dims), grid.value_type)  # no chunk between
            seal = self._fill(both, start - lead, seal)
            encoding.decode(both[lead + skip :], encoding.scaling_in(both[:lead]), out)
            return seal
        stored = np.empty(out.shape, grid.value_type)
        seal = self._fill(stored, start + skip, seal)
        if lead:
            encoding.decode(stored, encoding.scaling_in(self.read_stored(start - lead, lead)), out)
        else:
            widen(stored, out)
        return seal

    def read_stored(self, row: int, count: int) -> encoding.Stored:
        out = np.empty((count, self.grid.dims), self.grid.value_type)
        self._fill(out, row, NO_SEAL)
        return out

    def _fill(self, out: encoding.Stored, row: int, seal: Seal) -> Seal:
        """Only rows that lie in one shard get a seal."""
        grid, count = self.grid, len(out)
        number, first = divmod(row, grid.shard_rows)
        if first + count > grid.shard_rows:
            edges = [0, *range(grid.shard_rows - first, count, grid.shard_rows), count]
            for start, stop in pairwise(edges):
                self._fill(out[start:stop], row + start, NO_SEAL)
        elif count:
            chunks = self._known_chunks(number)
            shard = None if chunks else self._open(number)
            if (
                self._folder
                and first + count <= (chunks or self._known_chunks(number)) * grid.chunk_rows
                and (
                    seal := scatter(
                        f"{self._folder}/{number}/{layout.SHARD}", grid, out, first, seal
                    )
                )
            ):
                return seal
            (shard or ShardReader(self._store, grid, number, chunks)).read(out, first)
        return NO_SEAL

    def _known_chunks(self, number: int) -> int:
        page = self._chunks_in_order.get(number // _SHARDS_PER_PAGE)
        return page[number % _SHARDS_PER_PAGE] if page else 0

    def _open(self, number: int) -> ShardReader:
        with self._turns.at(number):
            if shard := self._out_of_order.get(number):
                return shard
            shard = ShardReader(self._store, self.grid, number, self._known_chunks(number))
            if chunks := shard.chunks_in_order:
                page, within = divmod(number, _SHARDS_PER_PAGE)
                if page not in self._chunks_in_order:
                    self._chunks_in_order.setdefault(page, array("H", bytes(2 * _SHARDS_PER_PAGE)))
                self._chunks_in_order[page][within] = chunks
            else:
                if len(self._out_of_order) >= _KEPT_SHARD_INDEXES:
                    self._out_of_order.clear()
                self._out_of_order[number] = shard
            return shard
