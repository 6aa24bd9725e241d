"""Finds the objects that a prefix or a glob names, by the rules for folders."""

import os
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.locations import shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.remote.bucket import Bucket, Listed, locate
from distmfcc.remote.reading import NANOSECONDS, is_web, refusing_the_job, sizes_and_times
from distmfcc.remote.url import split_url
from distmfcc.sources.folder import WILDCARD, Pattern, Siblings

_Run = tuple[Siblings, NDArray[np.int64]]


def walk(url: str, output: str, passed_over: Counter[str]) -> Iterator[_Run]:
    """A run of one folder's objects at a time, with their sizes and times, (2, n).

    The name of a web link keeps its query, so only `shown` may make an id of it.
    """
    status = sizes_and_times(Packed.of_paths([url]))
    if status.any() and (is_web(url) or not _is_marker(url.rpartition("/")[2], status[0, 0])):
        cut = (url.partition("?")[0] if is_web(url) else url).rindex("/") + 1
        yield Siblings(url[:cut], "", [url[cut:]]), status
        return
    if not is_web(url):
        with refusing_the_job(url):
            bucket, key = locate(url)
            root, parts = _split_glob(bucket, key.rstrip("/"))
            if parts is not None:
                scheme, name, _ = split_url(url)
                top = f"{scheme}://{name}/"
                walker = _Walk(bucket, top, root, Pattern(parts, passed_over), f"{output}/")
                yield from walker.runs(root, walker.pattern.start())
                return
    raise JobError(
        f"input: there is nothing at {shown(url)}, or it may not be read. "
        "Check the URL and the credentials."
    )


def _is_marker(name: str, size: int) -> bool:
    """Of a folder. Some tools write it without the slash, and obstore drops that anyway."""
    return not size and not os.path.splitext(name)[1]


def _split_glob(bucket: Bucket, key: str) -> tuple[str, tuple[str, ...] | None]:
    """The longest folder that exists, with its slash, and the pattern below it, if it is one."""
    parts = key.split("/") if key else []
    plain = next((i for i, part in enumerate(parts) if WILDCARD.search(part)), len(parts))
    for count in range(len(parts), plain - 1, -1):
        with suppress(*[PermissionError] * (count > plain)):
            if not count or next(bucket.below("/".join(parts[:count])), None):
                return "".join(f"{part}/" for part in parts[:count]), tuple(parts[count:])
    return "", None


class _Walk:
    """Lists a folder at a time until one matches whole, and that one in one go."""

    def __init__(self, bucket: Bucket, top: str, root: str, pattern: Pattern, avoid: str) -> None:
        self._bucket, self._top, self._root, self.pattern = bucket, top, root, pattern
        self._avoid = avoid.removeprefix(top) if avoid.startswith(top) else None

    def runs(
        self, folder: str, matched: set[int], below: list[Listed] | None = None
    ) -> Iterator[_Run]:
        """`below` is all that lies in the folder at any depth, if that is known."""
        if below is None and self.pattern.goes_to_any_depth(matched):
            below = list(self._bucket.below(folder.rstrip("/")))
        files: list[Listed] = []
        entries = self._entries(folder, below)
        for name, content in sorted(entries.items()):
            is_folder = name.endswith("/")
            now = self.pattern.take(matched, name.rstrip("/"), is_folder)
            if now and isinstance(content, Listed):
                files.append(content)
            elif now and not isinstance(content, Listed) and folder + name != self._avoid:
                self.pattern.check_depth(self._top + folder, (folder + name)[len(self._root) :])
                yield self._run(folder, files, entries)
                yield from self.runs(folder + name, now, content)
                files = []
        yield self._run(folder, files, entries)

    def _entries(
        self, folder: str, below: list[Listed] | None
    ) -> dict[str, Listed | list[Listed] | None]:
        """By name, with a slash after that of a folder."""
        entries: dict[str, Listed | list[Listed] | None] = {}
        folders: dict[str, list[Listed]] = {}
        if below is None:
            keys, objects = self._bucket.children(folder.rstrip("/"))
            entries = {f"{key[len(folder) :]}/": None for key in keys}
        else:
            objects = []
            for (name, slash), group in groupby(
                below, lambda each: each.key[len(folder) :].partition("/")[:2]
            ):
                (folders.setdefault(name + slash, []) if slash else objects).extend(group)
            entries.update(folders)
        for each in objects:
            name = each.key[len(folder) :]
            if (
                name
                and not _is_marker(name, each.size)
                and (each.size or f"{name}/" not in entries)
            ):
                entries[name] = each
        return entries

    def _run(self, folder: str, files: list[Listed], beside: Collection[str]) -> _Run:
        names = [each.key[len(folder) :] for each in files]
        status = [[each.size for each in files], [each.seconds * NANOSECONDS for each in files]]
        siblings = Siblings(self._top + folder, folder[len(self._root) :], names, beside)
        return siblings, np.array(status, np.int64)
