"""Keeps threads from all fetching the same thing at once."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Turns:
    """A forked child has locks of its own, since its parent's may be held for ever."""

    def __init__(self) -> None:
        self._locks: dict[tuple[int, int], threading.Lock] = {}

    @contextmanager
    def at(self, number: int) -> Iterator[None]:
        key = os.getpid(), number
        with self._locks.setdefault(key, threading.Lock()):
            try:
                yield
            finally:
                self._locks.pop(key, None)
