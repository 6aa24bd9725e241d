"""Kaldi's data directories."""

import os
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from distmfcc.basics.locations import is_url, name_of, shown
from distmfcc.errors import JobError
from distmfcc.sources.entries import Entries, ReadOptions
from distmfcc.sources.input_file import is_file, may_be_file
from distmfcc.sources.manifests.audio import WORKING_FOLDER, AudioFinder
from distmfcc.sources.manifests.joins import Column, Recordings
from distmfcc.sources.manifests.kaldi_archives import with_members
from distmfcc.sources.manifests.rows import (
    Audio,
    Rows,
    Strings,
    matches,
    may_hold,
    read_lines,
)
from distmfcc.sources.manifests.text import beside, quoted
from distmfcc.sources.manifests.times import checked_segments, parse_numbers
from distmfcc.sources.segments import Rounding, Segments

_OF_UTTERANCES = {"utt2spk": "speaker", "text": "text", "utt2lang": "language", "utt2warp": "warp"}
_OF_SPEAKERS = {"spk2gender": "gender", "spk2warp": "speaker_warp"}
_OFFSET = r":\d{1,18}$"

_Utterances = tuple[Rows, Strings, Audio, Segments | None, dict[str, Strings]]


def read(location: str, options: ReadOptions) -> Iterator[Entries]:
    script = find_script(location)
    if not script:
        raise JobError(f"input: {shown(location)} has no wav.scp. Give a Kaldi data directory.")
    recordings = _read_script(script, options)
    utterances: Iterator[_Utterances]
    if segments_file := _find_segments(beside(script, "segments")):
        utterances = _read_segments(segments_file, Recordings(recordings, shown(script)))
    else:
        utterances = ((*each, None, {}) for each in recordings)
    of_utterances = _open_columns(script, _OF_UTTERANCES)
    of_speakers = _open_columns(script, _OF_SPEAKERS) if "speaker" in of_utterances else {}
    for rows, ids, audio, segments, columns in utterances:
        columns |= {name: column.take(ids) for name, column in of_utterances.items()}
        columns |= {
            name: column.look_up(columns["speaker"]) for name, column in of_speakers.items()
        }
        yield rows.entries(ids, audio, segments, columns)
    for column in of_utterances.values():
        column.refuse_rest(
            lambda key: (
                f"the utterance {quoted(key)} has no audio in {name_of(segments_file or script)}, "
                "or is here twice. Remove the line, as Kaldi's utils/fix_data_dir.sh does."
            )
        )


def find_script(location: str) -> str | None:
    """The wav.scp of a data directory. Any other file is taken to be that itself."""
    if not (is_script(location) or is_file(location)):
        return _find(location.rstrip("/") + "/wav.scp")
    is_side_file = name_of(location) in ("segments", *_OF_UTTERANCES)
    return _find(beside(location, "wav.scp")) if is_side_file else location


def is_script(location: str) -> bool:
    return name_of(location).lower().endswith((".scp", ".scp.gz"))


def _find(location: str) -> str | None:
    is_there = is_file if is_url(location) else may_be_file
    return next(filter(is_there, [location, location + ".gz"]), None)


def _find_segments(location: str) -> str | None:
    """Overlooking it would give whole recordings, so there must be no doubt."""
    found = _find(location)
    if not found and may_be_file(location):
        raise JobError(
            f"input: the server will not say whether {shown(location)} exists. Allow reading and "
            "listing there, or download the data directory."
        )
    return found


def _open_columns(script: str, names: dict[str, str]) -> dict[str, Column]:
    files = {name: _find(beside(script, file)) for file, name in names.items()}
    return {name: Column(_read_pairs(file, name == "text")) for name, file in files.items() if file}


def _read_pairs(location: str, may_be_empty: bool) -> Iterator[tuple[Rows, Strings, Strings]]:
    for rows, lines in read_lines(location):
        words = pc.ascii_split_whitespace(lines, max_splits=1)
        if not may_be_empty:
            rows.refuse(
                pc.less(pc.list_value_length(words), 2),
                "it has one word only. Write an id, a space and what belongs to that id.",
            )
        yield rows, _word(words, 0), _word(words, 1)


def _word(words: Strings, number: int) -> Strings:
    """Of each list of words. It is empty where a list is too short."""
    bounds = np.asarray(words.offsets)
    is_there = np.diff(bounds) > number
    found = words.values.take(np.where(is_there, bounds[:-1] + number, 0))
    return found if is_there.all() else pc.if_else(is_there, found, "")


def _read_script(script: str, options: ReadOptions) -> Iterator[tuple[Rows, Strings, Audio]]:
    finder = AudioFinder(options, [WORKING_FOLDER, beside(script), *_recipe_folder(script)])
    for rows, keys, written in _read_pairs(script, may_be_empty=False):
        is_command = np.asarray(pc.ends_with(written, "|"))
        is_member = (
            matches(written, _OFFSET) if may_hold(written, ":") else np.zeros_like(is_command)
        )
        members = written.filter(is_member).to_pylist()
        if is_command.any():
            commands = pc.ascii_rtrim_whitespace(pc.utf8_slice_codeunits(written, 0, -1))
            written = pc.if_else(is_command, commands, written)
        if members:
            written = pc.if_else(
                is_member, pc.replace_substring_regex(written, _OFFSET, ""), written
            )
        audio = finder.find(rows, written, is_command)
        if members:
            offsets = [int(member.rpartition(":")[2]) for member in members]
            audio = with_members(rows, audio, is_member, offsets)
        yield rows, keys, audio


def _recipe_folder(script: str) -> list[str]:
    """Kaldi's recipes run in the folder that holds data/."""
    folder = beside(script if is_url(script) else os.path.abspath(script))
    above, data, _ = folder.rpartition("/data/")
    return [above + "/"] if data and not above.endswith(":/") else []


def _read_segments(location: str, recordings: Recordings) -> Iterator[_Utterances]:
    for rows, lines in read_lines(location):
        words = pc.ascii_split_whitespace(lines)
        counts = np.asarray(pc.list_value_length(words))
        rows.refuse(
            (counts < 4) | (counts > 5),
            "a segment has 4 or 5 words. Write its id, its recording, its start and end in "
            "seconds, and a channel if it has one.",
        )
        start = parse_numbers(rows, _word(words, 2), "start")
        end = parse_numbers(rows, _word(words, 3), "end")
        channel = parse_numbers(rows, _word(words, 4), "channel") if counts.max() == 5 else None
        segments = checked_segments(rows, start, end, Rounding.KALDI, channel)
        keys = _word(words, 1)
        yield rows, _word(words, 0), recordings.find(rows, keys), segments, {"recording": keys}
