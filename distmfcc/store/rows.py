"""Reads rows of `features` with `preadv`: no threads and no open files, so it survives a fork."""

import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distmfcc.store import layout

_CACHED_SHARD_INDEXES = 4096


class RowReader:
    def __init__(self, store: Path) -> None:
        self._store = store
        self.grid = layout.Grid.from_metadata(
            layout.read_json(store / layout.FEATURES / layout.METADATA)
        )
        self._chunk_bytes = self.grid.chunk_bytes + layout.CHECKSUM_BYTES
        self._shards: dict[int, tuple[Path, NDArray[np.int64]]] = {}

    def read(self, start: int, count: int) -> NDArray[np.float32]:
        """A missing or damaged shard raises StoreError; it never reads as the fill value."""
        out = np.empty((count, self.grid.dims), np.float32)
        done = 0
        while done < count:
            shard, row = divmod(start + done, self.grid.shard_rows)
            part = out[done : done + self.grid.shard_rows - row]
            try:
                self._read_from_shard(part, shard, row)
            except OSError as error:
                raise layout.damaged(
                    layout.shard_path(self._store, shard), error.strerror
                ) from error
            done += len(part)
        return out

    def _read_from_shard(self, out: NDArray[np.float32], shard: int, row: int) -> None:
        path, chunk_offsets = self._shards.get(shard) or self._read_shard_index(shard)
        buffer = np.empty(self._chunk_bytes, np.uint8)
        descriptor = os.open(path, os.O_RDONLY)
        try:
            while len(out):
                chunk, skip = divmod(row, self.grid.chunk_rows)
                offset = chunk_offsets[chunk]
                if offset < 0 or os.preadv(descriptor, [buffer.data], offset) < len(buffer):
                    raise layout.damaged(path, f"chunk {chunk} is missing")
                values = layout.verified(buffer, path).view(layout.FEATURE_DTYPE)
                rows = values.reshape(-1, self.grid.dims)[skip : skip + len(out)]
                out[: len(rows)] = rows
                out, row = out[len(rows) :], row + len(rows)
        finally:
            os.close(descriptor)

    def _read_shard_index(self, shard: int) -> tuple[Path, NDArray[np.int64]]:
        """A shard ends with an (offset, size) pair for each chunk; all ones means absent."""
        path = layout.shard_path(self._store, shard)
        size = self.grid.chunks_per_shard * 16 + layout.CHECKSUM_BYTES
        with path.open("rb") as file:
            if file.seek(0, os.SEEK_END) < size:
                raise layout.damaged(path, "it is cut short")
            file.seek(-size, os.SEEK_END)
            pairs = layout.verified(np.frombuffer(file.read(), np.uint8), path)
        if len(self._shards) >= _CACHED_SHARD_INDEXES:
            self._shards.clear()
        entry = self._shards[shard] = path, pairs.view("<i8")[::2].copy()
        return entry
