"""A stream, and the buffers of the one batch that it has in flight."""

from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

from distmfcc.engines.gpu.device import Device, DeviceBytes, HostBytes, as_bytes

GPU_BATCHES_PER_LANE = 6
"""In units of a batch's size: its files, their samples, the rows, tables, and room to grow."""

_PINNED_BATCHES_PER_LANE = 2


class Buffers:
    """Named buffers that grow as needed. Allocating stalls every stream, so they are kept."""

    def __init__(self, allocate: Callable[[int], Any], most_kept: int) -> None:
        self._allocate = allocate
        self._most_kept = most_kept
        self._buffers: dict[str, Any] = {}

    def take(self, name: str, size: int) -> Any:
        """`size` bytes of no particular content. The last taker of this name must be done."""
        if name not in self._buffers or len(self._buffers[name]) < size:
            self._buffers.pop(name, None)
            roomy = min(size + size // 4, self._most_kept)
            self._buffers[name] = self._allocate(max(size, roomy))
        return self._buffers[name][:size]

    def trim(self) -> None:
        """Gives back what a long recording needed."""
        if sum(map(len, self._buffers.values())) > self._most_kept:
            self._buffers.clear()


class Lane:
    def __init__(self, device: Device, batch_bytes: int) -> None:
        self.stream = device.new_stream()
        self.on_device = Buffers(device.allocate, GPU_BATCHES_PER_LANE * batch_bytes)
        self._pinned = Buffers(device.allocate_pinned, _PINNED_BATCHES_PER_LANE * batch_bytes)

    def upload(self, name: str, data: HostBytes) -> DeviceBytes:
        """`data` must stay as it is until the stream is done."""
        target = self.on_device.take(name, len(data))
        self.stream.upload(target, data)
        return target

    def send(self, name: str, *tables: NDArray[Any]) -> list[DeviceBytes]:
        """Uploads small arrays in one copy. Give those with the widest elements first."""
        staged = self._pinned.take(name, sum(table.nbytes for table in tables))
        places, end = [], 0
        for table in tables:
            start, end = end, end + table.nbytes
            staged[start:end] = as_bytes(table)
            places.append(slice(start, end))
        target = self.upload(name, staged)
        return [target[place] for place in places]

    def fetch(self, source: DeviceBytes) -> HostBytes:
        """Waits for the stream. The result lasts until the next fetch."""
        target: HostBytes = self._pinned.take("fetched", len(source))
        if len(source):
            self.stream.download(target, source)
        self.stream.wait()
        return target

    def trim(self) -> None:
        self.on_device.trim()
        self._pinned.trim()
