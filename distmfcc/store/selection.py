"""The clips of a subset, as positions in the whole store."""

import zlib
from bisect import bisect_left
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BITMAP_BYTES_AT_A_TIME = 1 << 16


class Selection:
    """Four bytes a clip. In the store's order, it pickles as a compressed bit for each clip."""

    def __init__(self, positions: NDArray[np.integer[Any]]) -> None:
        self.positions = positions.astype(np.uint32, copy=False)
        self.is_in_order = bool((positions[1:] > positions[:-1]).all())

    def __len__(self) -> int:
        return len(self.positions)

    def find(self, position: int) -> int | None:
        """Where in the subset this clip is."""
        positions = self.positions
        order: Any = range(len(self)) if self.is_in_order else self._order
        rank = bisect_left(order, position, key=positions.item)
        if rank < len(self) and positions.item(order[rank]) == position:
            return int(order[rank])
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        if self.is_in_order and len(self) and self.positions[-1] < 1000 * len(self):
            is_chosen = np.zeros(self.positions.item(-1) + 1, bool)
            is_chosen[self.positions] = True
            return _from_bitmap, (zlib.compress(np.packbits(is_chosen).data, 1), len(self))
        return Selection, (self.positions,)

    @cached_property
    def _order(self) -> NDArray[np.uint32]:
        return self.positions.argsort().astype(np.uint32)


def _from_bitmap(compressed: bytes, count: int) -> Selection:
    bitmap = np.frombuffer(zlib.decompress(compressed), np.uint8)
    positions, done = np.empty(count, np.uint32), 0
    for start in range(0, len(bitmap), _BITMAP_BYTES_AT_A_TIME):
        some = np.flatnonzero(np.unpackbits(bitmap[start : start + _BITMAP_BYTES_AT_A_TIME]))
        positions[done : done + len(some)] = some + 8 * start
        done += len(some)
    return Selection(positions)
