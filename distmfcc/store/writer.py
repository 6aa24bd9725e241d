"""How a task puts rows into a store.

A shard has one writer, once. Lengths are known only after decoding, and two runs of a task can
overlap and differ, so no row has a planned place: a writer leases whole shards as it needs them.
"""

import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore
from numpy.typing import NDArray

from distmfcc.store import layout
from distmfcc.store.durable import kvstore_spec, sync_folders, write_errors

_SHARDS_PER_LEASE = 4
_UNBOUNDED_ROWS = 1 << 50


class Leases:
    """The store's counter of shards.

    Whoever creates a shard's folder owns that shard. `mkdir` succeeds once across all processes
    and hosts, and the folders are never removed, so no lease is given twice, even after a crash.
    """

    def __init__(self, store: Path) -> None:
        self._folder = store / layout.SHARDS
        self._lock = threading.Lock()
        self._next = max(leased_shards(store), default=-1) + 1

    def take(self, count: int) -> int:
        """The first of `count` consecutive shards."""
        with self._lock:
            first = self._next
            while self._next < first + count:
                try:
                    os.mkdir(self._folder / str(self._next))
                except FileExistsError:
                    first = self._next + 1
                self._next += 1
        sync_folders(self._folder)
        return first


def leased_shards(store: Path) -> list[int]:
    return [int(name) for name in os.listdir(store / layout.SHARDS) if name.isdecimal()]


class FeatureArray:
    """`features` of an unfinished store, open for writing. A worker's tasks share one."""

    def __init__(self, store: Path) -> None:
        self.store = store
        metadata = layout.read_json(store / layout.FEATURES / layout.METADATA)
        self.grid = layout.Grid.from_metadata(metadata)
        self._leases = Leases(store)
        # The stored shape is set when the store is finished.
        spec = {
            "driver": "zarr3",
            "kvstore": kvstore_spec(store / layout.FEATURES),
            "metadata": self.grid.metadata(_UNBOUNDED_ROWS),
        }
        self._array = tensorstore.open(spec, open=True, assume_metadata=True).result()

    def start_write(self, rows: NDArray[np.float32]) -> tuple[int, Any]:
        """The first row of a new lease, and the future of writing `rows` there."""
        shard_rows = self.grid.shard_rows
        start = self._leases.take(-(-len(rows) // shard_rows)) * shard_rows
        place = self._array[start : start + len(rows)]
        return start, place.write(rows, can_reference_source_data_indefinitely=True)


class RowWriter:
    """Takes one task's clips in order, and writes them while the task goes on."""

    def __init__(self, array: FeatureArray) -> None:
        self._array = array
        self._rows: list[NDArray[np.float32]] = []
        self._lengths: list[NDArray[np.int64]] = []
        self._starts = [np.empty(0, np.int64)]
        self._write: Any = None

    def add(self, rows: NDArray[np.float32], lengths: NDArray[np.int64]) -> None:
        """`rows` are whole clips of these lengths, back to back."""
        lease_rows = _SHARDS_PER_LEASE * self._array.grid.shard_rows
        if sum(map(len, self._rows)) + len(rows) > lease_rows:
            self._flush()
        self._rows.append(rows)
        self._lengths.append(lengths)

    def finish(self) -> NDArray[np.int64]:
        """Waits until all is on disk, and returns the first row of each clip."""
        self._flush()
        self._wait()
        return np.concatenate(self._starts)

    def _flush(self) -> None:
        if not self._rows:
            return
        rows, lengths = np.concatenate(self._rows), np.concatenate(self._lengths)
        self._rows, self._lengths = [], []
        start = 0
        if len(rows):
            self._wait()
            with write_errors(self._array.store):
                start, self._write = self._array.start_write(rows)
        self._starts.append(start + lengths.cumsum() - lengths)

    def _wait(self) -> None:
        if self._write is not None:
            with write_errors(self._array.store):
                self._write.result()
            self._write = None
