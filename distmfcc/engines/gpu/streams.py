"""The GPU engine: several batches in flight, each on a stream of its own."""

from dataclasses import dataclass
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Batch
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import FEATURE_BYTES, Capacity
from distmfcc.engines.gpu.device import Device, DeviceBytes, HostBytes, Stream, as_bytes
from distmfcc.engines.gpu.features import FeatureKernels, Workspace


@dataclass(frozen=True)
class _Lane:
    """A stream, and the buffers of the one batch that it has in flight."""

    stream: Stream
    data: DeviceBytes
    workspace: Workspace
    pinned_rows: HostBytes


class GpuEngine:
    """Each calling thread borrows a lane, so one's copies overlap another's kernels."""

    def __init__(self, device: Device, recipe: Recipe, capacity: Capacity, streams: int) -> None:
        self._device = device
        self._dims = recipe.dims
        self._capacity = capacity
        self._kernels = FeatureKernels(device, recipe)
        self._idle_lanes: SimpleQueue[_Lane] = SimpleQueue()
        for _ in range(streams):
            lane = _Lane(
                stream=device.new_stream(),
                data=device.allocate(capacity.size),
                workspace=self._kernels.new_workspace(capacity),
                pinned_rows=device.allocate_pinned(capacity.rows * recipe.dims * FEATURE_BYTES),
            )
            self._idle_lanes.put(lane)

    def new_batch(self) -> Batch:
        capacity = self._capacity
        return Batch(self._device.allocate_pinned(capacity.size), capacity.clips, capacity.rows)

    def compute(self, batch: Batch) -> NDArray[np.float32]:
        out = np.empty((batch.rows, self._dims), np.float32)
        if batch.rows == 0:
            return out
        needed, usual = Capacity(len(batch.data), len(batch), batch.rows), self._capacity
        lane = self._idle_lanes.get()
        try:
            if (
                needed.size <= usual.size
                and needed.clips <= usual.clips
                and needed.rows <= usual.rows
            ):
                pinned_rows = lane.pinned_rows[: out.nbytes]
                self._run(pinned_rows, batch, lane.stream, lane.data, lane.workspace)
                as_bytes(out)[:] = pinned_rows
            else:
                # A long recording gets buffers of its own, and gives them back at once.
                data = self._device.allocate(needed.size)
                workspace = self._kernels.new_workspace(needed)
                self._run(as_bytes(out), batch, lane.stream, data, workspace)
        finally:
            self._idle_lanes.put(lane)
        return out

    def _run(
        self, out: HostBytes, batch: Batch, stream: Stream, data: DeviceBytes, workspace: Workspace
    ) -> None:
        data = data[: len(batch.data)]
        stream.upload(data, batch.data)
        stream.download(out, self._kernels.launch(stream, workspace, data, batch.clips))
        stream.wait()
