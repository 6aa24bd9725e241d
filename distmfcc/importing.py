"""Imports large libraries quickly, and optional ones with a clear error."""

import gc
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from distmfcc.errors import JobError


@contextmanager
def without_collections() -> Iterator[None]:
    """Importing Dask or Numba leaves no garbage, but looking for it takes a fifth of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def pip_command() -> str:
    """Only this Python's pip knows distmfcc's extras. Another would look for it on an index."""
    return f"{shlex.quote(sys.executable)} -m pip"


def install_command(extra: str) -> str:
    return f"{pip_command()} install 'distmfcc[{extra}]'"


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise JobError(
            f"This needs {str(error.name).partition('.')[0]}, which is not installed. "
            f"Run: {install_command(extra)}"
        ) from error
