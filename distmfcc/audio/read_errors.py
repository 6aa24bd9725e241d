"""Brings out the errors of the reads that libsndfile makes.

It takes a failed read for the end of the file, or for a block to pass over. But `errno` stays
behind, and cffi keeps that for each thread.
"""

import errno
import os
from typing import Any

from soundfile import _ffi

from distmfcc.audio.file import RepairedFile
from distmfcc.basics.retries import PASSING

_ERRORS = PASSING - {errno.EINTR, errno.ENOMEM}  # which a read or malloc can leave, and succeed


class _ReadErrors:
    def __enter__(self) -> None:
        _ffi.errno = 0

    def __exit__(self, *_: object) -> None:
        if (number := _ffi.errno) in _ERRORS:
            raise OSError(number, os.strerror(number))


READ_ERRORS = _ReadErrors()
"""Raises OSError after calls into libsndfile in which a read has failed."""


class CalledBackFile(RepairedFile):
    """Fails as a system call does, since cffi could only print an exception."""

    def readinto(self, buffer: Any) -> int:
        try:
            return super().readinto(buffer)
        except OSError as error:
            _ffi.errno = error.errno if error.errno in _ERRORS else errno.EIO
            return 0
