"""What a store holds, and how far a run has come with it, as seen from outside."""

import hashlib
import os
from dataclasses import dataclass, fields

import distmfcc
from distmfcc.store import PARTIAL, layout
from distmfcc.store.columns import Column
from distmfcc.store.contents import read_attributes, stored_shards
from distmfcc.store.records import DoneRecord
from distmfcc.store.rows import RowReader


class Violation(Exception):
    """distmfcc broke a promise."""


def require(condition, complaint):
    if not condition:
        raise Violation(complaint)


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()


@dataclass(frozen=True)
class State:
    """All that a reader gets."""

    ids: list[str]
    lengths: list[int]
    rows: dict[str, str]
    failures: dict[str, str]
    mean: str
    variance: str

    @classmethod
    def at(cls, path):
        return cls.of(distmfcc.open(path))

    @classmethod
    def of(cls, store):
        rows = {clip_id: digest(store[clip_id]) for clip_id in store.ids}
        statistics = digest(store.mean), digest(store.variance)
        return cls(store.ids, store.lengths.tolist(), rows, dict(store.failures), *statistics)

    def differences(self, other):
        names = [field.name for field in fields(self)]
        return ", ".join(name for name in names if getattr(self, name) != getattr(other, name))


class Signs:
    """Cheap enough to be read every millisecond or two."""

    def __init__(self, store):
        self.store = store
        self._first_index = self._index()

    def leases(self):
        return len(_names(self.store / layout.SHARDS))

    def records(self):
        return {name for name in _names(self.store / layout.WORK) if name.endswith(".npz")}

    def indexes(self):
        return {name for name in _names(self.store) if name.startswith(layout.INDEX_PREFIX)}

    def is_committed(self):
        return self._index() != self._first_index

    def _index(self):
        return (read_attributes(self.store) or {}).get("index")


def recorded_clips(signs):
    """The digests of the clips that done records name. All their rows must be there."""
    clips = set()
    for name in signs.records():
        try:
            record = DoneRecord.read(signs.store / layout.WORK / name)
            rows = map(RowReader(signs.store).read, record.start.tolist(), record.length.tolist())
            clips.update(map(digest, rows))
        except distmfcc.StoreError as error:
            # The sweep that follows a commit may have begun.
            require(signs.is_committed(), f"a done record or its rows cannot be read: {error}")
    return clips


def litter(store):
    """What a finished store should not hold."""
    grid, named = RowReader(store).grid, set()
    for index in store.glob(f"{layout.INDEX_PREFIX}*"):
        named |= grid.shards_of(*(Column(index / name).read_all() for name in ("start", "length")))
    unnamed = [layout.shard_path(store, n) for n in stored_shards(store) if n not in named]
    found = [*store.glob(layout.WORK), *unnamed, *store.rglob(f"*{PARTIAL}")]
    return [str(path.relative_to(store)) for path in found]


def _names(folder):
    try:
        return os.listdir(folder)
    except FileNotFoundError:
        return []
