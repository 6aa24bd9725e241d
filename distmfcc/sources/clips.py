"""The clips of a job, in columns: a corpus can have tens of millions.

An entry is what an input names: a recording, or a segment of one. It gives a clip for each wanted
channel and speed.
"""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import ranks_in_runs, rows_of
from distmfcc.basics.locations import shown
from distmfcc.basics.packed import Packed
from distmfcc.sources.entries import Access
from distmfcc.sources.segments import Segments

Positions = NDArray[np.int64]

COMMAND_SOURCE = "(command)"

_LOSSY_ENDINGS = (b".mp3", b"opus", b".ogg", b".m4a", b".mp4", b".aac", b"webm")


@dataclass(frozen=True)
class Files:
    """All that a worker needs to know of its recordings, and of the entries of each in turn."""

    paths: Packed
    """They need not be valid UTF-8."""
    sizes: NDArray[np.int64]
    access: NDArray[np.uint8]
    offsets: NDArray[np.int64]
    is_tied: NDArray[np.bool_]
    bounds: Positions
    """File i has the entries from bounds[i] up to bounds[i + 1]."""
    segments: Segments | None = None
    """Of each entry. Without them, each is a whole file."""

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def entry_count(self) -> int:
        return int(self.bounds[-1])

    def entries_of(self, positions: Positions) -> tuple[Positions, Positions]:
        """Those of some files, and for each the place of its file in `positions`."""
        firsts = self.bounds[positions]
        owners = np.repeat(np.arange(len(positions)), self.bounds[positions + 1] - firsts)
        return firsts[owners] + ranks_in_runs(owners), owners

    def entries_in(self, position: int) -> int:
        return int(self.bounds.item(position + 1) - self.bounds.item(position))

    def untied_bounds(self) -> Positions:
        """Of the runs of files that are best read together."""
        return np.flatnonzero(np.r_[True, ~self.is_tied[1:], True])

    def are_named_lossy(self) -> NDArray[np.bool_]:
        """Only a hint, of what the GPU cannot decode and the CPU takes long to."""
        return self.paths.end_in(_LOSSY_ENDINGS)

    def files_of(self, entries: Positions) -> Positions:
        return entries if self.segments is None else self.bounds.searchsorted(entries, "right") - 1

    def with_only(self, entries: Positions) -> "Files":
        """They must be in order."""
        if len(entries) == self.entry_count:
            return self
        owners = self.files_of(entries)
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        at = owners[firsts]
        return Files(
            self.paths.take(at),
            self.sizes[at],
            self.access[at],
            self.offsets[at],
            self.is_tied[at],
            np.append(firsts, len(entries)),
            None if self.segments is None else rows_of(self.segments, entries),
        )

    def source(self, position: int) -> str:
        """As it may be shown. A command can hold a password anywhere."""
        is_command = self.access[position] == Access.COMMAND
        return COMMAND_SOURCE if is_command else shown(os.fsdecode(self.paths[position]))

    def sources(self) -> Packed:
        """Of all files, as UTF-8."""
        paths, data = self.paths, self.paths.data
        may_have_secrets = b"://" in data and (b"?" in data or b"@" in data)
        if may_have_secrets or (self.access == Access.COMMAND).any():
            each = (os.fsencode(self.source(at)) + b"\0" for at in range(len(self)))
            paths = Packed.from_data(b"".join(each))
        return paths.as_text()


@dataclass(frozen=True)
class Clips:
    ids: Packed
    """Of the entries, in the input's order."""
    columns: Mapping[str, Packed]
    """In the same order."""
    column_digests: Mapping[str, bytes]
    files: Files
    mtimes_ns: NDArray[np.int64]
    """Of the files. For a command, a checksum of its text."""
    positions: Positions
    """Where each of the files' entries comes in the input."""
    is_from_folders: bool

    def __len__(self) -> int:
        return len(self.ids)

    def entries_at(self, positions: Positions) -> Positions:
        return np.asarray(self._entries[positions])

    @cached_property
    def _entries(self) -> Positions:
        entries = np.empty(len(self), np.int64)
        entries[self.positions] = np.arange(len(self))
        return entries

    def fingerprint(self) -> str:
        """Changes when a clip is added, removed, renamed, rewritten or described otherwise."""
        files = self.files
        parts: list[Any] = [files.sizes, self.mtimes_ns, self.ids.data]
        if not self.is_from_folders:
            parts += [files.sources().data, files.offsets, files.bounds, self.positions]
            parts += [] if files.segments is None else [files.segments.view(np.uint8)]
        for name, values in sorted(self.column_digests.items()):
            parts += [name.encode(errors="replace") + b"\0", values]
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        return digest.hexdigest()
