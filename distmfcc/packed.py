"""Millions of strings in one buffer, with no object for each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np
from numpy.typing import NDArray

_BLOCK = 1 << 14


@dataclass(frozen=True)
class Packed:
    data: bytes
    """Back to back, each ended by a zero byte."""
    offsets: NDArray[np.int64]
    """Where each starts, and where the last one ends."""

    @classmethod
    def from_data(cls, data: bytes) -> "Packed":
        return cls(data, np.append(0, np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + 1))

    @classmethod
    def of(cls, strings: Iterable[str]) -> "Packed":
        return cls.from_data("".join(f"{each}\0" for each in strings).encode())

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, index: int) -> bytes:
        return self.data[self.offsets[index] : self.offsets[index + 1] - 1]

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(self.blocks(_BLOCK))

    def part(self, start: int, stop: int) -> "Packed":
        offsets = self.offsets[start : stop + 1]
        return Packed(self.data[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, indices: NDArray[np.int64]) -> "Packed":
        """Runs of consecutive indices are copied in one go."""
        starts = indices[np.diff(indices, prepend=-2) != 1]
        if len(starts) == 1 and len(indices) == len(self):
            return self
        ends = indices[np.diff(indices, append=-2) != 1] + 1
        runs = map(slice, self.offsets[starts].tolist(), self.offsets[ends].tolist())
        return Packed.from_data(b"".join(map(self.data.__getitem__, runs)))

    def __add__(self, other: "Packed") -> "Packed":
        offsets = np.concatenate([self.offsets[:-1], other.offsets + len(self.data)])
        return Packed(self.data + other.data, offsets)

    def blocks(self, length: int) -> Iterable[list[bytes]]:
        for start in range(0, len(self), length):
            yield self.part(start, start + length).data.split(b"\0")[:-1]
