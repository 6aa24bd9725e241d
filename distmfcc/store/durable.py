"""Small writes that are atomic, and on disk when they return. tensorstore does the work."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import tensorstore

from distmfcc.errors import RunError
from distmfcc.store.layout import Json

_WRITES_IN_FLIGHT = 64


def _kvstore_spec(folder: Path) -> Json:
    # A path, not a URL, so that `%`, `#` and `?` in a name mean nothing.
    return {"driver": "file", "path": f"{folder}/"}


def write_files(folder: Path, files: Iterable[tuple[str, bytes]]) -> None:
    pending = iter(files)
    with write_errors(folder):
        kvstore: Any = tensorstore.KvStore.open(_kvstore_spec(folder)).result()
        while writes := [kvstore.write(*file) for file in islice(pending, _WRITES_IN_FLIGHT)]:
            for write in writes:
                write.result()


def write_json(path: Path, content: Json) -> None:
    write_files(path.parent, [(path.name, json.dumps(content, indent=1).encode())])


def sync_folders(*folders: Path) -> None:
    """tensorstore syncs a file's own folder, but not that folder's entry in its parent."""
    for folder in folders:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def write_errors(place: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:  # tensorstore raises ValueError for a failed write
        cause = str(error).partition(" [source locations")[0].partition(" [os_error_code")[0]
        raise RunError(
            f"Cannot write to {place}: {cause}. Check the free space and the permissions, then "
            "run the same command again."
        ) from error
