"""A worker's decoder processes, which start as they are needed."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from distmfcc.processes.forks import EXIT_SECONDS
from distmfcc.routes.decoder_process import DecoderProcess
from distmfcc.routes.setting import Setting


class DecoderPool:
    def __init__(self, setting: Setting, pin: Callable[[NDArray[np.uint8]], None]) -> None:
        self._setting, self._pin = setting, pin
        self._lock = threading.Lock()
        self._idle: list[DecoderProcess] = []
        self._busy: set[DecoderProcess] = set()

    @contextmanager
    def borrowed(self) -> Iterator[DecoderProcess]:
        with self._lock:
            idle = self._idle.pop() if self._idle else None
        self._busy.add(decoder := idle or DecoderProcess(self._setting, self._pin))
        try:
            yield decoder
        finally:
            with self._lock:
                self._busy.remove(decoder)
                is_wanted = not self._setting.stopping.is_set()
                is_wanted &= decoder.is_open and decoder.batch_bytes == self._setting.capacity.size
                if is_wanted:
                    self._idle.append(decoder)
            if not is_wanted:
                decoder.close()

    def close_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for decoder in idle:
            decoder.hang_up()
        deadline = time.monotonic() + EXIT_SECONDS
        for decoder in idle:
            decoder.close(max(0.0, deadline - time.monotonic()))

    def close(self) -> None:
        """Also kills those whose threads are held up elsewhere."""
        for decoder in self._busy.copy():
            decoder.hang_up()
        self.close_idle()
