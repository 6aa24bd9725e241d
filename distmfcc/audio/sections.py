"""Stretches of a long file that the GPU can decode on their own.

A FLAC file has no reliable index, so cuts are found by looking for frame headers. The GPU checks
that a section's frames fill its bytes and its samples exactly, so a wrong cut is only declined.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Encoding, aligned, rows_of
from distmfcc.audio.encoded import FILE_COLUMNS, EncodedBatch, clips_per_file, suit_the_gpu
from distmfcc.audio.file import AudioFile
from distmfcc.audio.flac_frames import first_frame_in
from distmfcc.audio.parsing import Codec, Header
from distmfcc.errors import ClipError

SECTION_BYTES = 1 << 20
"""One block finds the frames of this much FLAC in about the time that decoding them takes."""

_PROBE_BYTES = (32 << 10, 256 << 10, 4 << 20)  # a probe must hold two frame headers
_SLACK = 32  # a cut may lie this fraction of a piece away from where it is wanted
_SPARE_SAMPLES = 4 << 16  # four of the largest frames
_MOST_BYTES_PER_SAMPLE = 5


class Cut(NamedTuple):
    offset: int
    sample: int


class Section(NamedTuple):
    start: Cut
    end: Cut

    @property
    def slot_size(self) -> int:
        return int(aligned(self.end.offset - self.start.offset))


def in_sections(
    data: NDArray[np.uint8], files: NDArray[np.void]
) -> tuple[NDArray[np.void], NDArray[np.int64]]:
    """Replaces the row of each large FLAC file by several. Also gives each row's origin."""
    is_large = files["end"] - files["start"] > 2 * SECTION_BYTES
    large = np.flatnonzero(is_large & (files["codec"] == Codec.FLAC.value))
    counts, cuts = np.ones(len(files), np.int64), {}
    for row in large.tolist():
        cuts[row] = _regular_cuts(data, files[row])
        counts[row] = len(cuts[row]) - 1
    origins = np.repeat(np.arange(len(files)), counts)
    sections = rows_of(files, origins) if cuts else files
    for row, (offsets, samples) in ((row, np.transpose(each)) for row, each in cuts.items()):
        own = sections[origins.searchsorted(row) :][: counts[row]]
        own["start"], own["end"] = offsets[:-1], offsets[1:]
        own["first_sample"], own["samples"] = samples[:-1], np.diff(samples)
        width = Encoding(files["encoding"][row]).dtype.itemsize
        own["target"] += (samples[:-1] - samples[0]) * width
    return sections, origins


def _regular_cuts(data: NDArray[np.uint8], row: np.void) -> list[Cut]:
    header = Header(*row.item()[: len(Header._fields)])
    cuts = [Cut(header.start, int(row["first_sample"]))]
    end = Cut(header.end, cuts[0].sample + header.samples)
    for offset in range(header.start + SECTION_BYTES, header.end, SECTION_BYTES):
        cut = _next_cut(lambda at, size: data[at : at + size].tobytes(), header, offset)
        if cut and _lies_between(cuts[-1], cut, end):
            cuts.append(cut)
    return [*cuts, end]


class SectionedFile:
    """A file too long for a batch. ClipError means that the GPU cannot take it."""

    def __init__(self, file: AudioFile, header: Header, channel: int) -> None:
        self._file, self._header = file, header
        self._row = np.zeros(1, FILE_COLUMNS)
        self._row[list(Header._fields)], self._row["channel"] = tuple(header), channel
        self.clips = clips_per_file(self._row).item()
        if not (header.samples and suit_the_gpu(self._row)[0]):
            raise ClipError("it does not suit the GPU")

    def sections(self, bounds: Iterable[tuple[int, int]]) -> Iterator[Section]:
        """One around each stretch of samples. Together they leave out no byte."""
        covered = self._header.start
        for start, end in bounds:
            slack = (end - start) // _SLACK
            section = Section(self._around(start, slack).start, self._around(end - 1, slack).end)
            samples = section.end.sample - section.start.sample
            is_small = samples <= 2 * (end - start) + _SPARE_SAMPLES and section.slot_size <= (
                (samples + _SPARE_SAMPLES) * self._header.channels * self._bytes_per_sample
            )
            if not (is_small and section.start.offset <= covered <= section.end.offset):
                raise ClipError("its frames are not in order")
            covered = section.end.offset
            yield section

    def read(self, section: Section, buffer: NDArray[np.uint8]) -> EncodedBatch:
        """Any thread may call this. `buffer` has the section's slot size."""
        row, size = self._row.copy(), section.end.offset - section.start.offset
        if self._file.read_past_cache(buffer[:size], section.start.offset) < size:
            raise ClipError("it has shrunk")
        row["start"], row["end"] = 0, size
        row["first_sample"] = section.start.sample
        row["samples"] = section.end.sample - section.start.sample
        return EncodedBatch(buffer, row)

    @property
    def _bytes_per_sample(self) -> int:
        is_flac = self._header.codec == Codec.FLAC
        return _MOST_BYTES_PER_SAMPLE if is_flac else self._header.depth // 8

    def _around(self, sample: int, slack: int) -> Section:
        """Cuts on both sides of a sample; for FLAC, by bisection. The last section has any rest."""
        header = self._header
        low, high = Cut(header.start, 0), Cut(header.end, header.samples)
        if header.codec != Codec.FLAC:
            step = header.channels * self._bytes_per_sample
            return Section(*(Cut(header.start + at * step, at) for at in (sample, sample + 1)))
        first, end = low.offset + 1, high.offset
        while first < end and high.sample - low.sample > slack:
            middle = (first + end) // 2
            cut = _next_cut(self._file.read, header, middle)
            if not (cut and _lies_between(low, cut, high)):
                end = middle
            elif cut.sample <= sample:
                low, first = cut, cut.offset + 1
            else:
                high, end = cut, middle
        return Section(low, high)


def _next_cut(read: Callable[[int, int], bytes], header: Header, offset: int) -> Cut | None:
    for size in _PROBE_BYTES:
        if found := first_frame_in(read(offset, min(size, header.end - offset)), header):
            return Cut(offset + found[0], found[1])
        if offset + size >= header.end:
            break
    return None


def _lies_between(*cuts: Cut) -> bool:
    return all(a.offset < b.offset and a.sample < b.sample for a, b in pairwise(cuts))
