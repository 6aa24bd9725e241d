"""The coordinator's side of a store: it begins it, saves the plan, and commits the index."""

import json
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.packed import Packed
from distmfcc.store import layout
from distmfcc.store.columns import encode_column, id_hashes
from distmfcc.store.destination import PLAN
from distmfcc.store.durable import sync_folders, write_errors, write_files, write_json
from distmfcc.store.writer import leased_shards
from distmfcc.version import __version__

_FIRST_INDEX = f"{layout.INDEX_PREFIX}1"


class StoreBuilder:
    """Its user holds the store's lock."""

    def __init__(self, store: Path, options: layout.Json, dims: int) -> None:
        self._store = store
        self.grid = layout.Grid.for_dims(dims)
        self._attributes = {
            "format": layout.FORMAT,
            "format_version": layout.FORMAT_VERSION,
            "library_version": __version__,
            "options": options,
        }

    def begin(self, plan: layout.Json) -> None:
        """Makes an unfinished store, in an empty folder or over a store that has no rows."""
        store = self._store
        with write_errors(store):
            write_json(store / layout.METADATA, layout.group_metadata(self._attributes))
            for stale in (layout.WORK, _FIRST_INDEX):
                shutil.rmtree(store / stale, ignore_errors=True)
            (store / layout.SHARDS).mkdir(parents=True, exist_ok=True)
            self._set_rows(0)
            write_json(store / PLAN, plan)
            sync_folders(store)

    def commit(
        self,
        ids: Packed,
        columns: Mapping[str, NDArray[Any]],
        failures: Mapping[str, str],
        fingerprint: str,
    ) -> None:
        """Writes the index, then names it in the attributes: that one write finishes the store."""
        store, index = self._store, self._store / _FIRST_INDEX
        starts, lengths = columns["start"], columns["length"]
        with write_errors(store):
            write_files(index, _index_files(ids, columns, failures, fingerprint))
            sync_folders(index, store)
            self._set_rows(int((starts + lengths).max(initial=0)))
            attributes = self._attributes | {"index": index.name}
            write_json(store / layout.METADATA, layout.group_metadata(attributes))
        self._sweep(self.grid.shards_of(starts, lengths))

    def _set_rows(self, rows: int) -> None:
        write_json(self._store / layout.FEATURES / layout.METADATA, self.grid.metadata(rows))

    def _sweep(self, used: set[int]) -> None:
        """Deletes what interrupted or repeated tasks wrote. The folders stay: they are leases."""
        for shard in set(leased_shards(self._store)) - used:
            for file in layout.shard_path(self._store, shard).parent.iterdir():
                file.unlink(missing_ok=True)
        shutil.rmtree(self._store / layout.WORK, ignore_errors=True)


def _index_files(
    ids: Packed, columns: Mapping[str, NDArray[Any]], failures: Mapping[str, str], fingerprint: str
) -> Iterator[tuple[str, bytes]]:
    # With its position below each hash, NumPy's fastest sort is stable too.
    ranked = np.sort(id_hashes(ids).astype(np.uint64) << 32 | np.arange(len(ids), dtype=np.uint32))
    by_dimension: dict[str, Mapping[str, NDArray[Any] | Packed]] = {
        "clip": {"id": ids, **columns},
        "hash_rank": {
            "hash": (ranked >> 32).astype(np.uint32),
            "hash_position": (ranked & 0xFFFFFFFF).astype(np.int64),
        },
        "failure": {
            "failed_id": Packed.of(failures),
            "failed_reason": Packed.of(failures.values()),
        },
    }
    yield layout.METADATA, json.dumps(layout.group_metadata({"fingerprint": fingerprint})).encode()
    for dimension, group in by_dimension.items():
        for name, values in group.items():
            for path, content in encode_column(values, dimension):
                yield f"{name}/{path}", content
