"""A ragged batch: the bytes of many clips in one buffer, and a column for each fact about them."""

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 16
"""Every clip starts at a multiple of this many bytes, so kernels can use wide loads."""

CLIP_COLUMNS = np.dtype(
    [(name, "<i8") for name in ("offset", "size", "samples", "encoding", "rate", "seed")]
)
"""Where a clip's bytes lie in the buffer, how many mono samples they give, how and at what rate,
and the seed of its dither. Several clips may share their bytes."""

Clips = NDArray[np.void]


def aligned(size: Any) -> Any:
    return size + (ALIGNMENT - 1) & -ALIGNMENT


class Encoding(IntEnum):
    """How a clip's bytes hold its samples. The values must match kernels/batch.cuh."""

    INT16 = 0
    FLOAT32 = 1
    PREPARED = 2
    """Floats that the GPU has resampled or dithered, in a buffer of their own."""

    @classmethod
    def of(cls, samples: Any) -> "Encoding":
        return cls.INT16 if samples.itemsize == 2 else cls.FLOAT32

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<i2" if self is Encoding.INT16 else "<f4")


def clip_table(arrays: Sequence[Any], rate: int, seeds: Sequence[int]) -> Clips:
    """Of contiguous int16 or float32 samples, as they would lie back to back."""
    rows, offset = [], 0
    for array, seed in zip(arrays, seeds, strict=True):
        samples = array.shape[0]
        size = samples * array.itemsize
        rows.append((offset, size, samples, Encoding.of(array), rate, seed))
        offset += aligned(size)
    return np.array(rows, CLIP_COLUMNS)


def back_to_back(
    arrays: Sequence[NDArray[Any]], rate: int, seeds: Sequence[int]
) -> tuple[NDArray[np.uint8], Clips]:
    """A batch of such samples. A single clip is not copied."""
    clips = clip_table(arrays, rate, seeds)
    if len(arrays) == 1:
        return arrays[0].view(np.uint8), clips
    size = clips["offset"][-1] + clips["size"][-1]
    data = np.empty(size, np.uint8)
    for array, offset in zip(arrays, clips["offset"].tolist(), strict=True):
        data[offset : offset + array.nbytes] = array.view(np.uint8)
    return data, clips


def runs_within(*limits: tuple[NDArray[np.int64], int]) -> Iterator[tuple[slice, bool]]:
    """Cuts items into the longest runs whose sums keep to each limit.

    An item that passes a limit by itself comes alone, with False.
    """
    sums = [(np.cumulative_sum(weights, include_initial=True), limit) for weights, limit in limits]
    start = 0
    while start < len(limits[0][0]):
        stop = min(int(ends.searchsorted(ends[start] + limit, "right")) for ends, limit in sums) - 1
        yield slice(start, max(stop, start + 1)), stop > start
        start = max(stop, start + 1)


def rows_of(table: NDArray[np.void], chosen: NDArray[Any]) -> NDArray[np.void]:
    """`table[chosen]`, which NumPy would copy field by field."""
    word = np.dtype(np.uint8 if table.itemsize % 8 else np.int64)
    words = table.view(word).reshape(len(table), table.itemsize // word.itemsize)
    return np.asarray(words[chosen].view(table.dtype).reshape(-1))


def ranks_in_runs(owners: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each entry, how many equal ones come straight before it."""
    places = np.arange(len(owners))
    return places - np.maximum.accumulate(places * (np.diff(owners, prepend=-1) != 0))


class Batch:
    """Clips back to back in a buffer that is used again and again, never padded to one length."""

    def __init__(self, buffer: NDArray[np.uint8], max_work: int) -> None:
        """Work is counted as by `distmfcc.engines.base.work_of`."""
        self._buffer = buffer
        self._max_work = max_work
        self.clear()

    @property
    def clips(self) -> Clips:
        return np.array(self._clips, CLIP_COLUMNS)

    @property
    def data(self) -> NDArray[np.uint8]:
        return self._buffer[: self._end]

    def clear(self) -> None:
        self._clips: list[tuple[int, ...]] = []
        self._end = self._work = 0

    def has_room(self, channels: int, size: int, work: int) -> bool:
        """For so many clips of `size` bytes each, and `work` in all."""
        end = self._end + channels * aligned(size)
        return bool(end <= len(self._buffer) and self._work + work <= self._max_work)

    def free_space(self, channels: int, samples: int, encoding: Encoding) -> NDArray[Any]:
        """Where the next clips' samples go, a row for each. They count once `add` is called."""
        slot = aligned(samples * encoding.dtype.itemsize)
        space = self._buffer[self._end : self._end + channels * slot]
        return space.view(encoding.dtype).reshape(channels, -1)[:, :samples]

    def add(self, filled: NDArray[Any], rate: int, work: int) -> None:
        """`filled` is what `free_space` gave."""
        size = filled.shape[1] * filled.itemsize
        for _ in range(len(filled)):
            self._clips.append((self._end, size, filled.shape[1], Encoding.of(filled), rate, 0))
            self._end += aligned(size)
        self._work += work
