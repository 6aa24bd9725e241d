"""The `storage_key` of a cut: it leads to the rows that were exported, or to an error.

It has the store's state and the clip's position there, which are quick to follow, and the clip's
first row, which no other clip ever gets and so outlasts that state. Checksums tell a store that
was deleted and made again, and has the same names and numbers for other things.
"""

import json
import zlib
from contextlib import suppress
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import StoreError
from distmfcc.store.contents import has_metadata
from distmfcc.store.opening import place_of
from distmfcc.store.reader import Store
from distmfcc.store.table import POSITION, Block, Table

STORAGE_TYPE = "distmfcc"
UNMIXABLE_TYPE = "distmfcc-unmixable"
CHECKED = ("id", "samples", "source_size", "source_mtime_ns")
"""The arrays that tell a clip from another at the same row."""

_opened: dict[tuple[str, str], "Pins"] = {}


class Pins:
    """Of one state of a store."""

    def __init__(self, table: Table) -> None:
        self.store, self._table = table.store, table
        # Defaults are left out, since a later release may have more options.
        options = [each.model_dump(exclude_defaults=True) for each in (table.features, table.audio)]
        self._seed = zlib.crc32(json.dumps([options, self.store.dtype], sort_keys=True).encode())
        self._checked = list(filter(table.index.__contains__, CHECKED))
        content = json.dumps(table.index.attributes, sort_keys=True).encode()
        self.stamp = f"{self.store.state}.{zlib.crc32(content, self._seed):08x}"

    @classmethod
    def open(cls, path: str, stamp: str) -> "Pins":
        """That state while it lasts, and after that the current one."""
        state, place = stamp.partition(".")[0], place_of(path)
        if has_metadata(place / state):
            pins = cls(Table(Store(place, state)))
            if pins.stamp == stamp:
                return pins
        return cls(Table(place))

    def keys(self, block: Block) -> list[str]:
        columns = (block[name].tolist() for name in (POSITION, "start", *self._checked))
        return [
            f"{self.stamp}:{position}:{row}:{self._check(*clip)}"
            for position, row, *clip in zip(*columns, strict=True)
        ]

    def position(self, key: str) -> int:
        stamp, position, row, check = key.split(":")
        if stamp == self.stamp:
            return int(position)
        (rows, positions), index = self._by_row, self._table.index
        for at in positions[rows.searchsorted(int(row)) :][:1].tolist():
            start, *clip = (index.entries(name)[at] for name in ("start", *self._checked))
            if (start, self._check(*clip)) == (int(row), check):
                return int(at)
        raise StoreError(
            f"{self.store.path} no longer has the features of this cut: its clip was redone or "
            "pruned, or the store was made again. Export the cuts again."
        )

    @cached_property
    def _by_row(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        rows = np.where(self._table.whole("length") > 0, self._table.whole("start"), -1)
        positions = rows.argsort()
        return rows[positions], positions

    def _check(self, clip_id: str, *numbers: int) -> str:
        content = f"{clip_id} {numbers}".encode()
        return f"{zlib.crc32(content, self._seed):08x}"


def read_pinned(path: str, key: str, start: int, stop: int | None) -> NDArray[np.float32]:
    """A process opens each store once. That holds no file, so it survives a fork."""
    place = path, key.partition(":")[0]
    if pins := _opened.get(place):
        with suppress(StoreError):  # its state may have been tidied away, or the store made again
            return pins.store.read(pins.position(key), start, stop)
    pins = _opened[place] = Pins.open(*place)
    return pins.store.read(pins.position(key), start, stop)
