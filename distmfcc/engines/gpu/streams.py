"""The GPU engine: several batches in flight, each on a stream of its own."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, LifoQueue

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips
from distmfcc.dsp.moments import CHUNK_FRAMES, Sums, sums_width
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Capacity, Features, Rows, Want
from distmfcc.engines.gpu.device import Device, DeviceBytes, as_bytes
from distmfcc.engines.gpu.features import FeatureKernels, Layout, bounds_of
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.preparing import PrepareKernels
from distmfcc.engines.gpu.rows import RowKernels


class GpuEngine:
    """Each calling thread borrows a lane, so one's copies overlap another's kernels."""

    def __init__(self, device: Device, recipe: Recipe, capacity: Capacity, streams: int) -> None:
        self.device = device
        self.capacity = capacity
        self._recipe = recipe
        self._prepare = PrepareKernels(device, recipe)
        self._features = FeatureKernels(device, recipe)
        self._rows = RowKernels(device, recipe)
        # Last in, first out: a lane that is never needed never gets buffers.
        self._idle_lanes: LifoQueue[Lane] = LifoQueue()
        self._lanes = [Lane.on(device, capacity.size) for _ in range(streams)]
        self.lanes_in_use = streams
        for lane in self._lanes:
            self._idle_lanes.put(lane)

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        lane = self._idle_lanes.get()
        try:
            with lane.stream.active():
                yield lane
        except Exception:
            with suppress(Exception):  # what is queued must not outlast its buffers
                lane.stream.wait()
            raise
        finally:
            lane.trim()
            self._idle_lanes.put(lane)

    def resize(self, batch_bytes: int, lanes: int) -> None:
        """Waits for all lanes, and frees their buffers. For one thread at a time."""
        for _ in range(self.lanes_in_use):
            self._idle_lanes.get().reset(batch_bytes)
        self.capacity.size, self.lanes_in_use = batch_bytes, lanes
        for lane in self._lanes[:lanes]:
            lane.reset(batch_bytes)
            self._idle_lanes.put(lane)

    def let_go_of_buffers(self) -> None:
        """Of the lanes that are idle. None is waited for, as one may be stuck."""
        idle = []
        with suppress(Empty):
            while True:
                idle.append(self._idle_lanes.get_nowait())
        for lane in idle:
            lane.reset(self.capacity.size)
            self._idle_lanes.put(lane)

    def pin(self, shared: NDArray[np.uint8]) -> None:
        self.device.pin(shared)

    def compute(self, data: NDArray[np.uint8], clips: Clips, want: Want) -> Features:
        with self.lane() as lane:
            return self.features_of(lane, lane.upload("samples", data), clips, want)

    def features_of(self, lane: Lane, data: DeviceBytes, clips: Clips, want: Want) -> Features:
        """Of samples that are on the device."""
        rows, layout = self.launch(lane, data, clips, want is Want.RAW_ROWS)
        dims = self._recipe.raw_dims if want is Want.RAW_ROWS else self._recipe.dims
        sums = self.sums_of(lane, rows, layout) if want is Want.ROWS_AND_SUMS else None
        return Features(lane.fetch(rows, np.float32).reshape(-1, dims), sums)

    def launch(
        self, lane: Lane, data: DeviceBytes, clips: Clips, is_raw: bool = False
    ) -> tuple[DeviceBytes, Layout]:
        """Queues all kernels for `clips`, which lie in `data`. Returns where the rows will be."""
        prepared, clips = self._prepare.launch(lane, data, clips)
        rows, peaks, layout = self._features.launch(lane, data, prepared, clips)
        if layout.rows and not is_raw:
            rows = self._rows.stored(lane, self._rows.static(lane, rows, peaks, layout), layout)
        return rows, layout

    def sums_of(self, lane: Lane, rows: DeviceBytes, layout: Layout) -> Sums:
        """Of each clip's rows. It waits for the stream."""
        dims = self._recipe.dims
        return _fetch_sums(lane, self._rows.clip_sums(lane, rows, dims, layout), dims)

    def static_sums(self, raw: Rows, peak: float) -> Sums:
        dims = self._recipe.static_dims
        with self.lane() as lane:
            static, layout = self._static_rows(lane, raw, peak)
            return _fetch_sums(lane, self._rows.chunk_sums(lane, static, dims, layout), dims)

    def finish(self, raw: Rows, peak: float, static_sums: Sums) -> tuple[Rows, Sums]:
        with self.lane() as lane:
            rows, layout = self.launch_finish(lane, raw, peak, static_sums)
            sums = self.chunk_sums_of(lane, rows, layout)
            return lane.fetch(rows, np.float32).reshape(-1, self._recipe.dims), sums

    def launch_finish(
        self, lane: Lane, raw: Rows, peak: float, static_sums: Sums
    ) -> tuple[DeviceBytes, Layout]:
        """Queues the kernels of `finish`. Returns where the rows will be."""
        static, layout = self._static_rows(lane, raw, peak)
        return self._rows.stored(lane, static, layout, *lane.send("clip sums", static_sums)), layout

    def chunk_sums_of(self, lane: Lane, rows: DeviceBytes, layout: Layout) -> Sums:
        """It waits for the stream."""
        dims = self._recipe.dims
        return _fetch_sums(lane, self._rows.chunk_sums(lane, rows, dims, layout), dims)

    def _static_rows(self, lane: Lane, raw: Rows, peak: float) -> tuple[DeviceBytes, Layout]:
        bounds = bounds_of(np.array([len(raw)]), 1, CHUNK_FRAMES)
        on_device, peaks = lane.send("clips", bounds, np.array([peak], np.float32))
        layout = Layout(1, len(raw), bounds.item(-1), on_device)
        return self._rows.static(lane, lane.upload("raw", as_bytes(raw)), peaks, layout), layout


def _fetch_sums(lane: Lane, sums: DeviceBytes, dims: int) -> Sums:
    return lane.fetch(sums, np.float64).reshape(-1, sums_width(dims))
