"""Imports large libraries quickly, and optional ones with a clear error."""

import gc
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from distmfcc.errors import JobError

_hidden = {"ml_dtypes"}  # CuPy and cuda.core take it if it is there, and it is slow to load


class _Finder(PathFinder):
    @classmethod
    def find_spec(cls, fullname: str, *rest: Any, **named: Any) -> ModuleSpec | None:
        return None if fullname in _hidden else super().find_spec(fullname, *rest, **named)


def run_as_own_program() -> None:
    """No user's code will run here, so libraries may go without what only it could need."""
    sys.meta_path[:] = [_Finder if each is PathFinder else each for each in sys.meta_path]


@contextmanager
def doing_without(module: str) -> Iterator[None]:
    """In our own programs, a library that looks for this optional module meanwhile finds none."""
    _hidden.add(module)
    try:
        yield
    finally:
        _hidden.remove(module)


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
