"""Finds the files that a folder or a glob names, in sorted order.

The standard library's `glob` is silent about folders that it cannot read, and that loses clips.
"""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from difflib import get_close_matches
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from distmfcc.audio.formats import AUDIO_EXTENSIONS
from distmfcc.errors import JobError

MAX_DEPTH = 200

WILDCARD = re.compile(r"[*?[]")
_ANY_FOLDERS = "**"
_NAMES_COMPARED = 1000


class Siblings(NamedTuple):
    folder: str
    prefix: str
    """The folder's path below the root. Both end with a slash, unless this is empty."""
    names: list[str]
    beside: Collection[str] = ()
    """All that the folder holds, also what a glob leaves out."""


def split_glob(location: Path) -> tuple[Path, tuple[str, ...]]:
    """The folder that clips are named from, and the pattern below it.

    What exists is taken literally, so `take [1]` is a name and not a wildcard.
    """
    if os.path.isdir(location):
        return location, ()
    root = next(parent for parent in location.parents if os.path.isdir(parent))
    pattern = location.relative_to(root).parts
    if os.path.lexists(location):
        return root, (WILDCARD.sub(r"[\g<0>]", location.name),)
    if not WILDCARD.search(pattern[0]):
        missing = root / pattern[0]
        try:
            os.stat(missing)
        except PermissionError as error:
            raise _unreadable(str(root), error) from error
        except OSError:
            pass
        raise JobError(f"input: there is no file or folder {missing}. {_way_out(missing)}")
    return root, pattern


def _way_out(missing: Path) -> str:
    if "$" in missing.name:
        return "Variables are not expanded: write the path out, or let a shell do it in --input."
    with suppress(OSError), os.scandir(missing.parent) as entries:
        names = [entry.name for entry in islice(entries, _NAMES_COMPARED)]
        if close := get_close_matches(missing.name, names, n=1, cutoff=0.8):
            return f"Did you mean {close[0]!r}?"
    return "Check the path."


class Pattern:
    """Follows a glob down a tree. A folder that matches it is taken whole.

    A `matched` set holds each number of the glob's parts that the path so far can account for.
    """

    def __init__(self, parts: tuple[str, ...], passed_over: Counter[str]) -> None:
        self._parts = parts
        self._passed_over = passed_over

    def start(self) -> set[int]:
        return self._closure({0})

    def is_whole(self, matched: set[int]) -> bool:
        return len(self._parts) in matched

    def goes_to_any_depth(self, matched: set[int]) -> bool:
        return self.is_whole(matched) or any(self._parts[i] == _ANY_FOLDERS for i in matched)

    def take(
        self, matched: set[int], name: str, is_folder: bool, may_be_folder: bool = False
    ) -> set[int]:
        """What is matched with this name. Nothing if it is left out; a hidden one is counted."""
        now = matched if self.is_whole(matched) else self._after(matched, name)
        if not now or not (is_folder or may_be_folder or self.is_whole(now)):
            return set()
        is_hidden = name.startswith(".") and not self._asks_for_hidden(matched, name)
        if is_hidden or (is_folder and name == "lost+found"):  # a disk's root has one, unreadable
            self._passed_over["hidden folder" if is_folder else "hidden"] += 1
            return set()
        return now

    @staticmethod
    def check_depth(folder: str, prefix: str) -> None:
        if prefix.count("/") > MAX_DEPTH:
            raise JobError(f"input: {folder} is over {MAX_DEPTH} folders deep. Flatten the corpus.")

    def _after(self, matched: set[int], name: str) -> set[int]:
        pattern = self._parts
        return self._closure(
            {i + (pattern[i] != _ANY_FOLDERS) for i in matched if fnmatchcase(name, pattern[i])}
        )

    def _closure(self, matched: set[int]) -> set[int]:
        """`**` may also stand for no folder at all."""
        for i, part in enumerate(self._parts):
            if part == _ANY_FOLDERS and i in matched:
                matched.add(i + 1)
        return matched

    def _asks_for_hidden(self, matched: set[int], name: str) -> bool:
        parts = [self._parts[i] for i in matched if i < len(self._parts)]
        return any(part.startswith(".") and fnmatchcase(name, part) for part in parts)


class FolderWalk:
    """Links are followed, but not in circles."""

    def __init__(self, pattern: tuple[str, ...], avoid: Path, passed_over: Counter[str]) -> None:
        self._pattern = Pattern(pattern, passed_over)
        self._avoid = frozenset([_identity(str(avoid))] if os.path.isdir(avoid) else [])

    def files(self, root: Path) -> Iterator[Siblings]:
        """The files below `root`, a run of one folder's at a time."""
        avoid = self._avoid - {_identity(str(root))}
        return self._walk(str(root), "", self._pattern.start(), avoid)

    def _walk(
        self, folder: str, prefix: str, matched: set[int], ancestors: frozenset[tuple[int, int]]
    ) -> Iterator[Siblings]:
        self._pattern.check_depth(folder, prefix)
        try:
            identity = _identity(folder)
            if identity in ancestors:
                return
            with os.scandir(folder) as entries:
                # With the slash, the order within each folder gives the order of whole paths.
                named = {entry.name + "/" * _is_folder(entry): entry for entry in entries}
        except OSError as error:
            raise _unreadable(folder, error) from error

        whole = self._pattern.is_whole(matched)
        siblings = Siblings(os.path.join(folder, ""), prefix, [], named)
        for name in sorted(named):
            if whole and name[0] != "." and name[-1] != "/":  # nearly every file
                siblings.names.append(name)
                continue
            entry, is_folder = named[name], name.endswith("/")
            now = self._pattern.take(matched, entry.name, is_folder, _may_be_lost_folder(entry))
            if now and is_folder:
                yield siblings
                yield from self._walk(entry.path, prefix + name, now, ancestors | {identity})
                siblings = siblings._replace(names=[])
            elif now:
                siblings.names.append(name)
        yield siblings


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads in a circle, or to a place closed to this user
        return False


def _may_be_lost_folder(entry: os.DirEntry[str]) -> bool:
    """A dead link may have led to a disk of audio, so it must fail on record."""
    is_dead = entry.is_symlink() and not os.path.exists(entry.path)
    return is_dead and os.path.splitext(entry.name)[1].lower() not in AUDIO_EXTENSIONS


def _identity(folder: str) -> tuple[int, int]:
    status = os.stat(folder)
    return status.st_dev, status.st_ino


def _unreadable(folder: str, error: OSError) -> JobError:
    return JobError(
        f"input: the folder {folder} cannot be read: {error.strerror}. "
        "Make it readable, or leave it out with a glob."
    )
