"""A real GPU, through CuPy."""

import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import cupy
import numpy as np
from cupy.cuda import nvtx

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
        """Pinning huge pages that are already there takes a tenth of `cudaHostAlloc`'s time."""
        pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
        for advice in (mmap.MADV_HUGEPAGE, mmap.MADV_DONTFORK):
            with suppress(OSError):  # a kernel may be built without huge pages
                pages.madvise(advice)
        whole = np.frombuffer(pages, np.uint8)
        whole[:: mmap.PAGESIZE] = 0
        with cupy.cuda.Device(self._id):
            cupy.cuda.runtime.hostRegister(whole.ctypes.data, len(whole), 0)
        weakref.finalize(whole, self._unpin, whole.ctypes.data, pages, os.getpid()).atexit = False
        return whole[:size]

    def new_stream(self) -> CardStream:
        return CardStream(self._id)

    @contextmanager
    def mark(self, name: str) -> Iterator[None]:
        nvtx.RangePush(name)
        try:
            yield
        finally:
            nvtx.RangePop()

    def _unpin(self, address: int, pages: mmap.mmap, owner: int) -> None:
        """Holding `pages` keeps them mapped until now."""
        if os.getpid() == owner:
            with cupy.cuda.Device(self._id):
                cupy.cuda.runtime.hostUnregister(address)
