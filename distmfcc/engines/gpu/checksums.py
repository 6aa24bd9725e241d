"""The kernel that checksums rows before they leave the GPU."""

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from distmfcc.engines.gpu.device import Device, DeviceBytes, placed
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.source import kernel_source

_THREADS = 256
_WORD_BYTES = 4
_ONE, _ALL_BITS = 1 << 31, 0xFFFFFFFF


def checksum_source() -> str:
    return kernel_source("checksum.cu", {"THREADS": _THREADS})


def _advanced(word: int, words: int) -> int:
    """`word` times x^(32 words), which is what zeros do to the state of a CRC."""
    return int(google_crc32c.extend(word ^ _ALL_BITS, bytes(words * _WORD_BYTES)) ^ _ALL_BITS)


class ChecksumKernel:
    """Compiled once; any number of lanes can share it."""

    def __init__(self, device: Device) -> None:
        [self._kernel] = device.compile(checksum_source(), ["checksums"])
        table = [
            _advanced(byte << shift, _THREADS) for shift in (0, 8, 16, 24) for byte in range(256)
        ]
        powers = [_advanced(_ONE, thread + 1) for thread in range(_THREADS)]
        self._tables = placed(device, [np.array(table, np.uint32), np.array(powers, np.uint32)])

    def of_chunks(self, lane: Lane, data: DeviceBytes, chunk_bytes: int) -> NDArray[np.uint32]:
        """The CRC-32C of each whole chunk. It waits for the stream."""
        count = len(data) // chunk_bytes
        out = lane.on_device.take("checksums", count * _WORD_BYTES)
        if count:
            arguments = [out, data, chunk_bytes // _WORD_BYTES, *self._tables]
            lane.stream.launch(self._kernel, count, _THREADS, arguments)
        return np.asarray(lane.fetch(out, np.uint32) ^ google_crc32c.value(bytes(chunk_bytes)))
