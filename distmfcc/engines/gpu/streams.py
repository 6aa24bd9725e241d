"""The GPU engine: several batches in flight, each on a stream of its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from queue import LifoQueue

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Batch
from distmfcc.audio.encoded import EncodedBatch, rows_of
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Capacity
from distmfcc.engines.gpu.decoding import DecodeKernels
from distmfcc.engines.gpu.device import Device, DeviceBytes
from distmfcc.engines.gpu.features import FeatureKernels
from distmfcc.engines.gpu.lane import Lane
from distmfcc.stages import StageClock


class GpuEngine:
    """Each calling thread borrows a lane, so one's copies overlap another's kernels."""

    def __init__(self, device: Device, recipe: Recipe, capacity: Capacity, streams: int) -> None:
        self.device = device
        self.capacity = capacity
        self._dims = recipe.dims
        self._features = FeatureKernels(device, recipe)
        # Last in, first out: a lane that is never needed never gets buffers.
        self._idle_lanes: LifoQueue[Lane] = LifoQueue()
        for _ in range(streams):
            self._idle_lanes.put(Lane(device, capacity.size))

    def new_batch(self) -> Batch:
        capacity = self.capacity
        return Batch(self.device.allocate_pinned(capacity.size), capacity.clips, capacity.rows)

    def compute(self, batch: Batch) -> NDArray[np.float32]:
        if batch.rows == 0:
            return np.empty((0, self._dims), np.float32)
        with self.lane() as lane:
            return self.features_of(lane, lane.upload("samples", batch.data), batch.clips)

    @contextmanager
    def lane(self) -> Iterator[Lane]:
        lane = self._idle_lanes.get()
        try:
            yield lane
        finally:
            lane.trim()
            self._idle_lanes.put(lane)

    def features_of(
        self, lane: Lane, samples: DeviceBytes, clips: NDArray[np.void]
    ) -> NDArray[np.float32]:
        rows = lane.fetch(self._features.launch(lane, samples, clips))
        return rows.view(np.float32).reshape(-1, self._dims).copy()


class FileEngine:
    """Takes files to features without their samples ever leaving the GPU."""

    def __init__(self, engine: GpuEngine) -> None:
        self._engine = engine
        self._decoder = DecodeKernels(engine.device)

    def count_samples(self, batch: EncodedBatch, clock: StageClock) -> NDArray[np.int64]:
        with clock.timing("decode"), self._engine.lane() as lane:
            return self._decoder.count_samples(lane, batch)

    def compute(
        self, batch: EncodedBatch, clock: StageClock
    ) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """The rows of the files that are sound, back to back, and which files those are."""
        with ExitStack() as stack:
            with clock.timing("decode"):
                lane = stack.enter_context(self._engine.lane())
                samples, clips, is_sound = self._decoder.decode(lane, batch)
            with clock.timing("features"):
                return self._engine.features_of(lane, samples, rows_of(clips, is_sound)), is_sound
