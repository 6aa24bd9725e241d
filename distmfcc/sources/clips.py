"""The clips of a job, in columns: a corpus can have tens of millions."""

import hashlib
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.sources.status import sizes_and_times

Strings = NDArray[Any]
"""An array of NumPy's StringDType."""

_BLOCK = 1 << 16


@dataclass(frozen=True)
class Files:
    """All that a worker needs to know of its clips."""

    paths: bytes
    """Back to back, each ended by a zero byte. Names need not be valid UTF-8."""
    offsets: NDArray[np.int64]
    """Where each path starts, and where the last one ends."""
    sizes: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.sizes)

    def path(self, index: int) -> bytes:
        return self.paths[self.offsets[index] : self.offsets[index + 1] - 1]

    def part(self, start: int, stop: int) -> "Files":
        offsets = self.offsets[start : stop + 1]
        paths = self.paths[offsets[0] : offsets[-1]]
        return Files(paths, offsets - offsets[0], self.sizes[start:stop])


@dataclass(frozen=True)
class Clips:
    packed_ids: bytes
    """UTF-8, back to back, each ended by a zero byte."""
    files: Files
    mtimes_ns: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.files)

    def ids(self) -> Strings:
        ids, bounds = np.empty(len(self), np.dtypes.StringDType()), _bounds(self.packed_ids)
        for first in range(0, len(self), _BLOCK):
            start, end = bounds[first], bounds[min(first + _BLOCK, len(self))]
            ids[first : first + _BLOCK] = self.packed_ids[start : end - 1].decode().split("\0")
        return ids

    def fingerprint(self) -> str:
        """Changes when a clip is added, removed, renamed or rewritten."""
        digest = hashlib.sha256(self.files.sizes.tobytes() + self.mtimes_ns.tobytes())
        digest.update(self.packed_ids)
        return digest.hexdigest()


class ClipCollector:
    """Gathers clips a folder at a time, without keeping an object for each."""

    def __init__(self) -> None:
        self._ids, self._paths = bytearray(), bytearray()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, folder: str, names: list[str], id_prefix: str, ids: list[str]) -> None:
        if names:
            self._paths += _packed(folder, names)
            # An id must be valid UTF-8, so other bytes are spelt out: caf\xe9.wav.
            self._ids += _packed(id_prefix, ids).decode(errors="backslashreplace").encode()
            self._count += len(names)

    def finish(self) -> Clips:
        paths = bytes(self._paths)
        offsets = _bounds(paths)
        sizes, mtimes_ns = sizes_and_times(paths, offsets)
        return Clips(bytes(self._ids), Files(paths, offsets, sizes), mtimes_ns)


def _packed(prefix: str, names: list[str]) -> bytes:
    return os.fsencode(prefix + f"\0{prefix}".join(names) + "\0")


def _bounds(packed: bytes) -> NDArray[np.int64]:
    return np.append(0, np.flatnonzero(np.frombuffer(packed, np.uint8) == 0) + 1)
