"""All that the GPU engine asks of CUDA. Tests implement it on the host, to run the same kernels."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

HostBytes = NDArray[np.uint8]
DeviceBytes = Any
"""A one-dimensional array of bytes on the device, which can be sliced."""
Kernel = Any


class Stream(Protocol):
    """A queue of work that runs in order, while the host and other streams carry on."""

    def upload(self, target: DeviceBytes, source: HostBytes) -> None: ...

    def launch(
        self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[DeviceBytes]
    ) -> None: ...

    def download(self, target: HostBytes, source: DeviceBytes) -> None: ...

    def wait(self) -> None: ...


class Device(Protocol):
    def compile(self, source: str, names: Sequence[str]) -> list[Kernel]: ...

    def allocate(self, size: int) -> DeviceBytes: ...

    def allocate_pinned(self, size: int) -> HostBytes: ...

    def new_stream(self) -> Stream: ...

    def mark(self, name: str) -> AbstractContextManager[object]:
        """A named range of the calling thread's time, for profilers."""


def as_bytes(array: NDArray[Any]) -> HostBytes:
    return array.reshape(-1).view(np.uint8)
