"""Features of arrays in host memory, on either engine."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import aligned, clip_table, runs_within
from distmfcc.audio.samples import find_bad_sample
from distmfcc.dsp.moments import sums_width
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Engine, Features, Want, work_of
from distmfcc.engines.gpu.device import as_bytes
from distmfcc.engines.gpu.replay import Replays
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.engines.gpu.transfers import download, upload_clips

if TYPE_CHECKING:
    from distmfcc.engines.cpu import CpuEngine


class HostArrays:
    def __init__(self, engine: Engine, recipe: Recipe) -> None:
        self._engine, self._recipe = engine, recipe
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

        def look_at(samples: NDArray[Any]) -> None:
            if samples.dtype.kind == "f" and find_bad_sample(samples) is not None:
                check()

        if not isinstance(self._engine, GpuEngine):
            want = Want.ROWS_AND_SUMS if with_sums else Want.ROWS
            clips = [(array, rate, seed) for array, seed in zip(arrays, seeds, strict=True)]
            cpu = cast("CpuEngine", self._engine)
            return cpu.compute_clips(clips, want, look_at, may_share=True)
        is_plain = len(arrays) == 1 and rate == self._recipe.sample_rate and not with_sums
        if (
            is_plain
            and self._replays
            and (rows := self._replays.compute(arrays[0], check)) is not None
        ):
            return Features(rows)
        return self._in_batches(self._engine, arrays, rate, seeds, with_sums, look_at)

    def _in_batches(
        self,
        engine: GpuEngine,
        arrays: list[NDArray[Any]],
        rate: int,
        seeds: list[int],
        with_sums: bool,
        look_at: Callable[[NDArray[Any]], None],
    ) -> Features:
        recipe, capacity = self._recipe, engine.capacity
        samples, sizes = np.array([(len(each), each.nbytes) for each in arrays]).T
        work = work_of(recipe, samples, np.array(rate))
        rows = np.empty((recipe.frames(samples, np.array(rate)).sum(), recipe.dims), np.float32)
        sums, done = np.empty((len(arrays), sums_width(recipe.dims))), 0
        for at, _ in runs_within((aligned(sizes), capacity.size), (work, capacity.work)):
            clips = clip_table(arrays[at], rate, seeds[at])
            with engine.lane() as lane:
                data = upload_clips(lane, arrays[at], clips, look_at)
                on_gpu, layout = engine.launch(lane, data, clips)
                if with_sums:
                    sums[at] = engine.sums_of(lane, on_gpu, layout)
                download(lane, as_bytes(rows[done : done + layout.rows]), on_gpu)
            done += layout.rows
        return Features(rows, sums if with_sums else None)
