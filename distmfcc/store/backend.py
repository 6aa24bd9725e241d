"""All that a store asks of the place where it lies. Failures are OSErrors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from distmfcc.remote import Url
from distmfcc.store import StorePath
from distmfcc.store.disk import Disk

_Place = TypeVar("_Place", contravariant=True)
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Backend(Protocol[_Place]):
    def read(self, path: _Place) -> bytes: ...

    def read_range(self, path: _Place, offset: int, size: int) -> bytes:
        """It may be cut short."""

    def read_end(self, path: _Place, size: int) -> bytes:
        """Less, if the file is shorter."""

    def read_blocks(
        self, path: _Place, offsets: list[int], size: int
    ) -> Iterator[NDArray[np.uint8]]:
        """They lie close together. Each may be cut short, and lasts until the next is taken."""

    def map(self, request: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """For reads and writes of single files, which may then overlap."""

    def do_all(self, request: Callable[[_Item], None], items: Iterable[_Item]) -> None:
        """As `map`, but no request is still running when this raises an error."""

    def is_file(self, path: _Place) -> bool: ...

    def exists(self, path: _Place) -> bool: ...

    def names(self, folder: _Place) -> list[str]:
        """Of its files and folders. A missing folder has none."""

    def folders_with(self, folder: _Place, name: str) -> Iterator[str]:
        """The names of those in `folder` that hold a file of this name."""

    def make_folder(self, folder: _Place) -> None: ...

    def claim(self, folder: _Place) -> bool:
        """Makes a folder. It succeeds at most once, across all hosts."""

    def write_files(self, folder: _Place, files: Iterable[tuple[str, bytes]]) -> None:
        """Each is atomic, and durable when this returns."""

    def write_new(self, path: _Place, parts: Sequence[bytes | memoryview]) -> None:
        """Into a claimed folder. It is durable when this returns; a crash may leave a part."""

    def sync(self, *folders: _Place) -> None:
        """Makes the entries of these folders durable."""

    def remove_files(self, folder: _Place, names: Sequence[str]) -> None: ...

    def remove_folder(self, folder: _Place) -> None:
        """With all that it holds, if it exists."""

    def lock(self, folder: _Place) -> AbstractContextManager[Callable[[], None]]:
        """Raises BlockingIOError while a live process has it. Gives a check that it is held."""

    def is_locked(self, folder: _Place) -> bool:
        """Writes nothing."""


_DISK = Disk()


def backend_of(path: StorePath) -> Backend[Any]:
    """It takes paths of this one's kind."""
    if isinstance(path, Url):
        from distmfcc.store.objects import Objects

        return Objects()
    return _DISK
