"""The threads that compute a caller's clips on the CPU. A job has its own."""

import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from distmfcc.engines.helpers import Helpers
from distmfcc.processes.children import usable_cores
from distmfcc.remote.threads import once_per_process

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_MOST_THREADS = 8  # more only wait for the GIL


def default_threads() -> int:
    """It keeps to PyTorch's limit too, which is one in a DataLoader's worker."""
    limits = [_MOST_THREADS, len(usable_cores())]
    with suppress(ValueError):
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "")))
    if limit_of_torch := getattr(sys.modules.get("torch"), "get_num_threads", None):
        limits.append(limit_of_torch())
    return max(1, min(limits))


def shared_map(
    function: Callable[[_Item], _Result], items: Sequence[_Item], threads: int
) -> list[_Result]:
    """The caller is one of the threads."""
    if threads == 1 or len(items) < 2:
        return [function(item) for item in items]
    return list(Helpers(_submit, min(threads, len(items))).map(function, items))


def _submit(work: Callable[[], None]) -> None:
    with suppress(RuntimeError):  # Python is exiting, or has no thread to give: the caller does all
        once_per_process(ThreadPoolExecutor, _MOST_THREADS - 1, "distmfcc-extract").submit(work)
