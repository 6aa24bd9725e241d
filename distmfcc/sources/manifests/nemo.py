"""NeMo's manifests, of loose files and of tar shards."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from distmfcc.basics.locations import shown
from distmfcc.errors import JobError
from distmfcc.sources.entries import Entries, ReadOptions
from distmfcc.sources.input_file import is_file
from distmfcc.sources.manifests.audio import WORKING_FOLDER, AudioFinder, as_locations
from distmfcc.sources.manifests.ids import ids_of_paths, with_stretch
from distmfcc.sources.manifests.nemo_shards import Shards
from distmfcc.sources.manifests.records import as_text, field_names, read_records
from distmfcc.sources.manifests.rows import Rows, Strings, is_empty, may_hold
from distmfcc.sources.manifests.text import beside
from distmfcc.sources.manifests.times import Numbers, checked_segments, parse_numbers
from distmfcc.sources.segments import Rounding, Segments

PATH_FIELDS = ("audio_filepath", "audio_filename", "audio_file")

_OTHER_NAMES = {
    "path": PATH_FIELDS,
    "id": ("id",),
    "speaker": ("speaker",),
    "text": ("text", "normalized_text"),
}
_READ_HERE = {"offset", "duration", "_skipme"}


class _Clips(NamedTuple):
    rows: Rows
    ids: Strings
    written: Strings
    segments: Segments
    columns: dict[str, Strings]


def read(location: str, options: ReadOptions) -> Iterator[Entries]:
    finder = AudioFinder(options, [beside(location), WORKING_FOLDER])
    for rows, ids, written, segments, columns in _read_clips(location, options):
        audio = finder.find(rows, written)
        is_bare = "shard_id" in columns and not may_hold(written, "/")
        if is_bare and not any(map(is_file, as_locations(audio["paths"][:8]))):
            raise rows.error(0, "its audio is in a tar shard. Add the shards to the input.")
        yield rows.entries(ids, audio, segments, columns)


def read_tarred(
    locations: list[str], members: Iterable[Entries], options: ReadOptions
) -> Iterator[Entries]:
    """`members` are the audio files in the shards, with their whole names for ids."""
    shards = Shards(members)
    for location in locations:
        for rows, ids, written, segments, columns in _read_clips(location, options):
            audio = shards.find(rows, written, columns.get("shard_id"))
            yield rows.entries(ids, audio, segments, columns)
    shards.refuse_strangers()


def _read_clips(location: str, options: ReadOptions) -> Iterator[_Clips]:
    known: dict[str, None] = {}
    for rows, records in read_records(location, dict[str, Any]):
        names = field_names(rows, records, known)
        if "_skipme" in names:
            kept = [row for row, record in enumerate(records) if not record.get("_skipme")]
            rows, records = rows[kept], [records[row] for row in kept]
        if not records:
            continue
        fields = {name: [record.get(name) for record in records] for name in names}
        columns = {name: as_text(fields[name]) for name in names if name not in _READ_HERE}
        _rename(rows, columns, options)
        written = columns.pop("path")
        offset, duration = (_seconds(rows, fields, name) for name in ("offset", "duration"))
        duration = np.where(duration == 0, np.nan, duration)
        channel = _channels(rows, fields, options.columns.get("channel"))
        segments = checked_segments(rows, offset, duration, Rounding.NEMO, channel)
        ids = columns.pop("id", None)
        if ids is None or is_empty(ids).any():
            made = with_stretch(ids_of_paths(written, options.ids), segments, ~np.isnan(offset))
            ids = made if ids is None else pc.if_else(is_empty(ids), made, ids)
        yield _Clips(rows, ids, written, segments, columns)
    for ours, name in options.columns.items():
        if ours in (*_OTHER_NAMES, "channel") and name not in known:
            raise JobError(
                f"columns.{ours}: no line of {shown(location)} has {name!r}. Correct it."
            )


def _channels(rows: Rows, fields: dict[str, list[Any]], mapped: str | None) -> Numbers | None:
    """Unless it is mapped, only a whole number counts: a `channel` may be a broadcaster."""
    if mapped:
        return parse_numbers(rows, as_text(fields[mapped]), "channel") if mapped in fields else None
    for name in filter(fields.__contains__, ("channel_selector", "channel")):
        return np.array([each if type(each) is int else np.nan for each in fields[name]], float)
    return None


def _rename(rows: Rows, columns: dict[str, Strings], options: ReadOptions) -> None:
    """Gives our names to the path, the id, the speaker and the text."""
    for name, usual in _OTHER_NAMES.items():
        theirs = (options.columns[name],) if name in options.columns else usual
        if name in columns and name not in theirs:
            columns[f"original_{name}"] = columns.pop(name)
        for field in filter(columns.__contains__, theirs):
            values = columns[field] if field == "normalized_text" else columns.pop(field)
            found = columns.get(name)
            columns[name] = values if found is None else pc.if_else(is_empty(found), values, found)
    rows.refuse(
        is_empty(columns["path"]) if "path" in columns else [True],
        f"it has no {options.columns.get('path', PATH_FIELDS[0])}. Add that field, or name the "
        "one that holds the path, as in `columns: {path: audio}`.",
    )


def _seconds(rows: Rows, fields: dict[str, list[Any]], name: str) -> Numbers:
    if name not in fields:
        return np.full(len(rows), np.nan)
    if set(map(type, fields[name])) == {float}:
        return np.array(fields[name])
    return parse_numbers(rows, as_text(fields[name]), name)
