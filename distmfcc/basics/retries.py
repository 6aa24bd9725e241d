"""Which errors of a file system may pass, and how they are tried again.

Object stores and web servers have a longer patience of their own, in `remote/failures`.
"""

import errno
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

_Result = TypeVar("_Result")

WAITS = (0.1, 0.5, 2.0)
"""Seconds before each further try."""

_NETWORK = {
    errno.ECONNABORTED,
    errno.ECONNREFUSED,
    errno.ECONNRESET,
    errno.EHOSTDOWN,
    errno.EHOSTUNREACH,
    errno.ENETDOWN,
    errno.ENETRESET,
    errno.ENETUNREACH,
    errno.ENOTCONN,
    errno.ESHUTDOWN,
    errno.ETIMEDOUT,
}
_SHORTAGES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}
_OF_ONE_FILE = {errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.EIO, errno.ESTALE}
_NO_ROOM = {errno.EDQUOT, errno.EFBIG, errno.ENOSPC, errno.EROFS}

PASSING = _NETWORK | _SHORTAGES | _OF_ONE_FILE
SYSTEM_FAULTS = _NETWORK | _SHORTAGES | _NO_ROOM
"""If one of these stays, no file is to blame."""

_POLL_SECONDS = 0.1


class ScratchError(OSError):
    """A temporary file cannot be written, for which no clip is to blame. It names the folder."""


@contextmanager
def scratch_errors(folder: str | None = None) -> Iterator[None]:
    """Around writes to temporary files."""
    try:
        yield
    except OSError as error:
        place = folder or tempfile.tempdir or "the temporary folder"
        raise ScratchError(error.errno, error.strerror or os.strerror(errno.EIO), place) from error


def is_passing(error: BaseException | None) -> bool:
    """Also of an error that was raised from such a one."""
    if isinstance(error, OSError):
        return error.errno in PASSING
    return error is not None and is_passing(error.__cause__)


class Backoff:
    """The tries of one action."""

    def __init__(self, check: Callable[[], None] = lambda: None) -> None:
        """`check` may raise, to stop a wait."""
        self._check, self._waits = check, list(WAITS)

    def allows_retry(self, error: BaseException) -> bool:
        return bool(self._waits) and is_passing(error)

    def wait(self) -> None:
        end = time.monotonic() + self._waits.pop(0)
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            self._check()


def retried(action: Callable[[], _Result], check: Callable[[], None] = lambda: None) -> _Result:
    """`action` must start afresh each time."""
    backoff = Backoff(check)
    while True:
        try:
            return action()
        except Exception as error:
            if not backoff.allows_retry(error):
                raise
        backoff.wait()
