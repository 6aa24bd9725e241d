"""Carries on with less when the GPU's memory, or pinned memory, runs out.

Every route sizes its work by a `Capacity`, and the bits do not depend on it. So the capacity is
lowered, and what is left of the work is simply done again.
"""

import gc
import threading
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.errors import RunError
from distmfcc.planning.resources import MIB, SMALLEST_BATCH_BYTES
from distmfcc.processes.forks import POLL_SECONDS, Patience
from distmfcc.routes.shard import Shard

_Result = TypeVar("_Result")

_SMALL_BATCH_BYTES = 8 * MIB  # below this, fewer lanes cost less speed than smaller batches
_CALM_SECONDS = 30.0


class _Level(NamedTuple):
    batch_bytes: int
    lanes: int


def _levels(batch_bytes: int, lanes: int) -> list[_Level]:
    """Each needs half the memory of the one before."""
    levels = [_Level(batch_bytes, lanes)]
    while lanes > 1 or batch_bytes > SMALLEST_BATCH_BYTES:
        if lanes > 1 and batch_bytes <= _SMALL_BATCH_BYTES:
            lanes //= 2
        else:
            batch_bytes = max(batch_bytes // 2, SMALLEST_BATCH_BYTES)
        levels.append(_Level(batch_bytes, lanes))
    return levels


class Shrinker:
    """After a calm while it grows again, since another program may have given the memory back."""

    def __init__(self, engine: GpuEngine, on_resized: Callable[[], None]) -> None:
        """`on_resized` lets go of the buffers that the engine does not hold itself."""
        self._engine, self._on_resized = engine, on_resized
        self._levels = _levels(engine.capacity.size, engine.lanes_in_use)
        self._lock = threading.Lock()
        self._level, self._calm_since = 0, 0.0

    def attempt(self, shard: Shard, work: Callable[[], _Result]) -> _Result:
        """`work` must pass over the entries that are settled."""
        patience = Patience(seconds := shard.setting.hang_seconds)
        if (level := self._level) and time.monotonic() - self._calm_since > _CALM_SECONDS:
            self._move(level, level - 1)
        while True:
            shard.check()
            level = self._level
            try:
                return work()
            except Exception as error:
                if not self._engine.device.is_out_of_memory(error):
                    raise
                cause = str(error)
            self._calm_since = time.monotonic()
            if level + 1 < len(self._levels):
                self._move(level, level + 1)
                continue
            time.sleep(POLL_SECONDS)
            if patience.has_run_out(shard.is_settled.sum()):
                raise RunError(
                    f"The GPU has had no memory for even the smallest batch for {seconds:g} s "
                    f"({cause}). `nvidia-smi` shows what else uses it. Free some, or set "
                    "cluster.device to cpu; then run the same job again to go on from here."
                )

    def _move(self, start: int, level: int) -> None:
        """Of all the threads that failed at one level, only the first moves."""
        with self._lock:
            if self._level == start:
                self._engine.resize(*self._levels[level])
                self._on_resized()
                gc.collect()  # tracebacks hold buffers too
                self._level, self._calm_since = level, time.monotonic()
