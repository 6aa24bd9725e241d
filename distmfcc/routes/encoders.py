"""An engine's rows in the store's type. A GPU converts them before the download."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips
from distmfcc.dsp.moments import CHUNK_FRAMES, Sums
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Engine, Rows, Want
from distmfcc.engines.factory import starting_gpu
from distmfcc.engines.gpu.device import DeviceBytes
from distmfcc.engines.gpu.encoding import EncodeKernels
from distmfcc.engines.gpu.features import Layout
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.store import encoding
from distmfcc.store.encoding import Ranges, Stored


class Encoded(NamedTuple):
    rows: Stored
    sums: Sums
    """Of the float32 values, as the ranges are: for each clip, or for each chunk of a piece."""
    ranges: Ranges | None = None
    """None if the store holds float32."""


class Encoder:
    """On the host, where float32 takes no work. Several threads may use it at once."""

    def __init__(self, engine: Engine, recipe: Recipe, dtype: str) -> None:
        self.engine, self._recipe, self._dtype = engine, recipe, dtype

    def compute(self, data: NDArray[np.uint8], clips: Clips) -> Encoded:
        """The clips lie back to back, each after the rows that belong before it."""
        rows, sums = self.engine.compute(data, clips, Want.ROWS_AND_SUMS)
        assert sums is not None
        if self._dtype == "float32":
            return Encoded(rows, sums)
        parts = np.split(rows, self._frames_of(clips).cumsum()[:-1])
        ranges = np.stack([*map(encoding.range_of, parts)])
        with np.errstate(all="ignore"):  # a clip that does not fit fails by its range
            stored = [
                encoding.encode_clip(part, self._dtype, ends)
                for part, ends in zip(parts, ranges, strict=True)
            ]
        return Encoded(np.concatenate(stored), sums, ranges)

    def piece_ranges(self, raw: Rows, peak: float, static_sums: Sums) -> Ranges:
        """Of each chunk of what `Engine.finish` gives."""
        return _chunk_ranges(self.engine.finish(raw, peak, static_sums)[0])

    def finish(self, raw: Rows, peak: float, static_sums: Sums, whole: Rows | None) -> Encoded:
        """A piece of a long clip, with no rows before it. uint8 needs the `whole` clip's range."""
        rows, sums = self.engine.finish(raw, peak, static_sums)
        if self._dtype == "float32":
            return Encoded(rows, sums)
        scaling = None if whole is None else encoding.scaling_of(*whole)
        with np.errstate(all="ignore"):
            return Encoded(encoding.encode(rows, self._dtype, scaling), sums, _chunk_ranges(rows))

    def launch(
        self, lane: Lane, rows: DeviceBytes, layout: Layout, clips: Clips
    ) -> tuple[DeviceBytes, Ranges | None]:
        """As `compute`, of rows on a GPU. The ranges are the lane's, once its stream is done."""
        assert self._dtype == "float32"
        return rows, None

    def _frames_of(self, clips: Clips) -> NDArray[np.int64]:
        return self._recipe.frames(clips["samples"], clips["rate"])


class _GpuEncoder(Encoder):
    """It waits for a stream no more often than the engine does for float32."""

    engine: GpuEngine

    def __init__(self, engine: GpuEngine, recipe: Recipe, dtype: str) -> None:
        super().__init__(engine, recipe, dtype)
        with starting_gpu():
            self._kernels = EncodeKernels(engine.device, recipe.dims)

    def compute(self, data: NDArray[np.uint8], clips: Clips) -> Encoded:
        with self.engine.lane() as lane:
            rows, layout = self.engine.launch(lane, lane.upload("samples", data), clips)
            stored, ranges = self.launch(lane, rows, layout, clips)
            sums = self.engine.sums_of(lane, rows, layout)
            return Encoded(self._fetch(lane, stored), sums, ranges.copy())

    def piece_ranges(self, raw: Rows, peak: float, static_sums: Sums) -> Ranges:
        with self.engine.lane() as lane:
            rows, layout = self.engine.launch_finish(lane, raw, peak, static_sums)
            ranges = self._start_fetch(lane, self._kernels.chunk_ranges(lane, rows, layout))
            lane.stream.wait()
            return ranges.copy()

    def finish(self, raw: Rows, peak: float, static_sums: Sums, whole: Rows | None) -> Encoded:
        with self.engine.lane() as lane:
            rows, layout = self.engine.launch_finish(lane, raw, peak, static_sums)
            ranges = self._start_fetch(lane, self._kernels.chunk_ranges(lane, rows, layout))
            if whole is None:
                stored = self._kernels.to_float16(lane, rows, layout)
            else:
                [sent] = lane.send("whole range", whole)
                stored = self._kernels.to_uint8(lane, rows, layout, sent, np.array([len(raw)]))
            sums = self.engine.chunk_sums_of(lane, rows, layout)
            return Encoded(self._fetch(lane, stored)[-len(raw) :], sums, ranges.copy())

    def launch(
        self, lane: Lane, rows: DeviceBytes, layout: Layout, clips: Clips
    ) -> tuple[DeviceBytes, Ranges]:
        ranges = self._kernels.clip_ranges(lane, rows, layout)
        if self._dtype == "float16":
            stored = self._kernels.to_float16(lane, rows, layout)
        else:
            stored = self._kernels.to_uint8(lane, rows, layout, ranges, self._frames_of(clips))
        return stored, self._start_fetch(lane, ranges)

    def _start_fetch(self, lane: Lane, ranges: DeviceBytes) -> Ranges:
        target = lane.on_host.take("ranges", len(ranges))
        lane.stream.download(target, ranges)
        return np.asarray(target.view(np.float32).reshape(-1, 2, self._recipe.dims))

    def _fetch(self, lane: Lane, stored: DeviceBytes) -> Stored:
        return lane.fetch(stored, self._dtype).reshape(-1, self._recipe.dims)


def new_encoder(engine: Engine, recipe: Recipe, dtype: str) -> Encoder:
    if isinstance(engine, GpuEngine) and dtype != "float32":
        return _GpuEncoder(engine, recipe, dtype)
    return Encoder(engine, recipe, dtype)


def _chunk_ranges(rows: Rows) -> Ranges:
    starts = np.arange(0, len(rows), CHUNK_FRAMES)
    return np.stack([np.minimum.reduceat(rows, starts), np.maximum.reduceat(rows, starts)], axis=1)
