"""The clips of a job, in columns: a corpus can have tens of millions."""

import hashlib
import os
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distmfcc.packed import Packed
from distmfcc.sources.status import sizes_and_times


@dataclass(frozen=True)
class Files:
    """All that a worker needs to know of its clips."""

    paths: Packed
    """They need not be valid UTF-8."""
    sizes: NDArray[np.int64]
    ids: Packed | None = None
    """Only dither needs them."""

    def __len__(self) -> int:
        return len(self.sizes)

    def part(self, start: int, stop: int) -> "Files":
        ids = self.ids.part(start, stop) if self.ids else None
        return Files(self.paths.part(start, stop), self.sizes[start:stop], ids)


@dataclass(frozen=True)
class Clips:
    ids: Packed
    files: Files
    mtimes_ns: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.files)

    def take(self, positions: NDArray[np.int64]) -> "Clips":
        files = Files(self.files.paths.take(positions), self.files.sizes[positions])
        return Clips(self.ids.take(positions), files, self.mtimes_ns[positions])

    def fingerprint(self) -> str:
        """Changes when a clip is added, removed, renamed or rewritten."""
        digest = hashlib.sha256(self.files.sizes.tobytes() + self.mtimes_ns.tobytes())
        digest.update(self.ids.data)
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
        ids, paths = Packed.from_data(bytes(self._ids)), Packed.from_data(bytes(self._paths))
        sizes, mtimes_ns = sizes_and_times(paths)
        return Clips(ids, Files(paths, sizes), mtimes_ns)


def _packed(prefix: str, names: list[str]) -> bytes:
    return os.fsencode(prefix + f"\0{prefix}".join(names) + "\0")
