"""Gets a worker the bytes of its recordings, wherever they lie."""

import os
from collections.abc import Callable, Iterator
from itertools import groupby, pairwise

import numpy as np

from distmfcc.audio.batch import runs_within
from distmfcc.audio.file import AudioFile, LocalFile
from distmfcc.basics.locations import is_url
from distmfcc.basics.retries import SYSTEM_FAULTS, Backoff, ScratchError, is_passing
from distmfcc.errors import ClipError, RunError
from distmfcc.sources.clips import Files, Positions
from distmfcc.sources.commands import output_of
from distmfcc.sources.entries import WHOLE_FILE, Access, Blob

Fetched = dict[int, bytes | str]
"""The bytes of some files, or why there are none."""
ReadRange = Callable[[str, int, int], bytes]

_REQUEST_BYTES = 8 << 20
_GAP_BYTES = 256 << 10  # reading past this much of an archive is quicker than asking again


def contents_of(positions: Positions, blob: Blob) -> Fetched:
    """Copies."""
    places = np.transpose([positions, blob.starts, blob.starts + blob.sizes]).tolist()
    return {at: blob.failure or blob.data[start:end].tobytes() for at, start, end in places}


def fetch(
    files: Files, positions: Positions, check: Callable[[], None] = lambda: None
) -> Iterator[tuple[Positions, Blob]]:
    """Whole recordings from object stores and Parquet files, in order. `check` may stop a wait."""
    for access, group in groupby(positions.tolist(), files.access.item):
        at = np.array(list(group))
        yield from _rows(files, at, check) if access == Access.PARQUET else _objects(files, at)


def read_range(url: str, offset: int, size: int) -> bytes:
    from distmfcc.remote.reading import read_ranges

    [content] = read_ranges([(url, offset, size)])
    if isinstance(content, ClipError):
        raise content
    return bytes(content)


def open_file(
    files: Files,
    position: int,
    fetched: Fetched,
    check: Callable[[], None],
    read_range: ReadRange = read_range,
) -> AudioFile:
    """`check` is called whenever a command or a download gets on. It may raise, to stop them."""
    path, size, content = files.paths[position], files.sizes.item(position), fetched.get(position)
    access, offset = files.access.item(position), files.offsets.item(position)
    if isinstance(content, str):
        raise ClipError(content)
    if offset != WHOLE_FILE and not (size if content is None else content):
        raise ClipError("its archive holds no audio for it. Pack it again, with or without it")
    if content is not None:
        return AudioFile.of_bytes(content)
    if access == Access.LOCAL:
        return LocalFile(path, size, offset)
    if access == Access.COMMAND:
        return output_of(path, check)
    assert access == Access.REMOTE

    def read(count: int, at: int) -> bytes:
        check()
        return read_range(os.fsdecode(path), max(offset, 0) + at, count)

    file = AudioFile(size, read)
    file.is_remote = True
    return file


def reason_for(error: ClipError | OSError, files: Files, position: int) -> str:
    """A lost mount would fail every clip that is left, so it raises RunError instead."""
    if isinstance(error, ClipError):
        return str(error)
    if isinstance(error, ScratchError):
        raise RunError(
            f"Cannot write a temporary file in {error.filename}: {error.strerror}. Check the free "
            "space and the permissions; then run the same job again to go on from here."
        ) from error
    source = files.source(position)
    is_local = files.access[position] in (Access.LOCAL, Access.PARQUET) and not is_url(source)
    was_there = is_local and files.sizes[position] > 0
    folder = os.path.dirname(files.paths[position])
    if error.errno in SYSTEM_FAULTS or (was_there and not os.path.isdir(folder)):
        raise RunError(
            f"Cannot read {source}: {error.strerror}. Check that the input is in place, and that "
            "temporary files have room; then run the same job again to go on from here."
        ) from error
    return f"cannot be read: {error.strerror}. Check the path or link {source}"


def _rows(
    files: Files, positions: Positions, check: Callable[[], None]
) -> Iterator[tuple[Positions, Blob]]:
    from distmfcc.sources.archives import parquet

    for run in _runs_in_one_file(files, positions, np.diff(files.offsets[positions]) > 0):
        path, backoff = os.fsdecode(files.paths[run[0]]), Backoff(check)
        while len(run):
            try:
                for blob in parquet.fetch(path, files.offsets[run]):
                    yield run[: len(blob.sizes)], blob
                    run = run[len(blob.sizes) :]
                assert not len(run)
            except RunError as error:
                cause = error.__cause__
                if is_url(path) or not (isinstance(cause, OSError) and is_passing(cause)):
                    raise
                if not backoff.allows_retry(cause):
                    number, nothing = cause.errno or 0, np.zeros(len(run), np.int64)
                    reason = reason_for(OSError(number, os.strerror(number)), files, run.item(0))
                    yield run, Blob(np.empty(0, np.uint8), nothing, nothing, reason)
                    break
                backoff.wait()


def _objects(files: Files, positions: Positions) -> Iterator[tuple[Positions, Blob]]:
    """Neighbours in an archive share a request."""
    from distmfcc.remote.reading import read_ranges

    offsets, sizes = files.offsets, files.sizes
    gaps = offsets[positions[1:]] - (offsets + sizes)[positions[:-1]]
    follows = (offsets[positions[:-1]] != WHOLE_FILE) & (gaps >= 0) & (gaps <= _GAP_BYTES)
    runs = []
    for run in _runs_in_one_file(files, positions, follows):
        if len(run) == 1:
            runs.append(run)
        else:
            spans = np.diff(offsets[run] + sizes[run], prepend=offsets[run[0]])
            runs += [run[part] for part, _ in runs_within((spans, _REQUEST_BYTES))]

    def request(run: Positions) -> tuple[str, int, int]:
        start, end = offsets.item(run[0]), offsets.item(run[-1]) + sizes.item(run[-1])
        return os.fsdecode(files.paths[run[0]]), start, end - start

    for run, content in zip(runs, read_ranges(map(request, runs)), strict=True):
        data = np.frombuffer(b"" if isinstance(content, ClipError) else content, np.uint8)
        starts, nothing = offsets[run] - offsets[run[0]], np.zeros(len(run), np.int64)
        if isinstance(content, ClipError):
            yield run, Blob(data, nothing, nothing, str(content))
        elif offsets[run[0]] == WHOLE_FILE:
            yield run, Blob(data, starts, np.array([len(data)]))
        elif len(data) < starts[-1] + sizes[run[-1]]:
            reason = "truncated: its archive ends early. Copy or upload it again"
            yield run, Blob(data, nothing, nothing, reason)
        else:
            yield run, Blob(data, starts, sizes[run])


def _runs_in_one_file(files: Files, positions: Positions, follows: np.ndarray) -> list[Positions]:
    """`follows` says of each but the first whether it may go with the one before."""
    is_same_path = [a == b for a, b in pairwise(files.paths.take(positions))]
    return np.split(positions, np.flatnonzero(~(follows & np.array(is_same_path, bool))) + 1)
