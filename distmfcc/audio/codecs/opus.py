"""One Opus stream in Ogg pages that have been checked.

libsndfile gives up at a page whose time is a little early. FFmpeg writes such pages when the
times of its source are rounded, as in WebM. Then a copy with exact times is read instead.
"""

import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.codecs.libsndfile import LibsndfileStream, own_copy
from distmfcc.audio.codecs.ogg_pages import HEADER, LAST_PAGE, with_granule
from distmfcc.audio.codecs.stream import Stream
from distmfcc.audio.file import AudioFile, Repair, new_descriptor, write_scratch
from distmfcc.errors import ClipError

_FRAME_TICKS = (480, 960, 1920, 2880) * 3 + (480, 960) * 2 + (120, 240, 480, 960) * 4
"""At 48 kHz, by the top five bits of a packet (RFC 6716, section 3.1)."""
_HEADER_PACKETS = 2
_SKIPPED_AT_ONCE = 1 << 16


class OpusLink(Stream):
    name = "Opus"

    def __init__(self, file: AudioFile, start: int, end: int) -> None:
        self._file, self._start, self._end = file, start, end
        self._done, self._is_retimed = 0, False
        try:
            self._open(new_descriptor(file, Repair(b"", start, end)))
        except ClipError:
            self._open_retimed()
        self.rate, self.channels = self._decoder.rate, self._decoder.channels

    def read_into(self, out: NDArray[Any]) -> int:
        try:
            count = self._decoder.read_into(out)
        except ClipError:
            if self._is_retimed:
                raise
            self._decoder.close()
            self._open_retimed()
            skipped = np.empty((_SKIPPED_AT_ONCE, self.channels), self.dtype)
            for at in range(0, self._done, len(skipped)):  # a seek would change the samples
                self._decoder.read_into(skipped[: self._done - at])
            count = self._decoder.read_into(out)
        self._done += count
        return count

    def likely_samples(self) -> int:
        return self._decoder.expected_samples

    def close(self) -> None:
        self._decoder.close()

    def _open(self, descriptor: int) -> None:
        self._decoder = LibsndfileStream(descriptor, self.name)
        self._decoder.spare_samples = self._decoder.expected_samples  # its times may have gaps
        self._decoder.rewind()  # or else a stream that does not start at time 0 comes late

    def _open_retimed(self) -> None:
        self._is_retimed = True
        with own_copy(self._file, self._start, self._end) as copy:
            for offset, header in _exact_headers(self._file, self._start, self._end):
                write_scratch(copy, header, offset - self._start)
            self._open(os.dup(copy))


def _exact_headers(file: AudioFile, offset: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Each page's time follows from its packets. The first's time and the last's trim are kept."""
    packets, packet_ticks = 0, None
    time, stated_time = None, 0
    while offset < end:
        _, flags, granule, _, _, segments = HEADER.unpack(file.read(offset, HEADER.size))
        sizes, at = file.read(offset + HEADER.size, segments), HEADER.size + segments
        page, ticks = file.read(offset, at + sum(sizes)), 0
        for size in sizes:
            if packet_ticks is None:
                is_audio = packets >= _HEADER_PACKETS and size > 0
                packet_ticks = _ticks_of(page[at : at + 2]) if is_audio else 0
            if size < 255:  # the packet ends here
                packets, ticks, packet_ticks = packets + 1, ticks + packet_ticks, None
            at += size
        if ticks:
            if time is None:
                time = granule if flags & LAST_PAGE else max(granule, ticks)
            else:
                time += min(ticks, max(0, granule - stated_time)) if flags & LAST_PAGE else ticks
            stated_time = granule
            yield offset, with_granule(page, time)[: HEADER.size]
        offset += len(page)


def _ticks_of(packet: bytes) -> int:
    frames = (1, 2, 2, packet[-1] & 0x3F)[packet[0] & 3]
    return frames * _FRAME_TICKS[packet[0] >> 3]
