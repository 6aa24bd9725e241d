"""A stream, and the buffers of the one batch that it has in flight."""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.engines.gpu.device import Device, DeviceBytes, HostBytes, Stream, as_bytes

GPU_BATCHES_PER_LANE = 6
"""In units of a batch's size: its files, their samples, the work on those, and room to grow."""

_PINNED_BATCHES_PER_LANE = 2


class Buffers:
    """Named buffers that grow as needed. Allocating stalls every stream, so they are kept."""

    def __init__(self, allocate: Callable[[int], Any], most_kept: int) -> None:
        self._allocate = allocate
        self._most_kept = most_kept
        self._buffers: dict[str, Any] = {}

    def take(self, name: str, size: int) -> Any:
        """`size` bytes of no particular content. The last taker of this name must be done."""
        buffer = self._buffers.get(name)
        if buffer is None or len(buffer) < size:
            del buffer  # freed before the next is made
            self._buffers.pop(name, None)
            roomy = min(size + size // 4, self._most_kept)
            buffer = self._buffers[name] = self._allocate(max(size, roomy))
        return buffer[:size]

    def reset(self, most_kept: int) -> None:
        """Lets go of all."""
        self._most_kept = most_kept
        self._buffers.clear()

    def trim(self) -> None:
        """Gives back what an unusual batch needed."""
        if sum(map(len, self._buffers.values())) > self._most_kept:
            self._buffers.clear()


class Lane:
    def __init__(self, stream: Stream, on_device: Buffers, on_host: Buffers) -> None:
        self.stream = stream
        self.on_device = on_device
        self.on_host = on_host

    @classmethod
    def on(cls, device: Device, batch_bytes: int) -> "Lane":
        return cls(
            device.new_stream(),
            Buffers(device.allocate, GPU_BATCHES_PER_LANE * batch_bytes),
            Buffers(device.allocate_pinned, _PINNED_BATCHES_PER_LANE * batch_bytes),
        )

    def upload(self, name: str, data: HostBytes) -> DeviceBytes:
        """`data` must stay as it is until the stream is done."""
        target = self.on_device.take(name, len(data))
        self.stream.upload(target, data)
        return target

    def send(self, name: str, *tables: NDArray[Any]) -> list[DeviceBytes]:
        """Uploads small arrays in one copy. Give those with the widest elements first."""
        ends = list(accumulate(table.nbytes for table in tables))
        staged = self.on_host.take(name, ends[-1])
        np.concatenate([as_bytes(table) for table in tables], out=staged)
        target = self.upload(name, staged)
        return [target[start:end] for start, end in pairwise([0, *ends])]

    def start_fetch(self, source: DeviceBytes) -> HostBytes:
        """Where the bytes will be once the stream is done, until the next fetch."""
        target: HostBytes = self.on_host.take("fetched", len(source))
        self.stream.download(target, source)
        return target

    def fetch(self, source: DeviceBytes, dtype: Any = np.uint8) -> NDArray[Any]:
        """Waits for the stream, and returns a new array."""
        target = self.start_fetch(source)
        self.stream.wait()
        return np.array(target.view(dtype))

    def reset(self, batch_bytes: int) -> None:
        self.on_device.reset(GPU_BATCHES_PER_LANE * batch_bytes)
        self.on_host.reset(_PINNED_BATCHES_PER_LANE * batch_bytes)

    def trim(self) -> None:
        self.on_device.trim()
        self.on_host.trim()
