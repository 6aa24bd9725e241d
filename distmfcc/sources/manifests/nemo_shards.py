"""Finds the member of a tar shard that a line of a NeMo manifest means."""

import os
import re
from collections.abc import Iterable
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distmfcc.basics.locations import name_of, shown
from distmfcc.errors import JobError
from distmfcc.sources.entries import Entries
from distmfcc.sources.manifests.audio import as_locations
from distmfcc.sources.manifests.ids import without_extension
from distmfcc.sources.manifests.joins import ABSENT, Index, concatenated
from distmfcc.sources.manifests.rows import Audio, Rows, Strings, is_empty, strings
from distmfcc.sources.manifests.text import beside, quoted

_SEVERAL = -2


class Shards:
    """Extensions do not count, since NeMo keeps the old one when it changes a file's codec."""

    def __init__(self, members: Iterable[Entries]) -> None:
        tables, names = [], []
        for part in filter(len, members):
            names.append(_stems(strings(list(part.ids))))
            numbers = {name: getattr(part, name) for name in ("offsets", "sizes", "mtimes_ns")}
            access = np.zeros(len(part), np.uint8) if part.access is None else part.access
            paths = pa.array(list(part.paths), pa.large_binary())
            tables.append(pa.table({"paths": paths, "access": access, **numbers}))
        if not tables:
            raise JobError("input: the tar shards hold no audio. Give those of the manifest.")
        self._audio = pa.concat_tables(tables).combine_chunks()
        shards = self._audio["paths"].chunk(0).dictionary_encode()
        shard_ids = strings([_shard_id(path) for path in shards.dictionary.to_pylist()])
        self._shard_ids = shard_ids.take(shards.indices)
        self._paths, self._shards = as_locations(shards.dictionary), np.asarray(shards.indices)
        self._is_used = np.zeros(len(self._paths), bool)
        self._names = concatenated(names)
        self._by_name = _Members(self._names)
        self._by_shard: _Members | None = None

    def find(self, rows: Rows, written: Strings, shard_ids: Strings | None) -> Audio:
        names = _stems(written)
        found = self._find(names, shard_ids)
        if (is_absent := found == ABSENT).any():  # further segments of a file
            whole = pc.replace_substring_regex(names, r"-sub\d+$", "")
            found = np.where(is_absent, self._find(whole, shard_ids), found)

        def problem(row: int) -> str:
            name = quoted(written[row].as_py())
            if found[row] == _SEVERAL:
                return (
                    f"the shards hold several files named {name}, and no shard_id tells which is "
                    "meant. Give one tarred set a job."
                )
            shard = shard_ids[row].as_py() if shard_ids is not None else ""
            place = f"shard {quoted(shard)}" if shard else "any of the shards"
            return f"{name} is not in {place}. Add its shard to the input, or remove the line."

        rows.refuse(found < 0, problem)
        self._is_used[self._shards[found]] = True
        return self._audio.take(found)

    def refuse_strangers(self) -> None:
        """A manifest may need only some of its set's shards, but a tar elsewhere would be lost."""
        folders = {beside(path) for path in compress(self._paths, self._is_used)}
        if strangers := [path for path in self._paths if beside(path) not in folders]:
            raise JobError(
                f"input: beside a NeMo manifest a tar counts as one of its shards, but no line "
                f"names anything in {shown(strangers[0])}. Leave it out, or give it its own job."
            )

    def _find(self, names: Strings, shard_ids: Strings | None) -> NDArray[np.int64]:
        found = self._by_name.find(names)
        if shard_ids is not None and (found == _SEVERAL).any():
            # A recording is copied into each shard that has a segment of it.
            if self._by_shard is None:
                self._by_shard = _Members(_in_shard(self._shard_ids, self._names))
            in_shard = self._by_shard.find(_in_shard(shard_ids, names))
            found = np.where((found == _SEVERAL) & ~is_empty(shard_ids), in_shard, found)
        return found


class _Members:
    def __init__(self, keys: Strings) -> None:
        encoded = keys.dictionary_encode()
        codes = np.asarray(encoded.indices)
        self._index = Index([encoded.dictionary])
        self._positions = np.empty(len(encoded.dictionary), np.int64)
        self._positions[codes] = np.arange(len(codes))
        self._positions[np.bincount(codes) > 1] = _SEVERAL

    def find(self, keys: Strings) -> NDArray[np.int64]:
        found = self._index.find(keys)
        return np.where(found == ABSENT, ABSENT, self._positions[found])


def _stems(names: Strings) -> Strings:
    return without_extension(pc.replace_substring_regex(names, r"^\./", ""))


def _shard_id(path: bytes) -> str:
    """NeMo names its shards audio_0.tar, audio_1.tar and so on."""
    numbers = re.findall(r"\d+", name_of(os.fsdecode(path)))
    return str(int(numbers[-1])) if numbers else ""


def _in_shard(shard_ids: Strings, names: Strings) -> Strings:
    slash = pa.scalar("/", pa.large_string())
    return pc.binary_join_element_wise(shard_ids.cast(slash.type), names.cast(slash.type), slash)
