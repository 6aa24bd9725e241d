"""All that the GPU engine asks of CUDA. Tests implement it on the host, to run the same kernels."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

HostBytes = NDArray[np.uint8]
DeviceBytes = Any
"""Bytes on the device, which have a length and can be sliced."""
Kernel = Any


class Stream(Protocol):
    """A queue of work that runs in order, while the host and other streams carry on."""

    def active(self) -> AbstractContextManager[object]:
        """The calling thread must be inside this while it uses the stream."""

    def upload(self, target: DeviceBytes, source: HostBytes) -> None: ...

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[DeviceBytes | int]
    ) -> None:
        """An integer is a `long long` to the kernel."""

    def download(self, target: HostBytes, source: DeviceBytes) -> None: ...

    def wait(self) -> None: ...

    def record(self, queue_work: Callable[[], object]) -> Callable[[], object]:
        """What `queue_work` would queue, as one call. It may not allocate or wait."""


class Device(Protocol):
    def compile(self, source: str, names: Sequence[str]) -> list[Kernel]: ...

    def allocate(self, size: int) -> DeviceBytes: ...

    def allocate_pinned(self, size: int) -> HostBytes: ...

    def pin(self, shared: HostBytes) -> None:
        """Makes uploads from a mapping quick, for as long as this array lives."""

    def new_stream(self) -> Stream: ...

    def mark(self, name: str) -> AbstractContextManager[object]:
        """A named range of the calling thread's time, for profilers."""

    def is_out_of_memory(self, error: Exception) -> bool:
        """Whether a call failed for lack of device or pinned memory, and so may work with less."""

    def lasting_fault(self, error: Exception) -> str | None:
        """After any error: why this process can no longer use the device, if it cannot."""


def as_bytes(array: NDArray[Any]) -> HostBytes:
    return array.reshape(-1).view(np.uint8)


def placed(device: Device, tables: Sequence[NDArray[Any]]) -> list[DeviceBytes]:
    """Copies on the device, ready for any stream."""
    copies, stream = [device.allocate(table.nbytes) for table in tables], device.new_stream()
    with stream.active():
        for copy, table in zip(copies, tables, strict=True):
            stream.upload(copy, as_bytes(table))
        stream.wait()
    return copies
