"""A lock on a folder. The system lets go of it when its process dies, and never before.

Only a POSIX lock on a file reaches the other hosts of a shared file system. That kind does not keep
out its own process, so one on the folder itself is taken first.
"""

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from distmfcc.store import LOCK

PATIENCE_SECONDS = 2.0
"""For the processes of a job that was killed a moment ago to end."""

_POLL_SECONDS = 0.05


@contextmanager
def held(folder: Path) -> Iterator[Callable[[], None]]:
    """Raises BlockingIOError if it is taken. Gives a check that it is still held."""
    with ExitStack() as stack:
        file = _take(stack, folder, "ab", fcntl.LOCK_EX)
        try:
            yield lambda: _check_is_at(file, folder / LOCK)
        finally:
            with suppress(OSError):
                _check_is_at(file, folder / LOCK)
                os.unlink(folder / LOCK)


def is_taken(folder: Path) -> bool:
    """Writes nothing."""
    try:
        with suppress(FileNotFoundError, NotADirectoryError), ExitStack() as stack:
            _take(stack, folder, "rb", fcntl.LOCK_SH)
    except BlockingIOError:
        return True
    return False


def _take(stack: ExitStack, folder: Path, mode: str, kind: int) -> BinaryIO:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            with ExitStack() as attempt:
                descriptor = os.open(folder, os.O_RDONLY)
                attempt.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # A forked child may hold a copy of the descriptor, so closing is not enough.
                attempt.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
                file: BinaryIO = attempt.enter_context(open(folder / LOCK, mode))  # type: ignore[assignment]
                _lock_file(file, kind)
                _check_is_at(file, folder / LOCK)  # its last holder removes it
                stack.push(attempt.pop_all())
                return file
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_POLL_SECONDS)


def _lock_file(file: BinaryIO, kind: int) -> None:
    try:
        fcntl.lockf(file, kind | fcntl.LOCK_NB)
    except PermissionError:  # POSIX allows EACCES in place of EAGAIN
        raise _taken() from None


def _check_is_at(file: BinaryIO, path: Path) -> None:
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
            return
    raise _taken()


def _taken() -> BlockingIOError:
    return BlockingIOError(errno.EWOULDBLOCK, "another job has the lock")
