"""Gathers the entries of all inputs into `Clips`, without keeping an object for each."""

import hashlib
import os
import zlib
from bisect import bisect_right
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.locations import is_url, shown, without_secrets
from distmfcc.basics.packed import Packed, PackedBuilder, first_alike, first_repeat
from distmfcc.errors import JobError
from distmfcc.sources.clips import Clips, Files
from distmfcc.sources.entries import MAX_COLUMNS, UNKNOWN, WHOLE_FILE, Access, Entries
from distmfcc.sources.segments import new_segments
from distmfcc.sources.status import sizes_and_times

_USUAL: dict[str, Any] = {
    "access": np.uint8(Access.LOCAL),
    "offsets": np.int64(WHOLE_FILE),
    "sizes": np.int64(UNKNOWN),
    "mtimes_ns": np.int64(UNKNOWN),
    "is_tied": np.False_,
    "segments": new_segments(1)[0],
}


class _Column:
    def __init__(self, is_kept: bool) -> None:
        self.kept = PackedBuilder() if is_kept else None
        self.digest, self.size, self._count = hashlib.sha256(), 0, 0

    def add(self, first: int, texts: Packed) -> None:
        """Entries before `first` that have had none get an empty one."""
        for part in (Packed.from_data(bytes(first - self._count)), texts):
            self.digest.update(part.data)
            self.size += len(part.data)
            if self.kept is not None:
                self.kept.add(part)
        self._count = first + len(texts)


class ClipCollector:
    def __init__(self, keeps_columns: bool = True) -> None:
        """Without `keeps_columns`, it keeps only the speakers, and only measures the others."""
        self._keeps_columns = keeps_columns
        self._ids, self._paths = PackedBuilder(), PackedBuilder()
        self._columns: dict[str, _Column] = {}
        self._arrays: dict[str, list[tuple[int, NDArray[Any]]]] = defaultdict(list)
        self._origins: list[tuple[int, str, NDArray[np.int64] | None]] = []

    def __len__(self) -> int:
        return len(self._ids)

    @property
    def column_bytes(self) -> dict[str, int]:
        return {name: column.size for name, column in self._columns.items()}

    def add(self, entries: Entries) -> None:
        first = len(self)
        if entries.origin:
            self._origins.append((first, entries.origin, entries.lines))
        elif not self._origins or self._origins[-1][1]:
            self._origins.append((first, "", None))
        self._ids.add(_without_secrets(entries.ids))
        self._paths.add(entries.paths)
        for name in _USUAL:
            if (values := getattr(entries, name)) is not None:
                self._arrays[name].append((first, values))
        for name, texts in entries.columns.items():
            if name not in self._columns:
                self._columns[name] = _Column(self._keeps_columns or name == "speaker")
            self._columns[name].add(first, _without_secrets(texts))
            if len(self._columns) > MAX_COLUMNS:
                raise JobError(
                    f"input: {entries.origin} brings the clips' columns to over {MAX_COLUMNS}, "
                    f"with {name!r:.60}. Leave some out."
                )

    def finish(self, inputs: int, ids: str) -> Clips:
        """Refuses equal ids, groups segments by their recording, and finds sizes and times."""
        count, is_from_folders = len(self), not any(origin for _, origin, _ in self._origins)
        names, paths = self._ids.finish(), self._paths.finish()
        if is_from_folders and inputs > 1 and (pair := first_repeat(paths)):
            path = shown(os.fsdecode(paths[pair[0]]))
            raise JobError(f"input: {path} is named by two inputs. Remove one of them.")
        # The paths below one folder differ, and so do their ids unless bytes had to be spelt out.
        if not is_from_folders or inputs > 1 or ids == "stem" or b"\\x" in names.data:
            self._refuse_equal_ids(names, paths, ids)
        self._origins.clear()

        offsets, positions = self._array("offsets", count), np.arange(count)
        leaders: Any = slice(None)
        bounds, segments = np.arange(count + 1), None
        if "segments" in self._arrays:
            segments = self._array("segments", count)
            firsts = first_alike(paths, offsets if offsets.max() >= 0 else None)
            if (firsts != positions).any():
                leaders, positions = (
                    np.flatnonzero(firsts == positions),
                    firsts.argsort(stable=True),
                )
                bounds = np.append(firsts[positions].searchsorted(leaders), count)
                paths, segments = paths.take(leaders), segments[positions]
        access, is_tied, sizes, mtimes_ns = (
            self._array(name, count)[leaders]
            for name in ("access", "is_tied", "sizes", "mtimes_ns")
        )
        _find_unknown(paths, access, sizes, mtimes_ns)
        files = Files(paths, sizes, access, offsets[leaders], is_tied, bounds, segments)
        for column in self._columns.values():
            column.add(count, Packed.of([]))
        every = self._columns.items()
        columns = {name: column.kept.finish() for name, column in every if column.kept is not None}
        digests = {name: column.digest.digest() for name, column in every}
        return Clips(names, columns, digests, files, mtimes_ns, positions, is_from_folders)

    def _array(self, name: str, count: int) -> NDArray[Any]:
        result = np.full(count, _USUAL[name])
        for first, values in self._arrays.pop(name, []):
            result[first : first + len(values)] = values
        return result

    def _refuse_equal_ids(self, names: Packed, paths: Packed, ids: str) -> None:
        if not (pair := first_repeat(names)):
            return
        places, way_out = [], "Give their common folder as the input, or rename one"
        for position in pair:
            number = bisect_right(self._origins, position, key=lambda origin: origin[0]) - 1
            first, origin, lines = self._origins[number]
            if origin:
                way_out = "Remove one, or give it another id"
            if lines is not None:
                places.append(f"{origin}, line {lines[position - first]:,}")
            else:
                places.append(origin or shown(os.fsdecode(paths[position])))
        if is_url(names[pair[0]].decode()):
            way_out = "An id has no query, so give these links in a table with an `id` column"
        if ids == "stem":
            way_out = "Set `ids: path`, or rename one"
        where = f"two clips of {places[0]}" if places[0] == places[1] else " and ".join(places)
        raise JobError(
            f"input: {where} would both have the id {names[pair[0]].decode()!r}. {way_out}."
        )


def _without_secrets(texts: Packed) -> Packed:
    data = without_secrets(texts.data)
    return texts if len(data) == len(texts.data) else Packed.from_data(data)


def _find_unknown(
    paths: Packed, access: NDArray[np.uint8], sizes: NDArray[np.int64], times: NDArray[np.int64]
) -> None:
    for kind in (Access.LOCAL, Access.REMOTE, Access.COMMAND):
        if not len(at := np.flatnonzero((sizes == UNKNOWN) & (access == kind))):
            continue
        if kind is Access.COMMAND:
            sizes[at], times[at] = 0, list(map(zlib.crc32, paths.take(at)))
        else:
            sizes[at], times[at] = sizes_and_times(paths.take(at), kind is Access.REMOTE)
