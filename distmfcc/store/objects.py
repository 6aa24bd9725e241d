"""The backend for buckets. A PUT is atomic and durable, and a folder is only a prefix of keys."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from distmfcc.remote import Url
from distmfcc.remote.bucket import locate
from distmfcc.remote.lock import Lock
from distmfcc.remote.threads import in_flight
from distmfcc.store import LOCK

_LEASE = "lease"
"""The object that claims a folder, as a bucket has no empty ones."""

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Objects:
    def read(self, path: Url) -> bytes:
        bucket, key = locate(path.text)
        return bytes(bucket.read(key))

    def read_range(self, path: Url, offset: int, size: int) -> bytes:
        bucket, key = locate(path.text)
        return bytes(bucket.read(key, offset, size))

    def read_end(self, path: Url, size: int) -> bytes:
        bucket, key = locate(path.text)
        return bytes(bucket.read_end(key, size))

    def read_blocks(self, path: Url, offsets: list[int], size: int) -> Iterator[NDArray[np.uint8]]:
        bucket, key = locate(path.text)
        first = min(offsets)
        span = np.frombuffer(bucket.read(key, first, max(offsets) + size - first), np.uint8)
        return (span[offset - first :][:size] for offset in offsets)

    def map(self, request: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        return in_flight(request, items)

    def do_all(self, request: Callable[[_Item], None], items: Iterable[_Item]) -> None:
        errors: list[Exception] = []

        def unless_one_has_failed(item: _Item) -> None:
            try:
                if not errors:
                    request(item)
            except Exception as error:
                errors.append(error)

        list(in_flight(unless_one_has_failed, items))
        if errors:
            raise errors[0]

    def is_file(self, path: Url) -> bool:
        bucket, key = locate(path.text)
        try:
            bucket.status(key)
        except FileNotFoundError:
            return False
        return True

    def exists(self, path: Url) -> bool:
        return any(self._below(path)) or self.is_file(path)

    def names(self, folder: Url) -> list[str]:
        bucket, key = locate(folder.text)
        folders, objects = bucket.children(key)
        keys = {*folders, *(each.key for each in objects)}
        return [each.rpartition("/")[2] for each in keys]

    def folders_with(self, folder: Url, name: str) -> Iterator[str]:
        parts = (path.partition("/") for path in self._below(folder))
        return (first for first, _, rest in parts if rest == name)

    def make_folder(self, folder: Url) -> None:
        """A prefix needs no making."""

    def claim(self, folder: Url) -> bool:
        """A retry after a lost answer finds its own claim, and only leaves a folder unused."""
        bucket, key = locate(f"{folder}/{_LEASE}")
        try:
            bucket.write(key, b"", "create")
        except FileExistsError:
            return False
        return True

    def write_files(self, folder: Url, files: Iterable[tuple[str, bytes]]) -> None:
        def write(file: tuple[str, bytes]) -> None:
            self.write_new(folder / file[0], file[1:])

        list(in_flight(write, files, lambda file: len(file[1])))

    def write_new(self, path: Url, parts: Sequence[bytes | memoryview]) -> None:
        """With no condition, so that a retry after a lost answer succeeds."""
        bucket, key = locate(path.text)
        bucket.write(key, b"".join(parts))

    def sync(self, *folders: Url) -> None:
        """A PUT that was answered is durable."""

    def remove_files(self, folder: Url, names: Sequence[str]) -> None:
        if names:
            locate(folder.text)[0].delete([locate(f"{folder}/{name}")[1] for name in names])

    def remove_folder(self, folder: Url) -> None:
        self.remove_files(folder, list(self._below(folder)))

    def lock(self, folder: Url) -> AbstractContextManager[Callable[[], None]]:
        return Lock(folder / LOCK).held()

    def is_locked(self, folder: Url) -> bool:
        return Lock(folder / LOCK).is_taken()

    def _below(self, folder: Url) -> Iterator[str]:
        bucket, key = locate(folder.text)
        paths = (each.key[len(key) :].lstrip("/") for each in bucket.below(key))
        return filter(None, paths)
