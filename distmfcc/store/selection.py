"""The clips of a subset, as positions in the whole store."""

import zlib
from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BITS_SET = [[bit for bit in range(8) if byte >> bit & 1] for byte in range(256)]


class _Listed:
    """Four bytes for each chosen clip."""

    def __init__(self, positions: NDArray[np.uint32]) -> None:
        self.positions = positions

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, own: int) -> int:
        return self.positions.item(own)

    def find(self, position: int) -> int | None:
        """Where in the subset this clip is."""
        order = self._order
        rank = bisect_left(order, position, key=self.positions.item)
        return order[rank] if rank < len(self) and self[order[rank]] == position else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Listed, (self.positions,)

    @cached_property
    def _order(self) -> memoryview:
        return self.positions.argsort().astype(np.uint32).data


class _Marked:
    """A bit for each clip of the store, and for each byte of them a count of those before."""

    def __init__(self, compressed: bytes) -> None:
        self._compressed, self._bitmap = compressed, zlib.decompress(compressed)
        counts = np.bitwise_count(np.frombuffer(self._bitmap, np.uint8))
        self._before = np.cumulative_sum(counts, dtype=np.uint32, include_initial=True).data

    def __len__(self) -> int:
        return self._before[-1]

    def __getitem__(self, own: int) -> int:
        byte = bisect_right(self._before, own) - 1
        return 8 * byte + _BITS_SET[self._bitmap[byte]][own - self._before[byte]]

    def find(self, position: int) -> int | None:
        byte, bit = divmod(position, 8)
        bits = _BITS_SET[self._bitmap[byte]] if byte < len(self._bitmap) else []
        return self._before[byte] + bits.index(bit) if bit in bits else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Marked, (self._compressed,)

    @property
    def positions(self) -> NDArray[np.uint32]:
        bits = np.unpackbits(np.frombuffer(self._bitmap, np.uint8), bitorder="little")
        return np.flatnonzero(bits).astype(np.uint32)


Selection = _Listed | _Marked


def select(positions: NDArray[np.integer[Any]]) -> Selection:
    """In the form that pickles smaller. Only clips in the store's order can be marked."""
    is_in_order = (positions[1:] > positions[:-1]).all()
    if not (len(positions) and is_in_order and positions.item(-1) < 32 * len(positions)):
        return _Listed(positions.astype(np.uint32, copy=False))
    is_chosen = np.zeros(positions.item(-1) + 1, bool)
    is_chosen[positions] = True
    return _Marked(zlib.compress(np.packbits(is_chosen, bitorder="little").data, 1))
