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

_SHARDS_PER_LEASE = 2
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
    """Takes a task's clips from any thread, in any order, and writes them while the task goes on.

    It holds one lease's rows and has one write in flight. Beyond that, `add` waits for the disk.
    """

    def __init__(self, array: FeatureArray, clips: int) -> None:
        self._array = array
        self._lease_rows = _SHARDS_PER_LEASE * array.grid.shard_rows
        self._starts = np.zeros(clips, np.int64)
        self._lock = threading.Lock()
        self._held: list[NDArray[np.float32]] = []
        self._held_positions: list[int] = []
        self._held_rows = 0
        self._write: Any = None

    def add(
        self, rows: NDArray[np.float32], lengths: NDArray[np.int64], positions: list[int]
    ) -> None:
        """`rows` are whole clips, back to back, with these lengths and positions in the task."""
        with self._lock, write_errors(self._array.store):
            if self._held_rows + len(rows) > self._lease_rows:
                self._flush()
            self._starts[positions] = self._held_rows + lengths.cumsum() - lengths
            self._held.append(rows)
            self._held_positions += positions
            self._held_rows += len(rows)
            if len(rows) > self._lease_rows:  # a long clip's memory is its caller's to account for
                self._flush()
                self._wait()

    def finish(self) -> NDArray[np.int64]:
        """Waits until all is on disk, and returns the first row of each clip that was added."""
        with self._lock, write_errors(self._array.store):
            self._flush()
            self._wait()
        return self._starts

    def _flush(self) -> None:
        if self._held_rows:
            self._wait()
            rows = np.concatenate(self._held) if len(self._held) > 1 else self._held[0]
            start, self._write = self._array.start_write(rows)
            self._starts[self._held_positions] += start
        self._held, self._held_positions, self._held_rows = [], [], 0

    def _wait(self) -> None:
        if self._write is not None:
            self._write.result()
            self._write = None
