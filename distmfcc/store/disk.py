"""The backend for file systems. Reads keep no threads or open files, so they survive a fork."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from distmfcc.remote.threads import in_flight
from distmfcc.store import PARTIAL, disk_lock

_WRITES_IN_TURN = 256

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Disk:
    def read(self, path: Path) -> bytes:
        return path.read_bytes()

    def read_range(self, path: Path, offset: int, size: int) -> bytes:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, offset)
        finally:
            os.close(descriptor)

    def read_end(self, path: Path, size: int) -> bytes:
        with open(path, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, max(0, file.seek(0, os.SEEK_END) - size))

    def read_blocks(self, path: Path, offsets: list[int], size: int) -> Iterator[NDArray[np.uint8]]:
        buffer = np.empty(size, np.uint8)
        descriptor = os.open(path, os.O_RDONLY)
        try:
            for offset in offsets:
                count = os.preadv(descriptor, [buffer.data], offset)
                yield buffer if count == size else buffer[:count]
        finally:
            os.close(descriptor)

    def map(self, request: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        return map(request, items)

    def do_all(self, request: Callable[[_Item], None], items: Iterable[_Item]) -> None:
        for item in items:
            request(item)

    def is_file(self, path: Path) -> bool:
        return path.is_file()

    def exists(self, path: Path) -> bool:
        return os.path.lexists(path)

    def names(self, folder: Path) -> list[str]:
        try:
            return os.listdir(folder)
        except FileNotFoundError:
            return []

    def folders_with(self, folder: Path, name: str) -> Iterator[str]:
        return (each for each in self.names(folder) if os.path.exists(f"{folder}/{each}/{name}"))

    def make_folder(self, folder: Path) -> None:
        new = list(takewhile(lambda each: not each.is_dir(), [folder, *folder.parents]))
        folder.mkdir(parents=True, exist_ok=True)
        with suppress(PermissionError):  # one may write in a folder that one may not read
            self.sync(*(each.parent for each in new))

    def claim(self, folder: Path) -> bool:
        try:
            os.mkdir(folder)
        except FileExistsError:
            return False
        return True

    def write_files(self, folder: Path, files: Iterable[tuple[str, bytes]]) -> None:
        def write(file: tuple[str, bytes]) -> Path:
            _replace(folder / file[0], file[1])
            return Path(file[0])

        # Threads overlap the waits of a large index. A small one must do without, as Python
        # 3.12.0 to 3.12.2 start none once the script has ended.
        pending = iter(files)
        written = list(map(write, islice(pending, _WRITES_IN_TURN)))
        written += in_flight(write, pending, lambda file: len(file[1]))
        self.sync(*{folder / each for name in written for each in name.parents})

    def write_new(self, path: Path, parts: Sequence[bytes | memoryview]) -> None:
        with path.open("xb") as file:
            written = os.writev(file.fileno(), parts)
            if written < sum(map(len, parts)):  # a second try goes on, or says why it cannot
                file.write(b"".join(parts)[written:])
                file.flush()
            os.fsync(file.fileno())
        self.sync(path.parent)

    def sync(self, *folders: Path) -> None:
        for folder in folders:
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)

    def remove_files(self, folder: Path, names: Sequence[str]) -> None:
        for name in names:
            (folder / name).unlink(missing_ok=True)

    def remove_folder(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)

    def lock(self, folder: Path) -> AbstractContextManager[Callable[[], None]]:
        return disk_lock.held(folder)

    def is_locked(self, folder: Path) -> bool:
        return disk_lock.is_taken(folder)


def _replace(path: Path, content: bytes) -> None:
    """The temporary name is unique, since two runs of a task may write its record at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{uuid.uuid4().hex}{PARTIAL}")
    try:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except BaseException:
        temporary.unlink(missing_ok=True)
        raise
