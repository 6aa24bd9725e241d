"""Millions of strings in one buffer, with no object for each."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, compress
from typing import Any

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
        return cls.from_data("\0".join([*strings, ""]).encode())

    @classmethod
    def of_paths(cls, paths: Iterable[str]) -> "Packed":
        """Or URLs. They keep their bytes, which need not be UTF-8."""
        return cls.from_data(os.fsencode("\0".join([*paths, ""])))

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
        breaks = np.flatnonzero(np.diff(indices) != 1)
        if len(indices) and not len(breaks):
            return self if len(indices) == len(self) else self.part(indices[0], indices[-1] + 1)
        starts = self.offsets[np.append(indices[:1], indices[breaks + 1])]
        ends = self.offsets[np.append(indices[breaks], indices[-1:]) + 1]
        data = io.BytesIO()
        for at in range(0, len(starts), _BLOCK):
            runs = map(slice, starts[at : at + _BLOCK].tolist(), ends[at : at + _BLOCK].tolist())
            data.write(b"".join(map(self.data.__getitem__, runs)))
        lengths = self.offsets[indices + 1] - self.offsets[indices]
        return Packed(data.getvalue(), np.cumulative_sum(lengths, include_initial=True))

    def __add__(self, other: "Packed") -> "Packed":
        offsets = np.concatenate([self.offsets[:-1], other.offsets + len(self.data)])
        return Packed(self.data + other.data, offsets)

    def blocks(self, length: int) -> Iterable[list[bytes]]:
        for start in range(0, len(self), length):
            yield self.part(start, start + length).data.split(b"\0")[:-1]

    def as_text(self) -> "Packed":
        """Bytes that are not UTF-8 are spelt out: caf\\xe9.wav."""
        if self.data.isascii():
            return self
        text = PackedBuilder()
        for start in range(0, len(self), _BLOCK):
            data = self.part(start, start + _BLOCK).data
            text.add(Packed.from_data(data.decode(errors="backslashreplace").encode()))
        return text.finish()

    def end_in(self, endings: Iterable[bytes]) -> NDArray[np.bool_]:
        """Whether each ends in one of these four bytes, in either letter case."""
        data = self.data.ljust(4)
        words = np.ndarray(len(data) - 3, "<u4", data, strides=(1,))
        wanted = np.frombuffer(b"".join(endings), "<u4")
        return np.isin(words[np.maximum(self.offsets[1:] - 5, 0)] | 0x20202020, wanted)


class PackedBuilder:
    """Its buffer grows in place and becomes the result, so no string is held twice."""

    def __init__(self) -> None:
        self._data, self._ends = io.BytesIO(), io.BytesIO()
        self._ends.write(np.int64(0).tobytes())

    def __len__(self) -> int:
        return self._ends.tell() // 8 - 1

    def add(self, strings: Packed) -> None:
        self._ends.write((strings.offsets[1:] + self._data.tell()).data)
        self._data.write(strings.data)

    def finish(self) -> Packed:
        """The builder cannot be used again."""
        with self._data, self._ends:
            return Packed(self._data.getvalue(), np.frombuffer(self._ends.getvalue(), np.int64))


class Finder:
    """Looks many strings up among others, which all differ. It is for this process only."""

    def __init__(self, strings: Packed) -> None:
        self._strings, hashes = strings, _hashes(strings, len(strings))
        self._order = hashes.argsort()
        self._hashes = hashes[self._order]

    def find(self, wanted: Packed) -> NDArray[np.int64]:
        """The position of each, or -1."""
        hashes = _hashes(wanted, len(wanted))
        order, ranks = hashes.argsort(), np.empty(len(wanted), np.int64)
        ranks[order] = self._hashes.searchsorted(hashes[order])  # in order, for the cache's sake
        ranks = ranks.clip(max=len(self._hashes) - 1)
        positions = np.where(self._hashes[ranks] == hashes, self._order[ranks], -1)
        found = np.flatnonzero(positions >= 0)
        if self._strings.take(positions[found]).data != wanted.take(found).data:
            by_string = {each: at for at, each in enumerate(self._strings)}  # hashes have collided
            return np.fromiter((by_string.get(each, -1) for each in wanted), np.int64, len(wanted))
        return positions


def _hashes(keys: Iterable[Any], count: int) -> NDArray[np.int64]:
    return np.fromiter(map(hash, keys), np.int64, count)


def first_alike(strings: Packed, numbers: NDArray[np.int64] | None = None) -> NDArray[np.int64]:
    """For each string, the position of the first that equals it, and has the same number."""

    def keys() -> Iterable[Any]:
        return strings if numbers is None else zip(strings, numbers.data, strict=True)

    hashes = _hashes(keys(), len(strings))
    order = hashes.argsort()
    hashes.sort()
    is_repeat, is_suspect = hashes[1:] == hashes[:-1], np.zeros(len(strings), bool)
    is_suspect[order[1:][is_repeat]] = is_suspect[order[:-1][is_repeat]] = True
    del hashes, order
    firsts, suspects, seen = np.arange(len(strings)), np.flatnonzero(is_suspect), dict[Any, int]()
    found = map(seen.setdefault, compress(keys(), is_suspect.data), suspects.data)
    firsts[suspects] = np.fromiter(found, np.int64, len(suspects))
    return firsts


def first_repeat(strings: Packed) -> tuple[int, int] | None:
    """Two positions that hold the same string."""
    firsts = first_alike(strings)
    repeats = np.flatnonzero(firsts != np.arange(len(strings)))
    return (int(firsts[repeats[0]]), int(repeats[0])) if len(repeats) else None
