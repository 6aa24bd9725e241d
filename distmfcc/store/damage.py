"""Tells damage, which redoing clips can mend, from a store that only cannot be reached."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import StoreError
from distmfcc.remote import Url
from distmfcc.remote.failures import PastTheEnd
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of

_GONE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
# A bad sector, and a file system's own checksums.
_BAD_MEDIUM = (errno.EIO, errno.EBADMSG, getattr(errno, "EUCLEAN", errno.EIO))


class Damage(StoreError):
    def __init__(self, path: StorePath, cause: str) -> None:
        super().__init__(path, cause)
        self.path, self.cause = path, cause

    def __str__(self) -> str:
        way_out = (
            "Restore it from a copy, or delete the store and make it again."
            if self.path.name == layout.METADATA
            else "`distmfcc verify STORE` names the damaged clips, and "
            "`distmfcc submit JOB --repair` redoes them."
        )
        return f"{self.path} is damaged: {self.cause}. {way_out}"

    def within(self, store: StorePath) -> str:
        """In few words, for a list."""
        return f"{str(self.path).removeprefix(f'{store}/')}: {self.cause}"


def failure(path: StorePath, error: OSError) -> StoreError:
    """Damage, unless the network or a permission is at fault."""
    if isinstance(error, _GONE):
        return Damage(path, "there is no such object" if isinstance(path, Url) else "it is missing")
    if isinstance(error, PastTheEnd):
        return Damage(path, "it is cut short")
    if isinstance(path, Url):
        return StoreError(
            f"{path} cannot be read: {error.strerror}. "
            "Check the URL, the credentials and the network."
        )
    if error.errno in _BAD_MEDIUM:
        return Damage(path, f"the disk cannot read it ({error.strerror})")
    return StoreError(f"{path} cannot be read: {error.strerror}. Check its permissions and disk.")


def read_file(path: StorePath) -> bytes:
    try:
        return backend_of(path).read(path)
    except OSError as error:
        raise failure(path, error) from error


def checked(chunk: bytes | NDArray[np.uint8], path: StorePath) -> NDArray[np.uint8]:
    """Without its checksum."""
    whole = np.frombuffer(chunk, np.uint8)
    data = whole[: -layout.CHECKSUM_BYTES]
    if layout.checksum(data) != whole[-layout.CHECKSUM_BYTES :].tobytes():
        raise Damage(path, "a checksum does not match")
    return data


@contextmanager
def making_sense_of(path: StorePath) -> Iterator[None]:
    """JSON has no checksum, so any key may be missing, and any value be of another kind."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise Damage(path, "it is not the metadata that distmfcc writes") from error
