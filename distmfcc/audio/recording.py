"""A file of any format on the CPU, which gives excerpts of its samples.

Excerpts that are asked for in the order of their starts have each sample decoded once.
"""

import math
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.codecs import Stream, open_stream
from distmfcc.audio.file import AudioFile, LocalFile, new_descriptor, write_scratch
from distmfcc.audio.header import check_rate, read_header
from distmfcc.audio.native import NativeStream, dtype_of
from distmfcc.audio.parsing import Codec, Header, OtherFormat
from distmfcc.audio.sections import checked_for_seeking, find_section, has_sections
from distmfcc.basics.retries import scratch_errors
from distmfcc.errors import ClipError

Bytes = NDArray[np.uint8]

_STEP_VALUES = 1 << 18
_MOST_VALUES_AT_ONCE = 1 << 20  # so that a long recording is not taken for a hang
_SPARE_SAMPLES = 8192  # a stated length is often a few frames off


class Recording:
    """Whatever is wrong with the file raises ClipError. It closes the file with itself."""

    format: str
    rate: int
    channels: int
    dtype: np.dtype[Any]
    samples: int | None
    """None until a decoder has come to the end."""
    expected_samples: int
    """0 if the file does not say."""

    def __init__(self, file: AudioFile) -> None:
        self._file = file
        self._header: Header | None = None
        self._stream: Stream | NativeStream | None = None
        self._held: NDArray[Any] = np.empty(0)
        """The last samples that were decoded, which end at `_position`."""
        self._position = 0
        self.can_seek = False
        self._failure: ClipError | OSError | None = None

    def read_header(self) -> None:
        """Sets the attributes."""
        try:
            header = self._header = read_header(self._file)
            self.format = "FLAC" if header.codec == Codec.FLAC else "WAV"
            self.rate, self.channels = header.sample_rate, header.channels
            self.dtype, self.expected_samples = dtype_of(header), header.samples
            self.samples, self.can_seek = header.samples, has_sections(header)
            if not self.can_seek:
                self.open_whole()
        except OtherFormat:
            self.download()
            stream = self._stream = open_stream(self._file)
            self.format, self.rate, self.channels = stream.name, stream.rate, stream.channels
            self.dtype, self.expected_samples = stream.dtype, stream.expected_samples
            self.samples = None
            check_rate(self.rate)
        self.drop_samples()

    def open_whole(self) -> None:
        """Checks all of a FLAC or WAV file, to be read from start to end rather than by seeking."""
        if self._header and not self._stream:
            self.download()
            stream = self._stream = NativeStream(self._file, self._header)
            self.samples, self.expected_samples = stream.samples, stream.samples
            self.can_seek = False

    def open_for_seeking(self) -> None:
        """If it can seek."""
        if self._header and self.can_seek:
            self._header = checked_for_seeking(self._file, self._header)

    def download(self) -> None:
        """Trades many small requests for a nameless copy."""
        if self._file.is_remote:
            remote, self._file = self._file, LocalFile(new_descriptor(self._file))
            self._file.on_read = remote.on_read

    def close(self) -> None:
        self._close_stream()
        self._file.close()

    def excerpt(
        self, first: int, end: int, check: Callable[[], None], space: Bytes | None = None
    ) -> NDArray[Any]:
        """(samples, channels), with fewer only at the end. `check` is called as it gets on.

        It decodes into `space` if that is large enough, and counts on it until `own_samples`.
        """
        end = end if self.samples is None else min(end, self.samples)
        if first >= end:
            return self._held[:0]
        skipped = first - (self._position - len(self._held))
        if skipped < 0 or end > self._position:
            held = self._held[skipped:] if skipped >= 0 else self._held[:0]
            self._held = held[:0]  # in case decoding fails
            self._held, skipped = self._decode(held, first + len(held), end, check, space), 0
        return self._held[skipped:][: end - first]

    def likely_samples(self) -> int:
        """Nearly always exact, or 0."""
        if self.samples is not None:
            return self.samples
        with self._lasting_failure() as stream:
            return stream.likely_samples() if isinstance(stream, Stream) else 0

    def own_samples(self) -> None:
        self._held = self._held.copy()

    def drop_samples(self) -> None:
        self._held = np.empty((0, self.channels), self.dtype)

    def spill(self, first: int, end: int, folder: str | None, check: Callable[[], None]) -> None:
        """Decodes a stretch into a file, to be read instead. It can then seek, and has a length."""
        step, width = _STEP_VALUES // self.channels, self.channels * self.dtype.itemsize
        with scratch_errors(folder):
            scratch = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        with scratch:
            while len(block := self.excerpt(first, min(first + step, end), check)):
                write_scratch(scratch.fileno(), block, first * width, folder)
                first += len(block)
            spilled = LocalFile(os.dup(scratch.fileno()))
        self.close()
        self._file = spilled
        samples = self.samples = first if self.samples is None else self.samples
        codec = Codec.INTEGERS if self.dtype.kind == "i" else Codec.FLOATS
        layout = codec, self.rate, self.channels, 8 * self.dtype.itemsize
        self._header = Header(*layout, samples, 0, samples * width, 0, 0, 0, 0, 0, 0)
        self.can_seek = True

    def _decode(
        self,
        held: NDArray[Any],
        start: int,
        end: int,
        check: Callable[[], None],
        space: Bytes | None,
    ) -> NDArray[Any]:
        """`held`, and then the samples from `start` to `end` or beyond."""
        if self.can_seek:
            assert self._header is not None
            self._close_stream()
            section = find_section(self._file, self._header, start, end)
            self._stream = NativeStream.of_section(self._file, self._header, section)
            self._position, end = section.start.sample, section.end.sample
        elif start < self._position:
            self._close_stream()
            self._position, header = 0, self._header
            self._stream = NativeStream(self._file, header) if header else open_stream(self._file)
        step = _STEP_VALUES // self.channels
        while self._position < start and self._position != self.samples:
            shape = min(step, start - self._position), self.channels
            self._read(np.empty(shape, self.dtype), check)
        while True:
            likely = max(self.expected_samples - self._position + _SPARE_SAMPLES, 0)
            count = min(end - self._position, likely or max(len(held), step))
            shape = len(held) + count, self.channels
            fits = space is not None and math.prod(shape) * self.dtype.itemsize <= len(space)
            out = np.ndarray(shape, self.dtype, space if fits else None)
            out[: len(held)] = held
            held = out[: len(held) + self._read(out[len(held) :], check)]
            if self._position in (end, self.samples):
                return held

    def _read(self, out: NDArray[Any], check: Callable[[], None]) -> int:
        done, most = 0, _MOST_VALUES_AT_ONCE // self.channels
        with self._lasting_failure() as stream:
            while done < len(out) and self._position != self.samples:
                check()
                part = out[done : done + most]
                count = stream.read_into(part)
                done, self._position = done + count, self._position + count
                if count < len(part):
                    self.samples = self._position
        return done

    @contextmanager
    def _lasting_failure(self) -> Iterator[Stream | NativeStream]:
        """A stream cannot go on after an error."""
        if self._failure:
            raise self._failure.with_traceback(None)
        assert self._stream is not None
        try:
            yield self._stream
        except (ClipError, OSError) as error:
            self._failure = error
            raise

    def _close_stream(self) -> None:
        if self._stream:
            self._stream.close()
        self._stream = self._failure = None
