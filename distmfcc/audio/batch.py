"""A ragged batch: the bytes of many clips in one buffer, and a column for each fact about them."""

from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

ALIGNMENT = 16
"""Every clip starts at a multiple of this many bytes, so kernels can use wide loads."""

CLIP_COLUMNS = np.dtype(
    [("offset", "<i8"), ("size", "<i8"), ("samples", "<i8"), ("encoding", "<i8")]
)
"""Where a clip's bytes lie in the buffer, how many mono samples they give, and how."""


def aligned(size: Any) -> Any:
    return size + (ALIGNMENT - 1) & -ALIGNMENT


class Encoding(IntEnum):
    """How a clip's bytes hold its samples. The values must match kernels/batch.cuh."""

    INT16 = 0
    FLOAT32 = 1

    @classmethod
    def of(cls, samples: NDArray[Any]) -> "Encoding":
        return next(encoding for encoding in cls if encoding.dtype == samples.dtype)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _DTYPES[self]


_DTYPES: dict[Encoding, np.dtype[Any]] = {
    Encoding.INT16: np.dtype("<i2"),
    Encoding.FLOAT32: np.dtype("<f4"),
}


class Batch:
    """Clips back to back in a buffer that is used again and again, never padded to one length."""

    def __init__(self, buffer: NDArray[np.uint8], max_clips: int, max_rows: int) -> None:
        self._buffer = buffer
        self._columns = np.empty(max_clips, CLIP_COLUMNS)
        self._max_rows = max_rows
        self.clear()

    @classmethod
    def for_one_clip(cls, size: int, rows: int) -> "Batch":
        return cls(np.empty(size, np.uint8), 1, rows)

    @classmethod
    def of_samples(cls, samples: NDArray[Any], rows: int) -> "Batch":
        """One clip of contiguous int16 or float32 samples, which are not copied."""
        batch = cls(samples.view(np.uint8), 1, rows)
        batch.add(samples.nbytes, len(samples), Encoding.of(samples), rows)
        return batch

    def __len__(self) -> int:
        return self._count

    @property
    def clips(self) -> NDArray[np.void]:
        return self._columns[: self._count]

    @property
    def data(self) -> NDArray[np.uint8]:
        return self._buffer[: self._end]

    def clear(self) -> None:
        self._count = self._end = self.rows = 0

    def has_room(self, size: int, rows: int) -> bool:
        return (
            self._count < len(self._columns)
            and self._next_offset() + size <= len(self._buffer)
            and self.rows + rows <= self._max_rows
        )

    def free_space(self, size: int) -> NDArray[np.uint8]:
        """Where the next clip's bytes go. They count only once `add` is called."""
        offset = self._next_offset()
        return self._buffer[offset : offset + size]

    def add(self, size: int, samples: int, encoding: Encoding, rows: int) -> None:
        offset = self._next_offset()
        self._columns[self._count] = (offset, size, samples, encoding)
        self._count += 1
        self._end = offset + size
        self.rows += rows

    def _next_offset(self) -> int:
        return int(aligned(self._end))
