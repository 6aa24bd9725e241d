"""Tells whether clips that were computed earlier are those of a listing."""

import functools
import operator
import os
from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.locations import is_url
from distmfcc.basics.packed import Finder, Packed
from distmfcc.sources.clips import Clips, Positions
from distmfcc.sources.entries import Access
from distmfcc.sources.origins import Origins, column_of, origins_of
from distmfcc.store.index import taken

Mask = NDArray[np.bool_]

_PART_OF_FILE = ("source_offset", "source_start", "source_end", "source_channel", "source_query")


class _File(IntEnum):
    OTHER = 0
    MOVED = 1
    SAME = 2


class Match(NamedTuple):
    """With a value for each earlier clip."""

    positions: Positions
    """Of the entry with its id, or -1."""
    has_same_source: Mask
    """That entry is the same part of the same file, which may have been rewritten."""
    is_unchanged: Mask
    """It would give the same rows. The file may have moved."""

    def of(self, clips: Mask) -> "Match":
        return Match(self.positions[clips], self.has_same_source[clips], self.is_unchanged[clips])


class Matcher:
    def __init__(self, listed: Clips) -> None:
        self._listed = listed

    def match(self, ids: Packed, origins: Origins) -> Match:
        """`ids` are those of entries, with no suffix for a speed or channel."""
        positions = self._finder.find(ids)
        at = np.flatnonzero(positions >= 0)
        new = taken(self.origins, positions[at])
        old = taken({name: origins[name] for name in origins if name.startswith("source")}, at)
        old.setdefault("source", new["source"])  # before 0.4.0, ids were paths and that was all
        file = agreement(old["source"], new["source"], _compare_files())

        def are_equal(*names: str) -> Any:
            pairs = (column_of(old, name) == column_of(new, name) for name in names)
            return functools.reduce(operator.and_, pairs)

        is_same_part = are_equal(*_PART_OF_FILE)
        is_same_state = are_equal("source_size", "source_mtime_ns")
        is_file = column_of(new, "source_access") != Access.COMMAND
        match = Match(positions, np.zeros(len(ids), bool), np.zeros(len(ids), bool))
        if "source" in origins:
            is_same_file = (file == _File.SAME) & (is_file | is_same_state)
            match.has_same_source[at] = is_same_part & is_same_file
        match.is_unchanged[at] = is_same_part & is_same_state & (file != _File.OTHER)
        return match

    def positions_of(self, ids: Packed) -> Positions:
        return self._finder.find(ids)

    @functools.cached_property
    def origins(self) -> Origins:
        """Of all entries, in the input's order."""
        listed = self._listed
        return origins_of(listed.files, listed.mtimes_ns, listed.entries_at(np.arange(len(listed))))

    @functools.cached_property
    def _finder(self) -> Finder:
        return Finder(self._listed.ids)


def agreement(old: Packed, new: Packed, rule: Callable[[bytes, bytes], int]) -> NDArray[np.int8]:
    """What the rule says of each pair. It must say the same of all that are equal."""
    if old.data == new.data:
        return np.full(len(old), rule(b"", b""), np.int8)
    return np.fromiter(map(rule, old, new), np.int8, len(old))


def _compare_files() -> Callable[[bytes, bytes], int]:
    """A corpus may move. But beside `clean/1.wav`, `noisy/1.wav` is another recording."""

    @functools.lru_cache(1)  # a recording's segments come in runs
    def compare(old: bytes, new: bytes) -> int:
        if old == new:
            return _File.SAME
        if is_url(old.decode()) or os.path.basename(old) != os.path.basename(new):
            return _File.OTHER
        if not os.path.exists(old):
            return _File.MOVED
        return _File.SAME if os.path.exists(new) and os.path.samefile(old, new) else _File.OTHER

    return compare
