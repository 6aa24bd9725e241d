"""A real GPU, through CuPy."""

import mmap
import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import cupy
import numpy as np
from cupy.cuda import nvtx

from distmfcc.engines.gpu.device import HostBytes, Kernel
from distmfcc.engines.gpu.source import COMPILER_OPTIONS

_TO_DEVICE, _TO_HOST = 1, 2  # cudaMemcpyKind

# These numbers are the same in cudaError_t and CUresult.
_OUT_OF_MEMORY = 2
_UNCORRECTABLE = (214, 220)  # ECC and NVLink, which are not said to fail all later calls
_CUDA_ERRORS = (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError)


class _NoPages(MemoryError):
    pass


class Span:
    """Bytes on the device, which are sliced without a call into CuPy."""

    __slots__ = ("address", "owner", "size")

    def __init__(self, address: int, size: int, owner: Any) -> None:
        self.address, self.size, self.owner = address, size, owner

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> "Span":
        start, stop, _ = part.indices(self.size)
        return Span(self.address + start, stop - start, self.owner)


class CardStream:
    def __init__(self, stream: Any, device_id: int, sleeps: bool) -> None:
        """Sleeping in `wait` leaves the core to other threads, but waking takes long."""
        self._stream, self._device_id = stream, device_id
        self._done = cupy.cuda.Event(block=True, disable_timing=True) if sleeps else None

    @contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self._device_id), self._stream:
            yield

    def upload(self, target: Span, source: HostBytes) -> None:
        self._copy(target.address, source.ctypes.data, target.size, _TO_DEVICE)

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[Span | int]
    ) -> None:
        # CuPy passes an int as 64 bits, which serves for a pointer too.
        words = [each.address if isinstance(each, Span) else each for each in arguments]
        kernel((blocks,), (threads,), tuple(words))

    def download(self, target: HostBytes, source: Span) -> None:
        self._copy(target.ctypes.data, source.address, source.size, _TO_HOST)

    def wait(self) -> None:
        if self._done is None:
            self._stream.synchronize()
        else:
            self._done.record(self._stream)
            self._done.synchronize()

    def record(self, queue_work: Callable[[], object]) -> Callable[[], object]:
        self._stream.begin_capture()
        try:
            queue_work()
        finally:
            graph = self._stream.end_capture()
        return partial(graph.launch, self._stream)

    def _copy(self, target: int, source: int, size: int, kind: int) -> None:
        if size:
            cupy.cuda.runtime.memcpyAsync(target, source, size, kind, self._stream.ptr)


class Card:
    """A GPU; by default the calling thread's current one.

    Memory bypasses CuPy's pools, so a long-lived worker gets it back when a job ends.
    """

    def __init__(self, device_id: int | None = None, sleeps: bool = True) -> None:
        self._id = cupy.cuda.runtime.getDevice() if device_id is None else device_id
        self._sleeps = sleeps

    @property
    def name(self) -> str:
        return str(cupy.cuda.runtime.getDeviceProperties(self._id)["name"].decode())

    def free_memory(self) -> int:
        return int(cupy.cuda.Device(self._id).mem_info[0])

    def compile(self, source: str, names: Sequence[str]) -> list[Kernel]:
        with cupy.cuda.Device(self._id):
            module = cupy.RawModule(code=source, options=COMPILER_OPTIONS)
            return [module.get_function(name) for name in names]

    def allocate(self, size: int) -> Span:
        with cupy.cuda.Device(self._id):
            memory = cupy.cuda.Memory(max(size, 1))
        return Span(memory.ptr, size, memory)

    def allocate_pinned(self, size: int) -> HostBytes:
        """Pinning huge pages that are already there takes a tenth of `cudaHostAlloc`'s time."""
        try:
            pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE)
        except OSError as error:
            raise _NoPages(f"no host memory to pin: {error.strerror}") from None
        for advice in (mmap.MADV_HUGEPAGE, mmap.MADV_DONTFORK):
            with suppress(OSError):  # a kernel may be built without huge pages
                pages.madvise(advice)
        whole = np.frombuffer(pages, np.uint8)
        self.pin(whole)
        return whole[:size]

    def pin(self, shared: HostBytes) -> None:
        shared[:: mmap.PAGESIZE] = 0
        address, pages = shared.ctypes.data, shared.base
        with cupy.cuda.Device(self._id):
            cupy.cuda.runtime.hostRegister(address, len(shared), 0)
        weakref.finalize(shared, self._unpin, address, pages, os.getpid()).atexit = False

    def new_stream(self) -> CardStream:
        with cupy.cuda.Device(self._id):
            return CardStream(cupy.cuda.Stream(non_blocking=True), self._id, self._sleeps)

    @contextmanager
    def mark(self, name: str) -> Iterator[None]:
        nvtx.RangePush(name)
        try:
            yield
        finally:
            nvtx.RangePop()

    def is_out_of_memory(self, error: Exception) -> bool:
        """CuPy's own OutOfMemoryError comes only from its pools."""
        return isinstance(error, _NoPages) or _status_of(error) == _OUT_OF_MEMORY

    def lasting_fault(self, error: Exception) -> str | None:
        """After a sticky error, such as an illegal address, every call fails."""
        try:
            with cupy.cuda.Device(self._id) as device:
                device.synchronize()
        except _CUDA_ERRORS as sticky:
            return str(sticky)
        return str(error) if _status_of(error) in _UNCORRECTABLE else None

    def _unpin(self, address: int, pages: object, owner: int) -> None:
        """Holding `pages` keeps them mapped until now."""
        if os.getpid() == owner:
            with suppress(*_CUDA_ERRORS), cupy.cuda.Device(self._id):  # it may be broken
                cupy.cuda.runtime.hostUnregister(address)


def _status_of(error: Any) -> int | None:
    return int(error.status) if isinstance(error, _CUDA_ERRORS) else None
