"""What an index says of each clip, read only as far as it is asked for."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.sources.segments import JOBS_CHANNEL, TO_THE_END
from distmfcc.sources.variants import channel_and_speed
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.columns import Column, id_hash
from distmfcc.store.damage import Damage, making_sense_of
from distmfcc.store.entries import Entries, Room
from distmfcc.store.opening import PER_CLIP, has_column, index_attributes
from distmfcc.store.watch import Watch

_ROOM_FOR_NUMBERS = 16 << 20
_ROOM_FOR_TEXTS = 8 << 20
_MOST_IDS_ONE_BY_ONE = 256
_GUESSES = 6


class ClipIndex:
    """A store and its subsets share one. Positions are those of the whole store."""

    def __init__(self, folder: StorePath, options: layout.Json) -> None:
        self.folder, self._options = folder, options
        self.watch = Watch(folder)
        self._columns = {"start": Column(folder / "start", self.watch)}
        self.count = len(self._columns["start"])
        self._entries: dict[str, Entries] = {}
        self._is_there: dict[str, bool] = {}
        self._rooms = Room(_ROOM_FOR_NUMBERS), Room(_ROOM_FOR_TEXTS)

    def column(self, name: str) -> Column:
        if name not in self._columns:
            column = Column(self.folder / name, self.watch)
            if column.dimension in PER_CLIP and len(column) != self.count:
                raise Damage(self.folder, f"`start` and `{name}` differ in length")
            self._columns[name] = column
        return self._columns[name]

    def entries(self, name: str) -> Entries:
        if name not in self._entries:
            column = self.column(name)
            self._entries.setdefault(name, Entries(column, self._rooms[column.is_text]))
        return self._entries[name]

    def values(self, names: Sequence[str], positions: list[int]) -> list[list[Any]]:
        """Of each of these columns. From a bucket, all are asked for at once."""
        wanted = [(entries, at) for entries in map(self.entries, names) for at in positions]
        found = backend_of(self.folder).map(lambda each: each[0][each[1]], wanted)
        return [[next(found) for _ in positions] for _ in names]

    def __contains__(self, name: str) -> bool:
        if name not in self._is_there:
            self._is_there[name] = has_column(self.folder, name)
        return self._is_there[name]

    @cached_property
    def attributes(self) -> layout.Json:
        return index_attributes(self.folder)

    @property
    def carried(self) -> dict[str, str]:
        """The array of each of the input's own columns."""
        return dict(self.attributes.get("columns", {}))

    @property
    def sample_rate(self) -> int:
        return int(self._options["audio"]["sample_rate"])

    @cached_property
    def failures(self) -> dict[str, str]:
        ids, reasons = (self.column(f"failed_{each}").read_all() for each in ("id", "reason"))
        with making_sense_of(self.folder / "failed_id" / layout.METADATA):
            return dict(zip(ids, reasons, strict=True))

    def speaker_numbers(self) -> tuple[list[str], NDArray[np.int32]]:
        """The sorted names, and each clip's place among them."""
        if "speaker" not in self:
            raise ValueError(
                f"{self.folder.parent} has no speakers. Make it from an input that names them, or "
                "with a `speaker_pattern`."
            )
        seen: dict[str, int] = {}
        parts = [np.empty(0, np.int32)]
        for chunk in self.column("speaker").sound_chunks():
            for name in set(chunk).difference(seen):
                seen[name] = len(seen)
            parts.append(np.fromiter(map(seen.__getitem__, chunk), np.int32, len(chunk)))
        names = sorted(seen)
        ranks = np.argsort([seen[name] for name in names]).astype(np.int32)
        return names, ranks[np.concatenate(parts)]

    def find(self, clip_id: str) -> int:
        """Its position, or -1."""
        hashes, wanted = self.entries("hash"), id_hash(clip_id)
        rank = _first_rank(hashes, wanted)
        while rank < self.count and hashes[rank] == wanted:
            position: int = self.entries("hash_position")[rank]
            if self.entries("id")[position] == clip_id:
                return position
            rank += 1
        return -1

    def find_each(self, ids: list[str]) -> list[int]:
        """From a bucket, all are looked up at once."""
        for name in ("hash", "hash_position", "id") if ids else ():
            self.entries(name)  # or each thread would fetch its metadata
        return list(backend_of(self.folder).map(self.find, ids))

    def find_all(self, ids: list[str]) -> NDArray[np.int64]:
        """For many, it reads each chunk once."""
        if len(ids) <= _MOST_IDS_ONE_BY_ONE or not self.count:
            return np.array(self.find_each(ids), np.int64)
        hashes = self.column("hash").read_all()
        wanted = np.fromiter(map(id_hash, ids), np.uint32, len(ids))
        ranks = hashes.searchsorted(wanted).clip(max=self.count - 1)
        is_there = hashes[ranks] == wanted
        positions = np.where(is_there, self.column("hash_position").take(ranks), -1)
        found = np.flatnonzero(is_there)
        others = found[self.column("id").take(positions[found]) != np.array(ids, object)[found]]
        positions[others] = self.find_each([ids[at] for at in others])  # they share a hash
        return positions

    def no_such_id(self, clip_id: str, more: int = 0) -> KeyError:
        rest = f" ({more:,} more of these ids cannot be found)" * bool(more)
        if self.find(clip_id) >= 0:
            return KeyError(f"{clip_id} is in the store, but not in this subset{rest}")
        if reason := self.failures.get(clip_id):
            return KeyError(f"{clip_id} failed: {reason}{rest}")
        like = f". Its ids are like {self.entries('id')[0]}" if self.count else ""
        return KeyError(f"{clip_id} is not in the store{rest}{like}")

    def describe(self, position: int) -> dict[str, Any]:
        def value(name: str, if_absent: Any = None) -> Any:
            return self.entries(name)[position] if name in self else if_absent

        audio = self._options["audio"]
        speeds, end = audio.get("speeds", [1.0]), value("source_end", TO_THE_END)
        one_of_each, speed = channel_and_speed(value("variant", 0), speeds)
        channel = value("source_channel", JOBS_CHANNEL)
        if channel == JOBS_CHANNEL:
            channel = one_of_each if audio.get("channel") == "each" else audio.get("channel")
        return {
            "id": self.entries("id")[position],
            "frames": self.entries("length")[position],
            "seconds": self.entries("samples")[position] / self.sample_rate,
            "speaker": value("speaker"),
            "source": value("source"),
            "start_seconds": value("source_start", 0.0),
            "end_seconds": None if end == TO_THE_END else end,
            "channel": channel if isinstance(channel, int) and channel >= 0 else None,
            "speed": speeds[speed],
            "columns": {
                name: self.entries(array)[position] for name, array in self.carried.items()
            },
        }


def _first_rank(hashes: Entries, wanted: int) -> int:
    """Of a hash that is not below this one. Hashes are spread evenly, so a few guesses find it."""
    count = len(hashes)
    low, high, guess, guesses = 0, count, wanted * count >> 32, 0
    while low < high:
        guesses += 1
        guess = min(max(guess, low), high - 1) if guesses <= _GUESSES else (low + high) // 2
        first, block = hashes.around(guess)
        size = min(len(block), count - first)
        below = bisect_left(block.data, wanted, 0, size)
        if below == size:
            low = first + below
            guess = low + ((wanted - block.item(size - 1)) * count >> 32)
        elif below:
            return first + below
        else:
            high = first
            guess = high - 1 - ((block.item(0) - wanted) * count >> 32)
    return low
