"""The `source` columns of a store: where each clip came from, and in what state that was."""

import zlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.locations import without_secrets
from distmfcc.sources.clips import Files, Positions
from distmfcc.sources.entries import UNKNOWN, WHOLE_FILE, Access
from distmfcc.sources.segments import JOBS_CHANNEL, TO_THE_END, Rounding, ends_of, new_segments

Origins = dict[str, Any]
"""Columns by name. `source` is `Packed`, and the others are arrays."""

IF_ABSENT = {
    "source_size": 0,
    "source_mtime_ns": 0,
    "source_access": Access.LOCAL.value,
    "source_offset": WHOLE_FILE,
    "source_query": 0,
    "source_start": 0.0,
    "source_end": TO_THE_END,
    "source_channel": JOBS_CHANNEL,
    "source_extent": TO_THE_END,
    "source_rounding": UNKNOWN,
}


def origins_of(files: Files, mtimes_ns: NDArray[np.int64], entries: Positions) -> Origins:
    """Of some of the files' entries. `mtimes_ns` has a value for each file."""
    owners = files.files_of(entries)
    columns: Origins = {
        "source": files.sources().take(owners),
        "source_size": files.sizes[owners],
        "source_mtime_ns": mtimes_ns[owners],
    }
    if (files.access != Access.LOCAL).any():
        columns["source_access"] = files.access[owners].astype(np.int64)
    if (files.offsets != WHOLE_FILE).any():
        columns["source_offset"] = files.offsets[owners]
    if b"?" in files.paths.data and (files.access == Access.REMOTE).any():
        columns["source_query"] = np.fromiter(map(_query_checksum, files.paths), np.int64)[owners]
    if files.segments is not None:
        columns["source_start"] = files.segments["start"][entries]
        columns["source_end"] = ends_of(files.segments)[entries]
        columns["source_extent"] = files.segments["extent"][entries]
        for name in ("channel", "rounding"):
            columns[f"source_{name}"] = files.segments[name][entries].astype(np.int64)
    return columns


def _query_checksum(location: bytes) -> int:
    """A store keeps no queries, but one may choose the file. One that signs it changes daily."""
    return zlib.crc32(without_secrets(location).partition(b"?")[2]) if b"://" in location else 0


def column_of(origins: Origins, name: str) -> NDArray[Any]:
    """One of `IF_ABSENT`, whether it is there or not."""
    return np.broadcast_to(origins.get(name, IF_ABSENT[name]), len(origins["source"]))


def have_exact_times(origins: Origins) -> NDArray[np.bool_]:
    """A store from before 0.5.0 does not say how a segment's times were rounded."""
    start, end = (column_of(origins, f"source_{name}") for name in ("start", "end"))
    is_whole = (start == 0) & (end == TO_THE_END)
    return np.asarray(is_whole | (column_of(origins, "source_rounding") != UNKNOWN))


def files_of_origins(origins: Origins) -> Files:
    """With a file for each entry. They must `have_exact_times`, and none may be a command."""
    sizes, access, offsets, start, extent, channel, rounding = (
        column_of(origins, f"source_{name}").copy()
        for name in ("size", "access", "offset", "start", "extent", "channel", "rounding")
    )
    count, segments = len(sizes), None
    if "source_start" in origins:
        segments = new_segments(count, start, extent, channel=channel)
        segments["rounding"] = np.where(rounding == UNKNOWN, Rounding.KALDI, rounding)
    is_tied, bounds = np.zeros(count, bool), np.arange(count + 1)
    return Files(
        origins["source"], sizes, access.astype(np.uint8), offsets, is_tied, bounds, segments
    )
