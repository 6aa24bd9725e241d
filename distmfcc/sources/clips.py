"""The clips of a job, in columns: a corpus can have tens of millions."""

import hashlib
import os
from array import array
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
    ids: Strings
    files: Files
    mtimes_ns: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ids)

    def fingerprint(self) -> str:
        """Changes when a clip is added, removed, renamed or rewritten."""
        digest = hashlib.sha256(self.files.sizes.tobytes() + self.mtimes_ns.tobytes())
        for start in range(0, len(self), _BLOCK):
            digest.update("\0".join([*self.ids[start : start + _BLOCK].tolist(), ""]).encode())
        return digest.hexdigest()


class ClipCollector:
    """Gathers clips one by one, without keeping an object for each."""

    def __init__(self) -> None:
        self._id_blocks: list[Strings] = []
        self._recent_ids: list[str] = []
        self._paths = bytearray()
        self._offsets, self._sizes, self._mtimes_ns = array("q", [0]), array("q"), array("q")

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, name: str, path: str, size: int, mtime_ns: int) -> None:
        # An id must be valid UTF-8, so other bytes are spelt out: caf\xe9.wav.
        clip_id = name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
        self._recent_ids.append(clip_id)
        if len(self._recent_ids) == _BLOCK:
            self._pack_ids()
        self._paths += os.fsencode(path) + b"\0"
        self._offsets.append(len(self._paths))
        self._sizes.append(size)
        self._mtimes_ns.append(mtime_ns)

    def finish(self) -> Clips:
        self._pack_ids()
        files = Files(bytes(self._paths), np.array(self._offsets), np.array(self._sizes))
        return Clips(np.concatenate(self._id_blocks), files, np.array(self._mtimes_ns))

    def _pack_ids(self) -> None:
        self._id_blocks.append(np.array(self._recent_ids, np.dtypes.StringDType()))
        self._recent_ids = []
