"""Adds up the time that threads spend in each stage of the work."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

Stage = Literal["read", "decode", "features", "write"]
STAGES: tuple[Stage, ...] = ("read", "decode", "features", "write")

Marker = Callable[[str], AbstractContextManager[object]]
"""Shows a stage to an outside profiler."""


class StageClock:
    def __init__(self, mark: Marker = nullcontext) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._mark = mark
        self._lock = threading.Lock()

    @contextmanager
    def timing(self, stage: Stage) -> Iterator[None]:
        started = time.perf_counter()
        try:
            with self._mark(stage):
                yield
        finally:
            with self._lock:
                self.seconds[stage] += time.perf_counter() - started
