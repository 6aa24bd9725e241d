"""How a task puts rows into a store.

A shard has one writer, once. Lengths are known only after decoding, and two runs of a task can
overlap and differ, so no row has a planned place: a writer leases whole shards as it needs them.
"""

import os
import threading
from collections import deque
from dataclasses import dataclass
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

    def lease(self, rows: int) -> int:
        """The first row of enough new shards."""
        return self._leases.take(-(-rows // self.grid.shard_rows)) * self.grid.shard_rows

    def start_write(self, start: int, rows: NDArray[np.float32]) -> Any:
        """The future of writing all that some shards will ever hold."""
        place = self._array[start : start + len(rows)]
        return place.write(rows, can_reference_source_data_indefinitely=True)


@dataclass
class Place:
    """Where some rows lie. It is known once their writer has finished."""

    start: int = 0


_Held = tuple[NDArray[np.float32], Place]


class RowWriter:
    """Takes a task's rows from any thread, in any order, and writes them while the task goes on.

    Small batches are gathered into one lease, and a large one is written as it is. `add` waits for
    the disk only when more than `unwritten_bytes` are on their way to it.
    """

    def __init__(self, array: FeatureArray, unwritten_bytes: int) -> None:
        self.array = array
        self._lease_rows = _SHARDS_PER_LEASE * array.grid.shard_rows
        self._large_rows = array.grid.shard_rows // 4
        self._unwritten_bytes = unwritten_bytes
        self._lock = threading.Lock()
        self._held: list[_Held] = []
        self._writes: deque[tuple[Any, int]] = deque()

    def add(self, rows: NDArray[np.float32]) -> Place:
        place = Place()
        ready = [(rows, place)]
        if len(rows) < self._large_rows:
            with self._lock:
                if sum(len(held) for held, _ in self._held) + len(rows) <= self._lease_rows:
                    self._held += ready
                    return place
                ready, self._held = self._held, ready
        self._write(ready, leaving=self._unwritten_bytes)
        return place

    def finish(self) -> None:
        """Waits until all is on disk."""
        self._write(self._held, leaving=0)
        self._held = []
        with write_errors(self.array.store):
            sync_folders(self.array.store / layout.SHARDS)  # the leases

    def _write(self, parts: list[_Held], leaving: int) -> None:
        with write_errors(self.array.store):
            if any(len(rows) for rows, _ in parts):
                self._collect(self._unwritten_bytes)
                all_rows = np.concatenate([rows for rows, _ in parts]) if parts[1:] else parts[0][0]
                start = self.array.lease(len(all_rows))
                write = self.array.start_write(start, all_rows)
                for rows, place in parts:
                    place.start, start = start, start + len(rows)
                with self._lock:
                    self._writes.append((write, all_rows.nbytes))
            self._collect(leaving)

    def _collect(self, leaving: int) -> None:
        while oldest := self._oldest_write(leaving):
            oldest[0].result()
            with self._lock:
                if self._writes and self._writes[0] is oldest:
                    self._writes.popleft()

    def _oldest_write(self, leaving: int) -> tuple[Any, int] | None:
        """One to collect, because it is done or because too much is unwritten."""
        with self._lock:
            is_too_much = sum(size for _, size in self._writes) > leaving
            if is_too_much or (self._writes and self._writes[0][0].done()):
                return self._writes[0]
        return None
