"""The kernels that turn rows into a store's float16 or uint8 values."""

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.moments import CHUNK_FRAMES
from distmfcc.dsp.stored_rows import SCALING_ROWS, starts_of
from distmfcc.engines.base import FEATURE_BYTES
from distmfcc.engines.gpu.device import Device, DeviceBytes
from distmfcc.engines.gpu.features import Layout
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.source import Constant, kernel_source

_THREADS = 256
_NAMES = ["chunk_ranges", "clip_ranges", "to_float16", "to_uint8"]


def encode_source(dims: int) -> str:
    constants: dict[str, Constant] = {
        "THREADS": _THREADS,
        "CHUNK_FRAMES": CHUNK_FRAMES,
        "DIMS": dims,
        "SCALING_ROWS": SCALING_ROWS,
    }
    return kernel_source("encode.cu", constants)


class EncodeKernels:
    """Compiled once; any number of lanes can share it. Nothing here waits for a stream."""

    def __init__(self, device: Device, dims: int) -> None:
        self._dims = dims
        self._range_bytes = 2 * dims * FEATURE_BYTES
        self._kernels = dict(zip(_NAMES, device.compile(encode_source(dims), _NAMES), strict=True))

    def chunk_ranges(self, lane: Lane, rows: DeviceBytes, layout: Layout) -> DeviceBytes:
        out = lane.on_device.take("chunk ranges", layout.chunks * self._range_bytes)
        self._launch(lane, "chunk_ranges", layout, out, rows)
        return out

    def clip_ranges(self, lane: Lane, rows: DeviceBytes, layout: Layout) -> DeviceBytes:
        of_chunks = self.chunk_ranges(lane, rows, layout)
        out = lane.on_device.take("clip ranges", layout.clips * self._range_bytes)
        self._launch(lane, "clip_ranges", layout._replace(chunks=layout.clips), out, of_chunks)
        return out

    def to_float16(self, lane: Lane, rows: DeviceBytes, layout: Layout) -> DeviceBytes:
        out = lane.on_device.take("encoded", len(rows) // 2)
        self._launch(lane, "to_float16", layout, out, rows)
        return out

    def to_uint8(
        self,
        lane: Lane,
        rows: DeviceBytes,
        layout: Layout,
        ranges: DeviceBytes,
        frames: NDArray[np.int64],
    ) -> DeviceBytes:
        """Each clip that has frames comes after its scaling."""
        starts = starts_of(frames, SCALING_ROWS)
        out = lane.on_device.take("encoded", int(starts[-1] + frames[-1]) * self._dims)
        self._launch(lane, "to_uint8", layout, out, rows, ranges, *lane.send("starts", starts))
        return out

    def _launch(self, lane: Lane, name: str, layout: Layout, *arguments: DeviceBytes) -> None:
        if layout.chunks:
            all_arguments = [*arguments, layout.bounds, layout.clips]
            lane.stream.launch(self._kernels[name], layout.chunks, _THREADS, all_arguments)
