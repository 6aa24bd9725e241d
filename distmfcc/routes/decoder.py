"""Decodes files into batches on the CPU. It decides that a clip has failed, and why."""

import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import groupby, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Batch, Clips, aligned
from distmfcc.audio.channels import check_channel, clips_and_encoding, take_channel
from distmfcc.audio.parsing import NO_SAMPLES
from distmfcc.audio.recording import Recording
from distmfcc.basics.stages import StageClock
from distmfcc.errors import ClipError
from distmfcc.routes.pieces import Piece, Shape, pieces_of
from distmfcc.routes.pulse import Pulse
from distmfcc.routes.setting import Sizing
from distmfcc.sources.clips import Files
from distmfcc.sources.cuts import Cut, cuts_of
from distmfcc.sources.fetch import Fetched, ReadRange, open_file
from distmfcc.sources.segments import misfit_reason

_BYTES_PER_SEEK = 8 << 20  # a download of this takes as long as the requests that find a segment
_BLAMED = (ClipError, OSError)


class Lot(NamedTuple):
    files: Files
    fetched: Fetched
    scratch_folder: str | None


class Filled(NamedTuple):
    """A batch, which lasts until the next step is drawn."""

    data: NDArray[np.uint8]
    clips: Clips
    entries: list[int]
    piece: Piece | None = None


class Long(NamedTuple):
    """An entry too long for a batch. Its pieces follow, unless it fails or starts anew."""

    entry: int
    shape: Shape
    pieces: int


class Failed(NamedTuple):
    entries: range
    error: ClipError | OSError


Step = Filled | Long | Failed
Steps = Generator[Step, None, None]


class Decoder:
    """Whenever a library may be at work, `pulse` names the entry."""

    def __init__(
        self, sizing: Sizing, buffer: NDArray[np.uint8], pulse: Pulse, read_range: ReadRange
    ) -> None:
        self._sizing, self._buffer, self._pulse = sizing, buffer, pulse
        self._read_range = read_range
        self._batch, self._entries = Batch(buffer, sizing.capacity.work), list[int]()

    def steps(self, lot: Lot, clock: StageClock) -> Steps:
        self._batch.clear()
        self._entries, self._lot, self._clock = [], lot, clock
        for first in range(0, len(lot.files), self._sizing.files_at_a_time):
            with ExitStack() as open_files:
                group = range(len(lot.files))[first:][: self._sizing.files_at_a_time]
                ready, failed = self._open_group(group, open_files)
                yield from failed
                for recording, cuts in ready:
                    reach = max(cut.end if cut.end >= 0 else sys.maxsize for cut in cuts)
                    for cut, following in zip_longest(cuts, cuts[1:]):
                        try:
                            self._pulse.turn_to(cut.entry)
                            for step in self._take(recording, cut, following, reach):
                                yield step
                                self._pulse.turn_to(cut.entry)
                        except _BLAMED as error:
                            yield Failed(range(cut.entry, cut.entry + 1), error)
                    recording.drop_samples()
            self._pulse.rest()
        yield from self._hand_over()

    def _open_group(
        self, positions: range, open_files: ExitStack
    ) -> tuple[list[tuple[Recording, list[Cut]]], list[Failed]]:
        """Takes a few files through each step together."""
        (files, fetched, _), failed = self._lot, list[Failed]()
        recordings: dict[int, Recording] = {}
        cuts: dict[int, list[Cut]] = {}

        def for_each(step: Callable[[int], None], among: Any) -> None:
            for at in list(among):
                self._pulse.turn_to(files.bounds.item(at))
                try:
                    step(at)
                except _BLAMED as error:
                    recordings.pop(at, None)
                    entries = range(*files.bounds[at : at + 2])
                    failed.append(Failed(entries, error))

        def open_one(at: int) -> None:
            file = open_file(files, at, fetched, self._pulse.beat, self._read_range)
            file.on_read = self._pulse.for_reads(file.size)
            recordings[at] = Recording(file)
            open_files.push(partial(close, recordings[at], files.bounds.item(at)))
            if file.is_remote and files.entries_in(at) * _BYTES_PER_SEEK > file.size:
                recordings[at].download()

        def close(recording: Recording, entry: int, raised: object, *_: object) -> None:
            if not raised:
                self._pulse.turn_to(entry)
            recording.close()

        def choose_reading(at: int) -> None:
            samples = recordings[at].samples or 0
            if not any(cut.first or 0 <= cut.end < samples for cut in cuts[at]):
                recordings[at].open_whole()
            else:
                recordings[at].open_for_seeking()

        with self._clock.timing("read"):
            for_each(open_one, positions)
        with self._clock.timing("decode"):
            for_each(lambda at: recordings[at].read_header(), recordings)
            table = np.array([(at, each.rate) for at, each in recordings.items()], np.int64)
            found = cuts_of(files, self._sizing.audio, *table.reshape(-1, 2).T).tolist()
            by_file = groupby(map(Cut._make, found), lambda cut: cut.row)
            cuts.update((at, list(own)) for at, (_, own) in zip(recordings, by_file, strict=True))
            for_each(choose_reading, recordings)
        return [(recording, cuts[at]) for at, recording in recordings.items()], failed

    def _take(
        self, recording: Recording, cut: Cut, following: Cut | None, reach: int
    ) -> Iterator[Step]:
        """No cut of this recording goes beyond `reach`."""
        check_channel(cut.channel, recording.channels)
        count, encoding = clips_and_encoding(cut.channel, recording.channels, recording.dtype)
        with self._clock.timing("decode"):
            samples = self._excerpt(recording, cut, following)
        batch, length = self._batch, 0 if samples is None else len(samples)
        size = length * encoding.dtype.itemsize
        work = count * self._sizing.work_of(length, recording.rate)
        if samples is None or not batch.has_room(count, size, work):
            yield from self._hand_over()
        if samples is None or not batch.has_room(count, size, work):
            recording.own_samples()
            yield from self._take_long(recording, cut, _is_apart(cut, following), reach)
            return
        with self._clock.timing("decode"):
            out = batch.free_space(count, length, encoding)
            take_channel(out, samples, cut.channel, cut.first)
        batch.add(out, recording.rate, work)
        self._entries += [cut.entry] * count

    def _excerpt(
        self, recording: Recording, cut: Cut, following: Cut | None
    ) -> NDArray[Any] | None:
        """None if it is larger than a batch."""
        most = len(self._buffer) // (recording.channels * recording.dtype.itemsize)
        end = _end_of(recording, cut)
        if end is not None and end - cut.first > most:
            return None
        end = cut.first + most + 1 if end is None else end
        # Mono samples that no other cut needs are decoded where they are to lie.
        in_place = recording.channels == 1 and _is_apart(cut, following)
        in_place &= not (following and recording.can_seek)  # a section goes beyond its cut
        space = self._buffer[len(self._batch.data) :] if in_place else None
        samples = recording.excerpt(cut.first, end, self._pulse.beat, space)
        if len(samples) < end - cut.first:
            _end_of(recording, cut)
        return samples if len(samples) <= most else None

    def _take_long(
        self, recording: Recording, cut: Cut, is_apart: bool, reach: int
    ) -> Iterator[Step]:
        """Pieces depend on the length. If a file's own figure is wrong, it is decoded again."""
        if not recording.can_seek:
            likely = recording.likely_samples() if is_apart else 0
            if likely and not misfit_reason(cut.first, cut.end, likely, recording.rate):
                ends_there = not 0 <= cut.end <= likely
                end = likely if ends_there else cut.end
                if (yield from self._pieces(recording, cut, end, ends_there)):
                    return
            with self._clock.timing("decode"):
                recording.spill(cut.first, reach, self._lot.scratch_folder, self._pulse.beat)
        if not (yield from self._pieces(recording, cut, _end_of(recording, cut) or 0, False)):
            raise ClipError("it changed while it was being read. Run the job again")

    def _pieces(
        self, recording: Recording, cut: Cut, end: int, ends_there: bool
    ) -> Generator[Step, None, bool]:
        """Breaks off with False if the recording ends earlier, or not where it should."""
        count, encoding = clips_and_encoding(cut.channel, recording.channels, recording.dtype)
        shape = Shape(count, end - cut.first, recording.rate)
        pieces = pieces_of(self._sizing, shape, recording.channels * encoding.dtype.itemsize)
        yield Long(cut.entry, shape, len(pieces))
        for piece in pieces:
            length, first = piece.end - piece.start, cut.first + piece.start
            size = count * aligned(length * encoding.dtype.itemsize)
            batch = Batch(self._buffer if size <= len(self._buffer) else np.empty(size, "u1"), 0)
            out = batch.free_space(count, length, encoding)
            one_more = ends_there and piece is pieces[-1]
            with self._clock.timing("decode"):
                samples = recording.excerpt(first, first + length + one_more, self._pulse.beat)
                if len(samples) != length:
                    return False
                take_channel(out, samples, cut.channel, first)
            batch.add(out, recording.rate, 0)
            yield Filled(batch.data, batch.clips, [cut.entry] * count, piece)
        return True

    def _hand_over(self) -> Iterator[Filled]:
        if self._entries:
            yield Filled(self._batch.data, self._batch.clips, self._entries)
            self._batch.clear()
            self._entries = []


def _is_apart(cut: Cut, following: Cut | None) -> bool:
    return not following or 0 <= cut.end <= following.first


def _end_of(recording: Recording, cut: Cut) -> int | None:
    """As far as it is known. Raises ClipError for a cut that the recording cannot give."""
    samples = recording.samples
    if samples == 0:
        raise ClipError(NO_SAMPLES)
    if reason := misfit_reason(cut.first, cut.end, samples, recording.rate):
        raise ClipError(reason)
    if samples is None:
        return None if cut.end < 0 else cut.end
    return samples if cut.end < 0 else min(cut.end, samples)
