"""An open audio file, and what its header says."""

import io
import os
import re
import stat
from typing import Any, NamedTuple

import numpy as np

from distmfcc.errors import ClipError

FLAC_START = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22")
_WAV_START = re.compile(rb"WAVE(?:fmt |JUNK|ds64|bext|LIST)")
_START_BYTES = 8

_WHOLE_FILE_BYTES = 1 << 20
_READ_AHEAD_BYTES = 16 << 10
_ID3_HEADER_BYTES = 10
_MAX_ID3_TAGS = 16


class AudioFile:
    """Random access to a file's bytes. The last read is kept, and often serves the next."""

    def __init__(self, path: bytes, listed_size: int = 0) -> None:
        """A small file that still has its `listed_size` is read whole, in one system call."""
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._kept, self._kept_at, self.size = b"", 0, listed_size
        try:
            if 0 < listed_size <= _WHOLE_FILE_BYTES:
                self._kept = os.pread(self.descriptor, listed_size + 1, 0)
            if not 0 < len(self._kept) == listed_size:
                status = os.fstat(self.descriptor)
                if not stat.S_ISREG(status.st_mode):
                    raise ClipError("not a regular file. Save the audio to one")
                self.size = status.st_size
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.give_up_descriptor())

    def give_up_descriptor(self) -> int:
        """The caller must close it, and this object can read no more."""
        descriptor, self.descriptor = self.descriptor, -1
        return descriptor

    def read(self, offset: int, count: int) -> bytes:
        """Fewer than `count` bytes only at the end of the file."""
        end = min(offset + count, self.size)
        if end <= offset:
            return b""
        if offset < self._kept_at or end > self._kept_at + len(self._kept):
            self._kept, self._kept_at = b"", offset
            wanted = max(end - offset, _READ_AHEAD_BYTES)
            while len(self._kept) < end - offset:  # some file systems give less than was asked
                more = os.pread(self.descriptor, wanted, offset + len(self._kept))
                if not more:
                    break
                self._kept += more
        return self._kept[offset - self._kept_at : end - self._kept_at]

    def read_into(self, buffer: Any, offset: int) -> int:
        """Fills `buffer` as far as the file goes, and returns the number of bytes."""
        view, filled = np.frombuffer(buffer, np.uint8), 0
        if offset >= self._kept_at:
            kept = np.frombuffer(self._kept, np.uint8)[offset - self._kept_at :][: len(view)]
            view[: len(kept)], filled = kept, len(kept)  # NumPy copies without the GIL
        while filled < len(view):
            count = os.preadv(self.descriptor, [view[filled:].data], offset + filled)
            if count == 0:
                break
            filled += count
        return filled

    def refuse_second_file(self, offset: int) -> None:
        """Decoders stop after the first of two joined files, or play the second one's header."""
        for start in range(offset, self.size, _WHOLE_FILE_BYTES):
            data = self.read(start, _WHOLE_FILE_BYTES + _START_BYTES)
            if FLAC_START.search(data) or _WAV_START.search(data):
                raise ClipError("two files are joined in this one. Split it, or join them with sox")

    def start_after_tags(self) -> int:
        """Where the audio container begins. Taggers put ID3v2 in front of any format."""
        start = 0
        for _ in range(_MAX_ID3_TAGS):
            header = self.read(start, _ID3_HEADER_BYTES)
            if len(header) < _ID3_HEADER_BYTES or not header.startswith(b"ID3"):
                break
            body = sum((byte & 0x7F) << 7 * i for i, byte in enumerate(reversed(header[6:])))
            has_footer = bool(header[5] & 0x10)
            start += body + _ID3_HEADER_BYTES * (1 + has_footer)
        return start


class Repair(NamedTuple):
    """A sound header, and the range of the file that it describes."""

    header: bytes
    start: int
    end: int


class Header(NamedTuple):
    """Facts about a file that have been checked against its bytes."""

    sample_rate: int
    channels: int
    samples: int | None
    """In each channel. None for block codecs, where the decoder counts them."""
    fits_int16: bool
    raw_int16_offset: int | None = None
    """Where the samples start, if they are mono, little-endian and 16-bit already."""
    repair: Repair | None = None
    """What libsndfile must read, if it would misread the file itself."""


class RepairedFile(io.RawIOBase):
    """A repair, as a file."""

    def __init__(self, file: AudioFile, repair: Repair) -> None:
        self._file = file
        self._repair = repair
        self._size = len(repair.header) + repair.end - repair.start
        self._position = 0

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        self._position = max(0, origins[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer)[: max(0, self._size - self._position)]
        header = self._repair.header[self._position : self._position + len(view)]
        view[: len(header)] = header
        offset = self._repair.start + max(0, self._position - len(self._repair.header))
        count = len(header) + self._file.read_into(view[len(header) :], offset)
        self._position += count
        return count
