"""Adds up the time that threads spend in each stage of the work."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal, TypeVar

Item = TypeVar("Item")
Stage = Literal["read", "decode", "features", "write"]
STAGES: tuple[Stage, ...] = ("read", "decode", "features", "write")

Marker = Callable[[str], AbstractContextManager[object]]
"""Shows a stage to an outside profiler."""


class StageClock:
    def __init__(self, mark: Marker = nullcontext) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._mark = mark
        self._lock = threading.Lock()

    def timed(self, stage: Stage, items: Iterator[Item]) -> Iterator[Item]:
        """Counts the time that drawing each takes."""
        while True:
            with self.timing(stage):
                item = next(items, None)
            if item is None:
                return
            yield item

    def move(self, seconds: float, counted_as: Stage, stage: Stage) -> None:
        with self._lock:
            self.seconds[counted_as] -= seconds
            self.seconds[stage] += seconds

    @contextmanager
    def timing(self, stage: Stage) -> Iterator[None]:
        started = time.perf_counter()
        try:
            with self._mark(stage):
                yield
        finally:
            with self._lock:
                self.seconds[stage] += time.perf_counter() - started
