"""Sends the GPU only the sections of large files that their entries need.

Segments that lie close together share a section. An entry too long for a batch goes in pieces.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio import flac_frames
from distmfcc.audio.batch import runs_within
from distmfcc.audio.encoded import (
    EncodedBatch,
    clips_per_file,
    decoded_sizes,
    rows_for,
    suit_the_gpu,
)
from distmfcc.audio.file import AudioFile
from distmfcc.audio.header import read_header
from distmfcc.audio.parsing import Codec, Header, OtherFormat
from distmfcc.audio.sections import Section, checked_for_seeking, find_section, read_section
from distmfcc.engines.base import Want
from distmfcc.errors import ClipError
from distmfcc.routes.cuts import work_of_cuts
from distmfcc.routes.gpu_batches import GpuBatches
from distmfcc.routes.long import LongRecording
from distmfcc.routes.pieces import Piece, Shape, pieces_of
from distmfcc.routes.shard import Shard
from distmfcc.sources.cuts import Cuts
from distmfcc.sources.fetch import open_file

_DECLINED = (ClipError, OtherFormat, OSError)
_GAP_BYTES = 2 << 20  # reading this much takes about as long as finding two cuts
_SLACK = 64  # a cut may lie this fraction of a section away from where it is wanted
_ROOM = 0.9  # of a batch, which leaves some for the slack


class _Span(NamedTuple):
    """A section, and the cuts in it."""

    file: AudioFile
    header: Header
    section: Section
    cuts: Cuts


def take_in_sections(batches: GpuBatches, shard: Shard, positions: list[int]) -> None:
    setting, check = batches.setting, shard.check
    for first in range(0, len(positions), setting.files_at_a_time):
        with ExitStack() as open_files:
            spans: list[_Span] = []
            for position in positions[first : first + setting.files_at_a_time]:
                check()
                with suppress(*_DECLINED):
                    with _reading(shard, []):
                        file = open_file(shard.files, position, shard.fetched, check)
                    spans += _plan(
                        batches, shard, open_files.enter_context(closing(file)), position
                    )
            slots = np.array([span.section.slot_size for span in spans], np.int64)
            runs = [spans[run] for run, _ in runs_within((slots, setting.capacity.size))]
            setting.helpers.for_each(lambda run: _take_spans(batches, shard, run), runs)


@contextmanager
def _reading(shard: Shard, files: list[AudioFile]) -> Iterator[None]:
    def progress() -> int:
        return sum(file.bytes_read for file in files)

    with shard.clock.timing("read"), shard.setting.reads.reading(shard, progress):
        yield


def _plan(batches: GpuBatches, shard: Shard, file: AudioFile, position: int) -> list[_Span]:
    """It takes the long entries at once."""
    with _reading(shard, [file]):
        header = read_header(file)
        if header.codec == Codec.FLAC and not header.samples:
            header = header._replace(samples=flac_frames.count_samples(file, header))
        elif shard.files.segments is not None:
            header = checked_for_seeking(file, header)
    row, spans = rows_for([header]), []
    if not (header.samples and suit_the_gpu(row)[0]):
        return []
    cuts = shard.open_cuts(np.array([position]), row)
    for run, fits in _neighbours(batches, row, cuts):
        with suppress(*_DECLINED):
            if fits:
                with _reading(shard, [file]):
                    bounds = int(cuts["first"][run.start]), int(cuts["end"][run].max())
                    spans.append(_Span(file, header, _section(file, header, *bounds), cuts[run]))
            else:
                _take_long(batches, shard, file, header, cuts[run.start])
    return spans


def _neighbours(
    batches: GpuBatches, row: NDArray[np.void], cuts: Cuts
) -> Iterator[tuple[slice, bool]]:
    """Runs of cuts that fit a batch together with all that lies between them."""
    capacity, samples = batches.setting.capacity, row["samples"].item()
    file_bytes = (row["end"] - row["start"]).item() / samples
    copies = clips_per_file(np.unique(cuts["channel"]), row["channels"]).sum()
    decoded_bytes = copies * decoded_sizes(row).item() / samples
    most_samples, most_gap = _ROOM * capacity.size / file_bytes, _GAP_BYTES / file_bytes
    start = span_first = span_end = span_work = 0
    columns = cuts["first"], cuts["end"], work_of_cuts(batches.setting, cuts, row)

    def fits(length: int, work: int) -> bool:
        total = length * decoded_bytes + work
        return bool(length <= most_samples and total <= _ROOM * capacity.work)

    for i, (first, end, work) in enumerate(np.transpose(columns).tolist()):
        is_near = first - span_end <= most_gap
        if i and not (is_near and fits(max(end, span_end) - span_first, span_work + work)):
            yield slice(start, i), fits(span_end - span_first, span_work)
            start = i
        if i == start:
            span_first, span_end, span_work = first, end, 0
        span_end, span_work = max(span_end, end), span_work + work
    if len(cuts):
        yield slice(start, len(cuts)), fits(span_end - span_first, span_work)


def _section(file: AudioFile, header: Header, first: int, end: int) -> Section:
    return find_section(file, header, first, end, slack=(end - first) // _SLACK)


def _read(batches: GpuBatches, shard: Shard, spans: list[_Span]) -> EncodedBatch:
    shard.check()
    with _reading(shard, [span.file for span in spans]):
        buffer = batches.buffer("files", sum(span.section.slot_size for span in spans))
        headers, start = [], 0
        for file, header, section, _ in spans:
            read_section(file, section, buffer[start:])
            headers.append(section.header(header, start))
            start += section.slot_size
    return EncodedBatch(buffer, rows_for(headers))


def _take_spans(batches: GpuBatches, shard: Shard, spans: list[_Span]) -> None:
    cuts = np.concatenate([span.cuts for span in spans])
    cuts["row"] = np.repeat(np.arange(len(spans)), [len(span.cuts) for span in spans])
    with suppress(*_DECLINED):
        batches.take(shard, _read(batches, shard, spans), cuts)


def _take_long(
    batches: GpuBatches, shard: Shard, file: AudioFile, header: Header, cut: np.void
) -> None:
    """Several threads read, decode and compute its pieces."""
    entry, _, first, end, channel = cut.item()

    def sections() -> Iterator[tuple[Piece, Section]]:
        """Together they leave out no byte."""
        last = None
        for piece in pieces_of(setting, shape, width):
            with _reading(shard, [file]):
                section = _section(file, header, first + piece.start, first + piece.end)
            if last and not section.start.offset <= last.end.offset <= section.end.offset:
                raise ClipError("its frames are not in order")
            yield piece, (last := section)

    def raw_rows(piece: Piece, section: Section) -> None:
        batch = _read(batches, shard, [_Span(file, header, section, np.array([cut]))])
        batch.files["channel"] = channel
        with batches.decoded(shard, batch) as (lane, decoded):
            if not len(decoded.clips):
                raise ClipError("a section is not sound")
            clips = long.clips_of(piece, decoded.clips, section.start.sample - first)
            rows = batches.engine.features_of(lane, decoded.samples, clips, Want.RAW_ROWS).rows
        long.keep(piece, clips, rows)

    shape = Shape(int(clips_per_file(channel, header.channels)), end - first, header.sample_rate)
    width, setting = header.channels * -(-header.depth // 8), batches.setting
    with closing(LongRecording(shard, setting, batches.encoder, entry, shape)) as long:
        setting.helpers.for_each(lambda pair: raw_rows(*pair), sections())
        long.finish()
    shard.decoded_on_gpu[entry] = True
