"""Decodes through libsndfile, with as few calls as can be, since each gives up the GIL.

`soundfile.SoundFile` opens one file at a time in the whole process, and seeks around every read,
which changes MP3's samples. So this calls the C functions that soundfile has loaded.
"""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from numpy.typing import NDArray
from soundfile import _ffi, _snd

from distmfcc.audio.codecs.stream import FLOAT32, INT16, Stream, damaged
from distmfcc.audio.file import AudioFile, Repair, new_descriptor
from distmfcc.audio.read_errors import READ_ERRORS
from distmfcc.errors import ClipError

_LOUD = nullcontext()
_SUBTYPES_OF_16_BITS = (0x01, 0x02, 0x05, 0x10, 0x11, 0x40, 0x41, 0x50, 0x51, 0x70)
"""PCM, mu-law, A-law, DWVW, DPCM and ALAC, as sndfile.h numbers them."""


class NotOpened(ClipError):
    """libsndfile does not take this header."""


class LibsndfileStream(Stream):
    """Gives `expected_samples` samples, which the caller may lower, or raises."""

    spare_samples = 0
    """By how many the audio may fall short."""

    def __init__(
        self, descriptor: int, name: str, guard: AbstractContextManager[None] = _LOUD
    ) -> None:
        """libsndfile closes the descriptor, also on errors. Calls are made within `guard`."""
        info = _ffi.new("SF_INFO*")
        try:
            with guard, READ_ERRORS:
                self._handle = _snd.sf_open_fd(descriptor, _snd.SFM_READ, info, True)
        except OSError:
            self.close()
            raise
        if not self._handle:  # its reason is a global, which other threads overwrite
            raise NotOpened(
                f"the {name} header is damaged, or of a kind that is not supported. "
                "Copy it again, or convert it to FLAC"
            )
        self.name, self.rate, self.channels = name, info.samplerate, info.channels
        self.dtype = INT16 if info.format & 0xFFFF in _SUBTYPES_OF_16_BITS else FLOAT32
        self.expected_samples, self._done, self._guard = info.frames, 0, guard

    def rewind(self) -> None:
        """As `soundfile.read` does before it reads."""
        with self._guard, READ_ERRORS:
            _snd.sf_seek(self._handle, 0, 0)

    def read_into(self, out: NDArray[Any]) -> int:
        if out.dtype != self.dtype or out.shape[1] != self.channels:
            raise ValueError(f"{self.channels} channels of {self.dtype} do not fit this array")
        wanted = min(len(out), self.expected_samples - self._done)
        if not wanted:
            return 0
        is_int16 = self.dtype == INT16
        read = _snd.sf_readf_short if is_int16 else _snd.sf_readf_float
        buffer = _ffi.from_buffer("short[]" if is_int16 else "float[]", out, True)
        with self._guard, READ_ERRORS:
            count = max(0, int(read(self._handle, buffer, wanted)))
        self._done += count
        if count < wanted:
            is_short = self._done + self.spare_samples < self.expected_samples
            if is_short or _snd.sf_error(self._handle):
                raise damaged(
                    f"{self.name} decoding stopped after {self._done:,} of "
                    f"{self.expected_samples:,} samples"
                )
            self.expected_samples = self._done
        return count

    def likely_samples(self) -> int:
        return self.expected_samples

    def close(self) -> None:
        handle, self._handle = self._handle, _ffi.NULL
        if handle:
            _snd.sf_close(handle)


@contextmanager
def own_copy(file: AudioFile, start: int, end: int) -> Iterator[int]:
    """A descriptor that may be written to. With a header, it is never that of the file itself."""
    descriptor = new_descriptor(file, Repair(file.read(start, 1), start + 1, end))
    try:
        yield descriptor
    finally:
        os.close(descriptor)
