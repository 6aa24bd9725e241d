"""How a task puts rows into a store.

A shard has one writer, once. Lengths are known only after decoding, and two runs of a task can
overlap and differ, so no row has a planned place: a writer leases whole shards as it needs them.
"""

import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from distmfcc.basics.retries import retried
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.contents import read_json
from distmfcc.store.durable import write_errors
from distmfcc.store.encoding import Stored
from distmfcc.store.shards import NO_CHECKSUMS, Checksums, write_shard

_SHARDS_PER_LEASE = 2


class Leases:
    """The store's counter of shards.

    Whoever claims a shard's folder owns that shard. That succeeds once across all processes and
    hosts, and claims are never removed, so no lease is given twice, even after a crash.
    """

    def __init__(self, store: StorePath) -> None:
        self._folder, self._backend = store / layout.SHARDS, backend_of(store)
        self._lock = threading.Lock()
        leased = filter(str.isdecimal, self._backend.names(self._folder))
        self._next = max(map(int, leased), default=-1) + 1

    def take(self, count: int) -> int:
        """The first of `count` consecutive shards."""
        while True:
            with self._lock:  # not held for the claims, which may each be a request
                first = self._next
                self._next += count
            folders = (self._folder / str(shard) for shard in range(first, first + count))
            if all(map(self._backend.claim, folders)):
                return first


class FeatureArray:
    """`features` of an unfinished store, open for writing. A worker's tasks share one."""

    def __init__(self, store: StorePath) -> None:
        self.store = store
        metadata = read_json(store / layout.FEATURES / layout.METADATA)
        self.grid = layout.Grid.from_metadata(metadata)
        with write_errors(store):
            self._leases = Leases(store)
        self.scratch_folder = str(store / layout.WORK) if isinstance(store, Path) else None
        """For nameless files of what must wait. None is the system's own."""

    def lease(self, rows: int) -> int:
        """The first row of enough new shards."""
        with write_errors(self.store):
            return self._leases.take(-(-rows // self.grid.shard_rows)) * self.grid.shard_rows

    def put(self, rows: Stored, known: Checksums = NO_CHECKSUMS) -> int:
        """Returns their start. Each try has a new lease: a failed fsync leaves a file in doubt."""

        def lease_and_write() -> int:
            self.write(start := self.lease(len(rows)), rows, known)
            return start

        return retried(lease_and_write)

    def write(self, start: int, rows: Stored, known: Checksums = NO_CHECKSUMS) -> None:
        """All that some leased shards will ever hold."""
        grid = self.grid
        for first in range(0, len(rows), grid.shard_rows):
            path = layout.shard_path(self.store, (start + first) // grid.shard_rows)
            part = rows[first : first + grid.shard_rows]
            with write_errors(self.store):
                write_shard(path, grid, part, known[first // grid.chunk_rows :])


@dataclass
class Place:
    """Where some rows lie. It is known once their writer has finished."""

    start: int = 0


_Held = list[tuple[Stored, Place]]


class RowWriter:
    """Takes a task's rows from any thread, in any order.

    A large batch is written as it is, by the thread that brings it. Small ones are gathered into
    one lease.
    """

    def __init__(self, array: FeatureArray) -> None:
        self.array = array
        self._lease_rows = _SHARDS_PER_LEASE * array.grid.shard_rows
        self._large_rows = array.grid.shard_rows // 4
        self._lock = threading.Lock()
        self._held: _Held = []

    def add(self, rows: Stored, known: Checksums = NO_CHECKSUMS) -> Place:
        """The caller may reuse `rows` afterwards."""
        if len(rows) >= self._large_rows:
            return Place(self.array.put(rows, known))
        place, rows, ready = Place(), rows.copy(), _Held()
        with self._lock:
            if sum(len(held) for held, _ in self._held) + len(rows) > self._lease_rows:
                ready, self._held = self._held, []
            self._held.append((rows, place))
        self._write_together(ready)
        return place

    def finish(self) -> None:
        """When it returns, all is durable."""
        self._write_together(self._held)
        self._held = []
        store = self.array.store
        with write_errors(store):
            retried(lambda: backend_of(store).sync(store / layout.SHARDS))  # the leases

    def _write_together(self, parts: _Held) -> None:
        if any(len(rows) for rows, _ in parts):
            start = self.array.put(np.concatenate([rows for rows, _ in parts]))
            for rows, place in parts:
                place.start, start = start, start + len(rows)
