"""A real GPU, through CuPy."""

from collections.abc import Sequence

import cupy
import numpy as np

from distmfcc.engines.gpu.device import DeviceBytes, HostBytes, Kernel
from distmfcc.engines.gpu.source import COMPILER_OPTIONS


class CardStream:
    """The current device is a setting of each thread, so every call sets it."""

    def __init__(self, device_id: int) -> None:
        self._device_id = device_id
        with cupy.cuda.Device(device_id):
            self._stream = cupy.cuda.Stream(non_blocking=True)
            # Waiting on a blocking event sleeps, which leaves the core to the decoders.
            self._done = cupy.cuda.Event(block=True, disable_timing=True)

    def upload(self, target: DeviceBytes, source: HostBytes) -> None:
        with cupy.cuda.Device(self._device_id):
            target.set(source, self._stream)

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[DeviceBytes]
    ) -> None:
        with cupy.cuda.Device(self._device_id), self._stream:
            kernel((blocks,), (threads,), tuple(arguments))

    def download(self, target: HostBytes, source: DeviceBytes) -> None:
        with cupy.cuda.Device(self._device_id):
            source.get(self._stream, out=target, blocking=False)

    def wait(self) -> None:
        with cupy.cuda.Device(self._device_id):
            self._done.record(self._stream)
            self._done.synchronize()


class Card:
    """The calling thread's current GPU.

    Memory bypasses CuPy's pools, so a long-lived worker gets it back when a job ends.
    """

    def __init__(self) -> None:
        self._id = cupy.cuda.runtime.getDevice()

    @property
    def name(self) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(self._id)["name"].decode())

    def free_memory(self) -> int:
        return int(cupy.cuda.Device(self._id).mem_info[0])

    def compile(self, source: str, names: Sequence[str]) -> list[Kernel]:
        with cupy.cuda.Device(self._id):
            module = cupy.RawModule(code=source, options=COMPILER_OPTIONS)
            return [module.get_function(name) for name in names]

    def allocate(self, size: int) -> DeviceBytes:
        with cupy.cuda.Device(self._id):
            memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(max(size, 1)), 0)
            return cupy.ndarray((size,), np.uint8, memory)

    def allocate_pinned(self, size: int) -> HostBytes:
        with cupy.cuda.Device(self._id):
            memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(max(size, 1)), 0)
        return np.frombuffer(memory, np.uint8, size)

    def new_stream(self) -> CardStream:
        return CardStream(self._id)
