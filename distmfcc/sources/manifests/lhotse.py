"""Lhotse's cuts, and its recordings with or without supervisions."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter, itemgetter, methodcaller
from typing import Any, NamedTuple, TypeVar

import numpy as np

from distmfcc.basics.locations import name_of, shown
from distmfcc.errors import JobError
from distmfcc.sources.entries import Entries, ReadOptions
from distmfcc.sources.input_file import is_file
from distmfcc.sources.manifests.audio import WORKING_FOLDER, AudioFinder
from distmfcc.sources.manifests.joins import Recordings
from distmfcc.sources.manifests.lhotse_labels import label_columns, merged
from distmfcc.sources.manifests.lhotse_records import (
    Cut,
    Recording,
    Refusal,
    Source,
    Supervision,
    only_channel,
)
from distmfcc.sources.manifests.records import as_text, convert_records, first_record, read_records
from distmfcc.sources.manifests.rows import Audio, Mask, Rows, Strings, strings
from distmfcc.sources.manifests.text import beside, quoted
from distmfcc.sources.manifests.times import checked_segments, refuse_impossible
from distmfcc.sources.segments import Rounding, Segments

_Result = TypeVar("_Result")


def read(locations: list[str], options: ReadOptions) -> Iterator[Entries]:
    roles = {location: _role_of_file(location) for location in locations}
    partners = _pair_up(roles)
    supervised = {file for files in partners.values() for file in files}
    held: list[str] = []
    for location in locations:
        if roles[location] == "cuts":
            yield from _read_cuts(location, options)
        elif roles[location] == "supervisions":
            if held != partners[location]:
                held = partners[location]
                parts = (part for file in held for part in _read_channels(file, options))
                recordings = Recordings(parts, " or ".join(map(shown, held)))
            yield from _read_supervisions(location, recordings)
        elif location not in supervised:
            yield from _read_recordings(location, options)


def role_of(record: dict[str, Any]) -> str | None:
    """What kind of manifest a file with this record is, if one of Lhotse's."""
    if "sources" in record:
        return "recordings"
    if str(record.get("type")).endswith("Cut") or "supervisions" in record:
        return "cuts"
    if "num_features" in record:
        return "features"
    return "supervisions" if "recording_id" in record else None


def _role_of_file(location: str) -> str:
    role = role_of(first_record(location))
    if role in (None, "features"):
        found = "Lhotse's features, not audio" if role else "no cuts, recordings or supervisions"
        raise JobError(
            f"input: {shown(location)} has {found}. Give a manifest of those, or set `format:`."
        )
    return str(role)


def _pair_up(roles: dict[str, str]) -> dict[str, list[str]]:
    """The files of recordings for each file of supervisions. Two sets may use the same ids."""
    given = [location for location, role in roles.items() if role == "recordings"]
    namesakes = {
        location: beside(location, "recordings".join(name_of(location).rsplit("supervisions", 1)))
        for location, role in roles.items()
        if role == "supervisions"
    }
    spare = [file for file in given if file not in namesakes.values()]
    partners = {}
    for location, namesake in namesakes.items():
        lies_beside = name_of(namesake) != name_of(location) and not spare and is_file(namesake)
        partners[location] = [namesake] if namesake in given or lies_beside else spare or given
        if not partners[location]:
            raise JobError(
                f"input: {shown(location)} has supervisions, which do not say where the audio is. "
                "Add the manifest of their recordings to the input."
            )
    return partners


class _Clips(NamedTuple):
    """Of cuts or supervisions, before their audio is looked for."""

    rows: Rows
    ids: Strings
    audio: Strings
    """Sources, or the keys of recordings."""
    segments: Segments
    columns: dict[str, Strings]
    is_command: Mask | None = None


def _read_cuts(location: str, options: ReadOptions) -> Iterator[Entries]:
    finder = _finder(location, options)
    for clips in convert_records(location, Cut, partial(_of_cuts, options.sample_rate)):
        audio = finder.find(clips.rows, clips.audio, clips.is_command)
        yield clips.rows.entries(clips.ids, audio, clips.segments, clips.columns)


def _of_cuts(sample_rate: int, rows: Rows, cuts: list[Cut]) -> _Clips:
    sources, channels = _columns(_each(rows, cuts, methodcaller("holder", sample_rate)))
    columns = {"recording": _texts(cuts, "recording.id")}
    columns |= label_columns(rows, list(map(merged, cuts)))
    segments = _segments(rows, [cut.start for cut in cuts], cuts, channels)
    written, is_command = _written(sources)
    return _Clips(rows, _texts(cuts, "id"), written, segments, columns, is_command)


def _read_recordings(location: str, options: ReadOptions) -> Iterator[Entries]:
    def only_source(recording: Recording) -> Source:
        recording.check(options.sample_rate)
        if len(recording.sources) != 1:
            raise Refusal(
                f"the recording {quoted(str(recording.id))} has {len(recording.sources)} sources, "
                "and a clip has one. Add supervisions to the input, or use cuts of one channel."
            )
        return recording.sources[0]

    finder = _finder(location, options)
    for rows, recordings in read_records(location, Recording):
        audio = finder.find(rows, *_written(_each(rows, recordings, only_source)))
        segments = _segments(rows, np.zeros(len(rows)), recordings, np.full(len(rows), np.nan))
        yield rows.entries(_texts(recordings, "id"), audio, segments, {})


def _read_channels(location: str, options: ReadOptions) -> Iterator[tuple[Rows, Strings, Audio]]:
    """A row for each channel of each recording."""
    finder = _finder(location, options)
    for rows, recordings in read_records(location, Recording):
        _each(rows, recordings, lambda recording: recording.check(options.sample_rate))
        channels = [
            (row, _key(recording.id, channel), source, number)
            for row, recording in enumerate(recordings)
            for source in recording.sources
            for number, channel in enumerate(source.channels)
        ]
        if channels:
            owners, keys, sources, numbers = _columns(channels)
            rows = rows[owners]
            audio = finder.find(rows, *_written(sources))
            yield rows, strings(keys), audio.append_column("channel", [np.array(numbers, "i4")])


def _read_supervisions(location: str, recordings: Recordings) -> Iterator[Entries]:
    for rows, ids, keys, segments, columns, _ in convert_records(
        location, Supervision, _of_supervisions
    ):
        audio = recordings.find(rows, keys)
        segments["channel"] = audio["channel"]
        yield rows.entries(ids, audio.drop_columns("channel"), segments, columns)


def _of_supervisions(rows: Rows, supervisions: list[Supervision]) -> _Clips:
    keys = _each(rows, supervisions, lambda each: _key(each.recording_id, only_channel(each)))
    starts = [supervision.start for supervision in supervisions]
    segments = _segments(rows, starts, supervisions, np.zeros(len(rows)))
    columns = {"recording": _texts(supervisions, "recording_id")}
    columns |= label_columns(rows, supervisions)
    return _Clips(rows, _texts(supervisions, "id"), strings(keys), segments, columns)


def _key(recording: str | int, channel: int) -> str:
    return f"{recording} (channel {channel})"


def _finder(location: str, options: ReadOptions) -> AudioFinder:
    return AudioFinder(options, [WORKING_FOLDER, beside(location)])


def _each(rows: Rows, records: list[Any], function: Callable[[Any], _Result]) -> list[_Result]:
    results: list[_Result] = []
    try:
        for record in records:
            results.append(function(record))
    except Refusal as refusal:
        raise rows.error(len(results), str(refusal)) from None
    return results


def _columns(tuples: Sequence[tuple[Any, ...]]) -> list[list[Any]]:
    """Several times quicker than zip(*tuples), whose iterators set off garbage collections."""
    return [list(map(itemgetter(at), tuples)) for at in range(len(tuples[0]))]


def _texts(records: list[Any], field: str) -> Strings:
    return as_text(list(map(attrgetter(field), records)))


def _written(sources: Sequence[Source]) -> tuple[Strings, Mask]:
    """And whether each is a command."""
    is_command = np.array([source.type == "command" for source in sources])
    return strings([source.source for source in sources]), is_command


def _segments(rows: Rows, starts: Any, records: list[Any], channels: Any) -> Segments:
    durations = np.array([record.duration for record in records], np.float64)
    starts, channels = np.array(starts, np.float64), np.array(channels, np.float64)
    rows.refuse(np.isnan(starts) | np.isnan(durations), "it lacks a start or a duration. Add it.")
    refuse_impossible(rows, durations, "duration")
    return checked_segments(rows, starts, durations, Rounding.LHOTSE, channels)
