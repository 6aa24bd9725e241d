"""An open audio file, wherever its bytes lie, and a view of it with another header."""

import io
import os
import stat
import tempfile
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.retries import scratch_errors
from distmfcc.errors import ClipError

_WHOLE_FILE_BYTES = 1 << 20
_READ_AHEAD_BYTES = 16 << 10
_COPY_BYTES = 16 << 20
_MOST_BYTES_IN_MEMORY = 128 << 20


class AudioFile:
    """Random access to a recording's bytes. The last read is kept, and often serves the next."""

    descriptor: int | None = None
    """Of a file that holds these bytes and no others, if there is one."""
    is_remote = False
    """Whether each read is a request."""
    bytes_read = 0
    on_read: Callable[[int], None] | None = None
    """Is told how many bytes each read gave."""

    def __init__(self, size: int, read: Callable[[int, int], bytes], head: bytes = b"") -> None:
        """`read` takes a count and an offset, and may give less. `head` has been read already."""
        self.size, self._read = size, read
        self._kept, self._kept_at = head, 0

    @staticmethod
    def of_bytes(content: bytes) -> "AudioFile":
        return AudioFile(len(content), lambda count, at: content[at : at + count], content)

    def close(self) -> None:
        self._kept = b""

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
        view, filled = view[: max(0, self.size - offset)], 0
        while filled < len(view) and (count := self._read_part(view[filled:], offset + filled)):
            filled += count
            self._count(count)
        return filled

    def _count(self, count: int) -> None:
        self.bytes_read += count
        if self.on_read:
            self.on_read(count)

    def _read_part(self, view: NDArray[np.uint8], offset: int) -> int:
        part = np.frombuffer(self._read(len(view), offset), np.uint8)
        view[: len(part)] = part
        return len(part)

    def _keep(self, offset: int, count: int) -> tuple[int, int]:
        """Reads these bytes unless they are kept already, and returns their bounds in `_kept`."""
        end = min(offset + count, self.size)
        if end <= offset:
            return 0, 0
        if offset < self._kept_at or end > self._kept_at + len(self._kept):
            self._kept, self._kept_at = b"", offset
            wanted = min(max(end - offset, _READ_AHEAD_BYTES), self.size - offset)
            while len(self._kept) < end - offset:  # some file systems give less than was asked
                more = self._read(wanted - len(self._kept), offset + len(self._kept))
                if not more:
                    break
                self._kept += more
                self._count(len(more))
        return offset - self._kept_at, end - self._kept_at


class LocalFile(AudioFile):
    def __init__(self, path: bytes | int, listed_size: int = 0, offset: int = -1) -> None:
        """With an `offset`, it is the member of an archive. A descriptor becomes this file's own.

        A small file that still has its `listed_size` is read whole, in one system call.
        """
        # Without O_NONBLOCK, opening a named pipe would wait for a writer.
        opened = path if isinstance(path, int) else os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        self._opened, self._base = opened, max(offset, 0)
        head, size, is_member = b"", listed_size, offset >= 0
        try:
            if 0 < size <= _WHOLE_FILE_BYTES:
                head = os.pread(opened, size + (not is_member), self._base)
            if not 0 < len(head) == size:
                status = os.fstat(opened)
                if not stat.S_ISREG(status.st_mode):
                    raise ClipError("not a regular file. Save the audio to one")
                if is_member and offset + size > status.st_size:
                    raise ClipError("truncated: its archive ends early. Copy or download it again")
                size = size if is_member else status.st_size
        except BaseException:
            os.close(opened)
            raise
        base = self._base
        super().__init__(size, lambda count, at: os.pread(opened, count, base + at), head)
        self.descriptor = None if is_member else opened

    def close(self) -> None:
        os.close(self._opened)

    def _read_part(self, view: NDArray[np.uint8], offset: int) -> int:
        return os.preadv(self._opened, [view.data], self._base + offset)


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


def new_descriptor(file: AudioFile, repair: Repair | None = None) -> int:
    """Of the file or its repair, at the start, for a library to read without the GIL and close.

    Unless it is a whole local file, that takes a nameless copy.
    """
    repair = repair or Repair(b"", 0, file.size)
    if file.descriptor is not None and repair == (b"", 0, file.size):
        os.lseek(file.descriptor, 0, os.SEEK_SET)
        return os.dup(file.descriptor)
    with scratch_errors():
        copy = nameless_file(in_memory=repair.end - repair.start <= _MOST_BYTES_IN_MEMORY)
    with copy:
        write_scratch(copy.fileno(), repair.header, 0)
        for at in range(repair.start, repair.end, _COPY_BYTES):
            part = file.read(at, min(_COPY_BYTES, repair.end - at))
            write_scratch(copy.fileno(), part, len(repair.header) + at - repair.start)
        return os.dup(copy.fileno())


def write_scratch(descriptor: int, data: Any, offset: int, folder: str | None = None) -> None:
    """All of it, or ScratchError. The descriptor's position stays as it is."""
    left = memoryview(data).cast("B")
    with scratch_errors(folder):
        while left:
            count = os.pwrite(descriptor, left, offset)
            left, offset = left[count:], offset + count


def nameless_file(in_memory: bool) -> BinaryIO:
    if in_memory and hasattr(os, "memfd_create"):
        return open(os.memfd_create("audio"), "wb")
    return tempfile.TemporaryFile()
