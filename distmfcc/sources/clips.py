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
    """Gathers clips a folder at a time, without keeping an object for each."""

    def __init__(self) -> None:
        self._id_blocks: list[Strings] = []
        self._recent_ids: list[str] = []
        self._paths = bytearray()
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, ids: list[str], folder: str, names: list[str]) -> None:
        if not names:
            return
        # An id must be valid UTF-8, so other bytes are spelt out: caf\xe9.wav.
        if not "".join(ids).isascii():
            ids = [os.fsencode(each).decode(errors="backslashreplace") for each in ids]
        self._recent_ids += ids
        if len(self._recent_ids) >= _BLOCK:
            self._pack_ids()
        self._paths += os.fsencode(folder + f"\0{folder}".join(names) + "\0")
        self._count += len(names)

    def finish(self) -> Clips:
        self._pack_ids()
        paths = bytes(self._paths)
        offsets = np.r_[0, np.flatnonzero(np.frombuffer(paths, np.uint8) == 0) + 1]
        sizes, mtimes_ns = sizes_and_times(paths, offsets)
        return Clips(np.concatenate(self._id_blocks), Files(paths, offsets, sizes), mtimes_ns)

    def _pack_ids(self) -> None:
        self._id_blocks.append(np.array(self._recent_ids, np.dtypes.StringDType()))
        self._recent_ids = []
