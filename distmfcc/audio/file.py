"""An open audio file, and a view of it with another header."""

import io
import os
import stat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import ClipError

_WHOLE_FILE_BYTES = 1 << 20
_READ_AHEAD_BYTES = 16 << 10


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
        os.close(self.descriptor)

    def read(self, offset: int, count: int) -> bytes:
        """Fewer than `count` bytes only at the end of the file."""
        start, end = self._keep(offset, count)
        return self._kept[start:end]

    def find(self, wanted: bytes, offset: int) -> int:
        """Where `wanted` first lies from `offset` on, or -1."""
        while offset + len(wanted) <= self.size:
            start, _ = self._keep(offset, len(wanted))
            if (found := self._kept.find(wanted, start, self.size - self._kept_at)) >= 0:
                return self._kept_at + found
            offset = max(offset + 1, self._kept_at + len(self._kept) - len(wanted) + 1)
            start, end = self._keep(offset, _WHOLE_FILE_BYTES)
            if min(end, len(self._kept)) - start < len(wanted):
                break
        return -1

    def read_into(self, buffer: Any, offset: int) -> int:
        """Fills `buffer` as far as the file goes, and returns the number of bytes."""
        view, filled = np.frombuffer(buffer, np.uint8), 0
        if offset >= self._kept_at:
            kept = np.frombuffer(self._kept, np.uint8)[offset - self._kept_at :][: len(view)]
            view[: len(kept)], filled = kept, len(kept)  # NumPy copies without the GIL
        return filled + self.read_past_cache(view[filled:], offset + filled)

    def read_past_cache(self, view: NDArray[np.uint8], offset: int) -> int:
        """The same, but any thread may call it at any time."""
        filled = 0
        while filled < len(view):
            count = os.preadv(self.descriptor, [view[filled:].data], offset + filled)
            if count == 0:
                break
            filled += count
        return filled

    def _keep(self, offset: int, count: int) -> tuple[int, int]:
        """Reads these bytes unless they are kept already, and returns their bounds in `_kept`."""
        end = min(offset + count, self.size)
        if end <= offset:
            return 0, 0
        if offset < self._kept_at or end > self._kept_at + len(self._kept):
            self._kept, self._kept_at = b"", offset
            wanted = max(end - offset, _READ_AHEAD_BYTES)
            while len(self._kept) < end - offset:  # some file systems give less than was asked
                more = os.pread(self.descriptor, wanted, offset + len(self._kept))
                if not more:
                    break
                self._kept += more
        return offset - self._kept_at, end - self._kept_at


class Repair(NamedTuple):
    """A sound header, and the range of the file that it describes."""

    header: bytes
    start: int
    end: int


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
