"""Small writes that are atomic, and durable when they return."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from distmfcc.errors import RunError
from distmfcc.remote import Url
from distmfcc.store import StorePath
from distmfcc.store.backend import backend_of
from distmfcc.store.layout import Json


def write_files(folder: StorePath, files: Iterable[tuple[str, bytes]]) -> None:
    with write_errors(folder):
        backend_of(folder).write_files(folder, files)


def write_json(path: StorePath, content: Json) -> None:
    write_files(path.parent, [(path.name, json.dumps(content, indent=1).encode())])


@contextmanager
def write_errors(place: StorePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        needs = "the network" if isinstance(place, Url) else "the free space"
        raise RunError(
            f"Cannot write to {place}: {error}. Check {needs} and the permissions, then "
            "run the same command again."
        ) from error
