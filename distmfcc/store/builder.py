"""The coordinator's side of a store: it begins it, commits an index, and deletes what is unused."""

import hashlib
import json
from collections.abc import Callable, Collection
from contextlib import suppress

from distmfcc.errors import RunError, StoreError
from distmfcc.store import PARTIAL, StorePath, contents, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.durable import write_errors, write_files, write_json
from distmfcc.store.index import Index
from distmfcc.store.opening import index_attributes
from distmfcc.version import __version__


def last_index_number(attributes: layout.Json | None) -> int:
    """Numbers go on after `--overwrite`, or a reader of the old store would read the new one."""
    name = (attributes or {}).get("index") or (attributes or {}).get("last_index")
    number = layout.index_number(name) if name else 0
    if number is None:
        raise ValueError(f"{name!r} is not the name of an index")
    return number


def basis_of(options: layout.Json, attributes: layout.Json | None) -> str:
    """What the names of done records start with. A commit, or other options, outdates them."""
    state = json.dumps([options, last_index_number(attributes)], sort_keys=True)
    return hashlib.sha256(state.encode()).hexdigest()[:16]


class StoreBuilder:
    """Its user holds the store's lock. `check_lock` raises if that has been lost."""

    def __init__(
        self, store: StorePath, options: layout.Json, dims: int, check_lock: Callable[[], None]
    ) -> None:
        self._store, self._backend = store, backend_of(store)
        self._check_lock = check_lock
        dtype = options.get("store", {}).get("dtype", "float32")
        self.grid = layout.Grid.for_dims(dims, dtype)
        self._attributes = {
            "format": layout.FORMAT,
            "format_version": self.grid.format_version,
            "library_version": __version__,
            "options": options,
        }
        found = contents.read_attributes(store)
        self._number, self.basis = last_index_number(found), basis_of(options, found)

    def begin(self, locations: list[str]) -> None:
        """Makes any store that is there an unfinished one. `clear_leftovers` deletes its shards."""
        store, begun = self._store, {"input": locations, "last_index": self._index(0).name}
        with write_errors(store):
            write_json(store / layout.METADATA, layout.group_metadata(self._attributes | begun))
            self._remove_indexes()
            self._backend.make_folder(store / layout.SHARDS)
            self._set_rows(0)

    def stored_shards(self) -> set[int]:
        with write_errors(self._store):
            return set(contents.stored_shards(self._store))

    def clear_leftovers(self, records: Collection[str], unused: set[int]) -> None:
        """Frees the room that earlier runs took in vain. Only these records stay."""
        work = self._store / layout.WORK
        with write_errors(self._store):
            self._sweep(self._rows_up_to(self._index(0)), unused)
            self._backend.remove_files(work, sorted(set(self._backend.names(work)) - set(records)))
            self._backend.make_folder(work)

    def commit(self, index: Index) -> None:
        """Writes the index, then names it in the attributes: that one write changes the store.

        Earlier indexes stay, with their shards, for the readers that have them open.
        """
        store, folder = self._store, self._index(+1)
        starts, lengths = index.clips["start"], index.clips["length"]
        with write_errors(store):
            self._check_lock()
            earlier_rows = self._rows_up_to(self._index(0))
            rows = int((starts + lengths).max(initial=earlier_rows))
            is_new = starts >= earlier_rows
            self._check_are_stored(self.grid.shards_of(starts[is_new], lengths[is_new]))
            self._backend.remove_folder(folder)  # of a commit that was interrupted
            write_files(folder, index.files(rows))
            self._backend.sync(store)
            self._check_lock()
            self._set_rows(rows)
            attributes = self._attributes | {"index": folder.name}
            write_json(store / layout.METADATA, layout.group_metadata(attributes))
        self._number += 1
        self.clean_up(index)

    def clean_up(self, current: Index) -> None:
        """Deletes what interrupted or repeated tasks wrote, and all done records."""
        with write_errors(self._store):
            # Listed anew, since a repeated task may have written while the index was.
            unused = self.stored_shards() - self._shards_of(current)
            self._sweep(self._rows_up_to(self._index(-1)), unused)
            self._backend.remove_folder(self._index(+1))
            for folder in (self._store, self._store / layout.FEATURES):
                names = [each for each in self._backend.names(folder) if each.endswith(PARTIAL)]
                self._backend.remove_files(folder, names)
            self._backend.remove_folder(self._store / layout.WORK)

    def drop_earlier_states(self, current: Index) -> tuple[int, int]:
        """Returns how many indexes and shards it deleted."""
        with write_errors(self._store):
            indexes = self._remove_indexes(but=self._index(0).name)
            # Those beyond are an interrupted update's, which can still go on.
            end = self._first_shard_after(self._rows_up_to(self._index(0)))
            earlier = {shard for shard in self.stored_shards() if shard < end}
            return indexes, self._sweep(0, earlier - self._shards_of(current))

    def _index(self, step: int) -> StorePath:
        """The folder of the last index, or of one before or after it."""
        return self._store / f"{layout.INDEX_PREFIX}{self._number + step}"

    def _rows_up_to(self, index: StorePath) -> int:
        """Where the rows of this index and all earlier ones end."""
        if not contents.has_metadata(index):
            return 0
        with suppress(KeyError, StoreError):  # it is from before 0.5.0, or damaged
            return int(index_attributes(index)["rows"])
        return int(contents.read_json(self._store / layout.FEATURES / layout.METADATA)["shape"][0])

    def _first_shard_after(self, rows: int) -> int:
        return -(-rows // self.grid.shard_rows)

    def _shards_of(self, index: Index) -> set[int]:
        return self.grid.shards_of(index.clips["start"], index.clips["length"])

    def _set_rows(self, rows: int) -> None:
        write_json(self._store / layout.FEATURES / layout.METADATA, self.grid.metadata(rows))

    def _check_are_stored(self, shards: set[int]) -> None:
        if missing := shards - self.stored_shards():
            raise RunError(
                f"{layout.shard_path(self._store, min(missing))} was written, but is not there. "
                "Check that every worker writes to the same storage, and run the job again."
            )

    def _remove_indexes(self, but: str = "") -> int:
        others = set(self._backend.names(self._store)) - {but}
        names = [name for name in others if layout.index_number(name) is not None]
        for name in names:
            self._backend.remove_folder(self._store / name)
        return len(names)

    def _sweep(self, from_row: int, unused: set[int]) -> int:
        """Leases stay, so that no row is ever used twice."""
        first = self._first_shard_after(from_row)
        self._check_lock()
        names = [f"{shard}/{layout.SHARD}" for shard in unused if shard >= first]
        self._backend.remove_files(self._store / layout.SHARDS, names)
        return len(names)
