"""Asks Linux for sizes and times from many threads, which never take the GIL."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.compiled import address_of, c_statx, without_gil
from distmfcc.basics.packed import Packed

_THREADS = 32  # a network file system answers each in about a millisecond
_FILES_AT_A_TIME = 512

# From linux/stat.h, which is the same on every architecture.
_WORKING_FOLDER = -100
_SIZE_AND_TIME = 0x200 | 0x40
_STATX_BYTES = 256
_MASK_WORD, _NANOSECONDS_WORD = 0, 30  # of 32 bits
_SIZE_WORD, _SECONDS_WORD = 5, 14  # of 64 bits
_LAST_SECOND = 2**63 // 10**9 - 1


def ask_at_once(found: NDArray[np.int64], paths: Packed) -> None:
    """Leaves `found` as it is for a file that gives an error or an odd time."""
    start, count = np.frombuffer(paths.data, np.uint8).ctypes.data, found.shape[1]
    step = max(_FILES_AT_A_TIME, count // (4 * _THREADS))

    def ask(first: int) -> None:
        _ask(found, paths.offsets[first:count][:step] + start, first)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(ask, range(0, count, step)))


def _ask_for_range(found: NDArray[np.int64], addresses: NDArray[np.int64], first: int) -> None:
    answer = np.zeros(_STATX_BYTES, np.uint8)
    words, long_words = answer.view(np.uint32), answer.view(np.int64)
    for i in range(first, first + len(addresses)):
        path = np.uintp(addresses[i - first])
        failed = c_statx(_WORKING_FOLDER, path, 0, _SIZE_AND_TIME, address_of(answer, 0))
        is_whole = not failed and words[_MASK_WORD] & _SIZE_AND_TIME == _SIZE_AND_TIME
        if is_whole and 0 <= long_words[_SECONDS_WORD] <= _LAST_SECOND:
            found[0, i] = long_words[_SIZE_WORD]
            found[1, i] = long_words[_SECONDS_WORD] * 10**9 + words[_NANOSECONDS_WORD]


_ask = without_gil("void(i8[:, ::1], i8[::1], i8)", _ask_for_range)
