"""Notices reads of the GPU route that never return.

They run in the worker's own threads, which cannot be killed. Such a thread is given up, and its
task is done again by the CPU's decoders, which can.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from distmfcc.processes.forks import Patience


class ReadWatch:
    def __init__(self, hang_seconds: float) -> None:
        self._hang_seconds = hang_seconds
        self._reads: dict[Patience, tuple[object, Callable[[], object]]] = {}
        self._lock = threading.Lock()

    @contextmanager
    def reading(self, owner: object, progress: Callable[[], object]) -> Iterator[None]:
        patience = Patience(self._hang_seconds)
        self._reads[patience] = owner, progress
        try:
            yield
        finally:
            del self._reads[patience]

    def stuck(self) -> list[object]:
        """The owner of each such read. To be asked as often as a `Patience`."""
        with self._lock:
            reads = self._reads.copy().items()
            return [owner for each, (owner, progress) in reads if each.has_run_out(progress())]
