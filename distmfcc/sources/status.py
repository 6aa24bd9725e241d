"""The size and modification time of each of many files."""

import ctypes
import os
import time
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.importing import without_collections
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.sources.entries import UNKNOWN

_TRIAL_FILES = 256
_PATIENCE_SECONDS = 1.0  # about what loading the compiled loop takes


def sizes_and_times(paths: Packed, are_urls: bool = False) -> NDArray[np.int64]:
    """Two rows: bytes, and nanoseconds. Both are 0 where the worker will find that it cannot read.

    A long listing or a slow file system is asked by many threads at once.
    """
    if are_urls:
        from distmfcc.remote import reading

        return reading.sizes_and_times(paths)
    count = len(paths)
    found = np.full((2, count), UNKNOWN, np.int64)
    started = time.monotonic()
    _ask_in_turn(found[:, :_TRIAL_FILES], paths)
    seconds_left = (time.monotonic() - started) * (count - _TRIAL_FILES) / _TRIAL_FILES
    if seconds_left > _PATIENCE_SECONDS and hasattr(ctypes.CDLL(None), "statx"):
        with suppress(JobError), without_collections():  # if Numba is switched off, one will do
            from distmfcc.sources.statx import ask_at_once

            ask_at_once(found, paths)
    _ask_in_turn(found, paths)
    return found


def _ask_in_turn(found: NDArray[np.int64], paths: Packed) -> None:
    sizes, times, names, bounds = found[0].data, found[1].data, paths.data, paths.offsets.data
    for i in np.flatnonzero(found[0] == UNKNOWN).data:
        sizes[i] = times[i] = 0
        with suppress(OSError):
            status = os.stat(names[bounds[i] : bounds[i + 1] - 1])
            sizes[i], times[i] = status.st_size, min(max(status.st_mtime_ns, 0), 2**63 - 1)
