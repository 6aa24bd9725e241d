"""Lists the clips of all inputs, and counts what is not audio."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from distmfcc.audio.file import AudioFile
from distmfcc.audio.formats import AUDIO_EXTENSIONS, OTHER_EXTENSIONS, SIGNATURE_BYTES, container_of
from distmfcc.errors import ClipError, JobError
from distmfcc.sources.clips import ClipCollector, Clips
from distmfcc.sources.folder import FolderWalk, split_glob


@dataclass(frozen=True)
class Listing:
    clips: Clips
    passed_over: Counter[str]
    """Files by kind: an extension, "no extension", "hidden" or "hidden folder"."""


def list_clips(inputs: Sequence[Path], ids: str, output: Path) -> Listing:
    collector = ClipCollector()
    passed_over: Counter[str] = Counter()
    for location in inputs:
        found_before = len(collector)
        others: Counter[str] = Counter()
        root, pattern = split_glob(location)
        for name, entry in FolderWalk(pattern, output, others).files(root):
            stem, extension = os.path.splitext(entry.name)
            if _is_audio(entry, extension.lower()):
                collector.add(stem if ids == "stem" else name, entry.path, *_size_and_time(entry))
            else:
                others[extension.lower() or "no extension"] += 1
        if len(collector) == found_before:
            found = f"only other files ({describe_counts(others)})" if others else "no files"
            raise JobError(
                f"input: {location} has no audio; it names {found}. "
                "Give a folder or a glob of FLAC or WAV files."
            )
        passed_over += others
    clips = collector.finish()
    _refuse_duplicates(clips, ids)
    return Listing(clips, passed_over)


def describe_counts(counts: Counter[str], most: int = 5) -> str:
    parts = [f"{count:,} {kind}" for kind, count in counts.most_common(most)]
    return ", ".join(parts + ["..."] * (len(counts) > most))


def _is_audio(entry: os.DirEntry[str], extension: str) -> bool:
    if extension in AUDIO_EXTENSIONS or extension in OTHER_EXTENSIONS:
        return extension in AUDIO_EXTENSIONS
    try:
        with closing(AudioFile(os.fsencode(entry.path))) as file:
            return container_of(file.read(0, SIGNATURE_BYTES)) is not None
    except ClipError:  # a pipe or a device
        return False
    except OSError:  # it may be audio, or a dead link to a folder of it: let it fail on record
        return True


def _size_and_time(entry: os.DirEntry[str]) -> tuple[int, int]:
    try:
        status = entry.stat()
    except OSError:  # the worker that opens it records why
        return 0, 0
    return status.st_size, min(max(status.st_mtime_ns, 0), 2**63 - 1)


def _refuse_duplicates(clips: Clips, ids: str) -> None:
    if (clips.ids[:-1] < clips.ids[1:]).all():
        return
    order = np.argsort(clips.ids, kind="stable")
    in_order = clips.ids[order]
    repeats = np.flatnonzero(in_order[:-1] == in_order[1:])
    if not len(repeats):
        return
    first, second = (os.fsdecode(clips.files.path(i)) for i in order[repeats[0] :][:2])
    if first == second:
        raise JobError(f"input: {first} is named by two inputs. Remove one of them.")
    way_out = "Set `ids: path`" if ids == "stem" else "Give their common folder as the input"
    raise JobError(
        f"input: {first} and {second} would both have the id {in_order[repeats[0]]!r}. "
        f"{way_out}, or rename one."
    )
