"""Features of arrays in host memory, on either engine."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import aligned, back_to_back, runs_within
from distmfcc.audio.samples import find_bad_sample
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Capacity, Engine, Features, Want, work_of
from distmfcc.engines.gpu.replay import Replays
from distmfcc.engines.gpu.streams import GpuEngine

if TYPE_CHECKING:
    from distmfcc.engines.cpu import CpuEngine


class HostArrays:
    def __init__(self, engine: Engine, recipe: Recipe, capacity: Capacity) -> None:
        self._engine, self._recipe, self._capacity = engine, recipe, capacity
        self._per_thread = threading.local()
        self._replays = None
        if isinstance(engine, GpuEngine) and not recipe.dither:
            self._replays = Replays(engine, recipe)

    def compute(
        self,
        arrays: list[NDArray[Any]],
        rate: int,
        seeds: list[int],
        with_sums: bool,
        check: Callable[[], None],
    ) -> Features:
        """`check` raises if the samples are bad. It runs while a GPU works, where it can."""
        want = Want.ROWS_AND_SUMS if with_sums else Want.ROWS
        if not isinstance(self._engine, GpuEngine):
            return self._compute_on_cpu(arrays, rate, seeds, want, check)
        is_plain = len(arrays) == 1 and rate == self._recipe.sample_rate and not with_sums
        if (
            is_plain
            and self._replays
            and (rows := self._replays.compute(arrays[0], check)) is not None
        ):
            return Features(rows)
        check()
        if len(arrays) == 1:
            return self._engine.compute(*back_to_back(arrays, rate, seeds), want)

        if not hasattr(self._per_thread, "buffer"):
            self._per_thread.buffer = self._engine.allocate(self._capacity.size)
        samples, sizes = np.array([(len(each), each.nbytes) for each in arrays]).T
        work = work_of(self._recipe, samples, np.array(rate))
        runs = runs_within((aligned(sizes), self._capacity.size), (work, self._capacity.work))
        batches = (
            back_to_back(arrays[at], rate, seeds[at], self._per_thread.buffer) for at, _ in runs
        )
        parts = [self._engine.compute(*batch, want) for batch in batches]
        sums = [part.sums for part in parts if part.sums is not None]
        all_rows = np.concatenate([part.rows for part in parts]) if parts[1:] else parts[0].rows
        return Features(all_rows, np.concatenate(sums) if sums else None)

    def _compute_on_cpu(
        self,
        arrays: list[NDArray[Any]],
        rate: int,
        seeds: list[int],
        want: Want,
        check: Callable[[], None],
    ) -> Features:
        """The samples are read where they lie, and looked at by the thread that needs them."""

        def look_at(samples: NDArray[Any]) -> None:
            if samples.dtype.kind == "f" and find_bad_sample(samples) is not None:
                check()

        clips = [(array, rate, seed) for array, seed in zip(arrays, seeds, strict=True)]
        return cast("CpuEngine", self._engine).compute_clips(clips, want, look_at, may_share=True)
