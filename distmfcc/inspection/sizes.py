"""The room that a store takes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from distmfcc.remote import Url
from distmfcc.store import StorePath, layout
from distmfcc.store.clips import ClipIndex
from distmfcc.store.damage import failure
from distmfcc.store.rows import read_grid


class Sizes(NamedTuple):
    total: int
    earlier_states: int
    bytes_of_earlier_states: int
    """What `distmfcc tidy` would free."""
    has_work: bool
    """Whether there are done records, of a job that runs or has stopped."""


def file_sizes(store: StorePath) -> dict[str, int]:
    """By their path below the store."""
    try:
        return dict(_objects(store) if isinstance(store, Url) else _files(str(store), ""))
    except OSError as error:
        raise failure(store, error) from error


def sizes_of(store: StorePath, current: ClipIndex) -> Sizes:
    files = file_sizes(store)
    tops = {path.partition("/")[0] for path in files}
    earlier = range(layout.index_number(current.folder.name) or 0)
    others = {top for top in tops if layout.index_number(top) in earlier}
    freed = sum(size for path, size in files.items() if path.partition("/")[0] in others)
    if others:
        grid, rows = read_grid(store)
        used = grid.shards_of(
            current.column("start").read_all(), current.column("length").read_all()
        )
        unused = set(range(-(-current.attributes.get("rows", rows) // grid.shard_rows))) - used
        freed += sum(files.get(f"{layout.SHARDS}/{shard}/{layout.SHARD}", 0) for shard in unused)
    return Sizes(sum(files.values()), len(others), freed, layout.WORK in tops)


def _files(folder: str, prefix: str) -> Iterator[tuple[str, int]]:
    """A running job may delete any of them meanwhile."""
    with suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name == "lost+found":
                continue
            if prefix + entry.name == layout.SHARDS:
                yield from _shards(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                yield from _files(entry.path, f"{prefix}{entry.name}/")
            else:
                with suppress(FileNotFoundError):
                    yield prefix + entry.name, entry.stat().st_size


def _shards(folder: str) -> Iterator[tuple[str, int]]:
    """Each has a folder to itself, which need not be listed."""
    for name in os.listdir(folder):
        try:
            size = os.stat(f"{folder}/{name}/{layout.SHARD}").st_size
        except (FileNotFoundError, NotADirectoryError):
            continue
        yield f"{layout.SHARDS}/{name}/{layout.SHARD}", size


def _objects(store: Url) -> Iterator[tuple[str, int]]:
    from distmfcc.remote.bucket import locate

    bucket, key = locate(store.text)
    return ((each.key[len(key) :].lstrip("/"), each.size) for each in bucket.below(key))
