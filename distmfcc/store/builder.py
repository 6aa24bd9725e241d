"""The coordinator's side of a store: it begins it, saves the plan, and commits the index."""

import shutil
from pathlib import Path

from distmfcc.store import layout
from distmfcc.store.destination import PLAN
from distmfcc.store.durable import sync_folders, write_errors, write_files, write_json
from distmfcc.store.index import Index
from distmfcc.store.writer import leased_shards
from distmfcc.version import __version__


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

    def begin(self) -> None:
        """Makes an unfinished store, in an empty folder or over a store that has no rows."""
        store = self._store
        with write_errors(store):
            write_json(store / layout.METADATA, layout.group_metadata(self._attributes))
            for stale in store.glob(f"{layout.INDEX_PREFIX}*"):
                shutil.rmtree(stale)
            (store / layout.SHARDS).mkdir(parents=True, exist_ok=True)
            self._set_rows(0)

    def save_plan(self, plan: layout.Json) -> None:
        """Abandons any earlier one."""
        with write_errors(self._store):
            shutil.rmtree(self._store / layout.WORK, ignore_errors=True)
            write_json(self._store / PLAN, plan)
            sync_folders(self._store)

    def commit(self, index: Index) -> None:
        """Writes the index, then names it in the attributes: that one write finishes the store.

        An earlier index stays, for the readers that have it open.
        """
        store = self._store
        current = (layout.read_attributes(store) or {}).get("index", "0")
        number = int(current.removeprefix(layout.INDEX_PREFIX)) + 1
        folder = store / f"{layout.INDEX_PREFIX}{number}"
        starts, lengths = index.clips["start"], index.clips["length"]
        with write_errors(store):
            shutil.rmtree(folder, ignore_errors=True)  # of a commit that was interrupted
            write_files(folder, index.files())
            sync_folders(folder, store)
            self._set_rows(int((starts + lengths).max(initial=0)))
            attributes = self._attributes | {"index": folder.name}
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
