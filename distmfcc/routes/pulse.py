"""Where a decoder is and whether it gets on, in memory that outlives its process."""

import mmap
from collections.abc import Callable

_ENTRY, _BEATS = range(2)
_PASSES = 16  # over a file: far more than all checks and decoders together make
_SPARE_BYTES = 16 << 20


class Pulse:
    def __init__(self, memory: mmap.mmap | None = None) -> None:
        self._words = memoryview(memory or bytearray(16)).cast("q")

    @property
    def entry(self) -> int | None:
        """The one that is being decoded, or the first of the file that is being opened."""
        return self._words[_ENTRY] - 1 if self._words[_ENTRY] else None

    @property
    def beats(self) -> int:
        return self._words[_BEATS]

    def turn_to(self, entry: int) -> None:
        self._words[_ENTRY] = entry + 1
        self._words[_BEATS] += 1

    def rest(self) -> None:
        self._words[_ENTRY] = 0

    def beat(self) -> None:
        self._words[_BEATS] += 1

    def for_reads(self, file_size: int) -> Callable[[int], None]:
        """Reading is progress, until a library has gone round in circles in the file."""
        left = _PASSES * file_size + _SPARE_BYTES

        def on_read(count: int) -> None:
            nonlocal left
            left -= count
            if count and left > 0:
                self.beat()

        return on_read
