"""Opens counted MPEG frames so that libmpg123, inside libsndfile, decodes just those."""

import os
from contextlib import suppress

from distmfcc.audio.codecs.libsndfile import LibsndfileStream, NotOpened, own_copy
from distmfcc.audio.codecs.mpeg_frames import LARGEST_FRAME, Frame, Summary
from distmfcc.audio.codecs.quiet import QUIET
from distmfcc.audio.codecs.stream import Stream
from distmfcc.audio.codecs.tags import after_tags
from distmfcc.audio.file import AudioFile, Repair, new_descriptor, write_scratch

_COPY_BYTES = 1 << 20


def open_counted(
    file: AudioFile, first: Frame, summary: Summary, count: int, stop: int, is_whole: bool
) -> Stream:
    """libmpg123 trims the encoder's delay and padding, as the Xing frame tells it to."""
    stream = _open_in_place(file, first) if is_whole and count <= summary.frames else None
    if stream is None:
        header = file.read(first.start, summary.frames_at) + max(count, summary.frames).to_bytes(4)
        stream = _open(new_descriptor(file, Repair(header, first.start + len(header), stop)), first)
    stream.spare_samples = max(0, summary.frames - count) * first.kind.samples
    stream.rewind()
    return stream


def open_uncounted(
    file: AudioFile, first: Frame, count: int, runs: list[tuple[int, int]], is_whole: bool
) -> Stream:
    """The frames lie in these ranges. At a tag between them, libmpg123 would drop one."""
    samples = count * first.kind.samples
    stream = _open_in_place(file, first) if is_whole else None
    if stream is None or stream.expected_samples < samples:
        if stream is not None:
            stream.close()
        with own_copy(file, *runs[0]) as copy:
            size = runs[0][1] - runs[0][0]
            for start, stop in runs[1:]:
                for at in range(start, stop, _COPY_BYTES):
                    write_scratch(copy, part := file.read(at, min(_COPY_BYTES, stop - at)), size)
                    size += len(part)
            # A hole behind the frames, which is never read, makes libmpg123's guess long enough.
            os.ftruncate(copy, (count + 1) * LARGEST_FRAME)
            stream = _open(os.dup(copy), first)
    stream.expected_samples = samples
    stream.rewind()
    return stream


def _open_in_place(file: AudioFile, first: Frame) -> LibsndfileStream | None:
    """Spares a copy, if libsndfile finds the same first frame."""
    if file.descriptor is not None and first.start == after_tags(file, 0):
        with suppress(NotOpened):
            return _open(new_descriptor(file), first)
    return None


def _open(descriptor: int, first: Frame) -> LibsndfileStream:
    return LibsndfileStream(descriptor, f"MP{first.kind.layer}", QUIET)
