"""One short clip at a time, with the least delay.

Planning and launching take longer than such a clip's kernels. So the copies and launches for a
slightly longer clip are recorded once, as a CUDA graph, and replayed for any clip that fits.
"""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import clip_table
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Rows, work_of
from distmfcc.engines.gpu.features import resizer
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.streams import GpuEngine

_FEWEST_SAMPLES, _MOST_SAMPLES = 1 << 13, 1 << 20
_SIZES_PER_OCTAVE = 4


class _Replay(NamedTuple):
    launch: Callable[[], object]
    resize: Callable[[int, int], None]
    samples: NDArray[Any]
    rows: Rows


class Replays:
    """For clips at the recipe's rate, without dither."""

    def __init__(self, engine: GpuEngine, recipe: Recipe) -> None:
        self._engine, self._recipe = engine, recipe
        self._lane = Lane.on(engine.device, engine.capacity.size)
        self._replays: dict[tuple[int, np.dtype[Any]], _Replay] = {}
        self._in_use = threading.Lock()
        self._most_samples = _MOST_SAMPLES
        while work_of(recipe, self._most_samples, recipe.sample_rate) > engine.capacity.work:
            self._most_samples //= 2

    def compute(self, samples: NDArray[Any], meanwhile: Callable[[], None]) -> Rows | None:
        """None if the clip is too long, or another thread is here. `meanwhile` may raise."""
        count = len(samples)
        step = max(1 << count.bit_length() >> 1, _FEWEST_SAMPLES) // _SIZES_PER_OCTAVE
        size = max(-(-count // step) * step, _FEWEST_SAMPLES)
        if size > self._most_samples or not self._in_use.acquire(blocking=False):
            return None
        try:
            with self._lane.stream.active():
                replay = self._replays.get((size, samples.dtype)) or self._record(
                    size, samples.dtype
                )
                frames = self._recipe.framing.count(count)
                replay.samples[:count] = samples
                replay.resize(count, frames)
                replay.launch()
                try:
                    meanwhile()
                finally:
                    self._lane.stream.wait()
            return replay.rows[:frames].copy()
        finally:
            self._in_use.release()

    def _record(self, size: int, dtype: np.dtype[Any]) -> _Replay:
        lane = self._lane
        if not self._replays:  # buffers must never move, so they get their largest size first
            self._queue(self._most_samples, np.dtype(np.float32))
            lane.stream.wait()
        queued: list[tuple[NDArray[Any], Rows]] = []
        launch = lane.stream.record(lambda: queued.append(self._queue(size, dtype)))
        replay = self._replays[size, dtype] = _Replay(launch, resizer(lane), *queued[0])
        return replay

    def _queue(self, size: int, dtype: np.dtype[Any]) -> tuple[NDArray[Any], Rows]:
        """Where the samples are taken from, and where the rows arrive."""
        lane, staged = self._lane, self._lane.on_host.take("samples", size * dtype.itemsize)
        clips = clip_table([staged.view(dtype)], self._recipe.sample_rate, [0])
        rows, _ = self._engine.launch(lane, lane.upload("samples", staged), clips)
        fetched = lane.start_fetch(rows).view(np.float32)
        return staged.view(dtype), fetched.reshape(-1, self._recipe.dims)
