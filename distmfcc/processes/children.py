"""Other Python processes, for work that would hold the GIL.

`multiprocessing` cannot serve: it forks a process that has threads or imports the main module
again, and refuses to start any from a Dask worker.
The program is `python -m distmfcc.processes.children`.
"""

import json
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from distmfcc.errors import DistmfccError, RunError, as_user_error

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_EXIT_SECONDS = 2.0
_ITEMS_AT_HOME = 32
_MOST_MAPPERS = 4  # the caller's own share keeps more from being busy
_USERS_SETTINGS = "DISTMFCC_USERS_SETTINGS"
_OUR_SETTINGS = (
    *("PYTHONPATH", "PYTHONHASHSEED", "PYTHONWARNINGS"),
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    *("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"),
)
"""What `start_python` and a local cluster change."""


def usable_cores() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def start_python(module: str, *arguments: str, **options: Any) -> "subprocess.Popen[bytes]":
    """It imports what this process would. Ctrl-C reaches only us, to stop it in order."""
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    users = {_USERS_SETTINGS: json.dumps({name: os.environ.get(name) for name in _OUR_SETTINGS})}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env=users | os.environ | {"PYTHONPATH": paths, "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,
        **options,
    )


def users_environment() -> dict[str, str]:
    """For the user's own programs: without what was set for our processes."""
    settings = os.environ | json.loads(os.environ.get(_USERS_SETTINGS, "{}"))
    settings.pop(_USERS_SETTINGS, None)
    return {name: value for name, value in settings.items() if value is not None}


class Child:
    """Answers each message with what a function returns. It ends when this process does."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = start_python(
                __name__,
                str(theirs.fileno()),
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
            )
        self.send(function)

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # `answer` tells of its death
            self._pipe.send(message)

    def answer(self) -> Any:
        """Raises what the function raised."""
        try:
            answer = self._pipe.recv()
        except (EOFError, OSError):
            raise RunError(
                f"A child process died (status {self.close()}), perhaps for lack of memory."
            ) from None
        if isinstance(answer, DistmfccError):
            raise answer
        return answer

    def close(self) -> int:
        """Returns its exit status."""
        self._pipe.close()
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        return self._process.wait()


def map_apart(function: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
    """Like `map`, with children taking over once there have been enough items to repay them."""
    items, count = iter(items), min(len(usable_cores()), _MOST_MAPPERS)
    yield from map(function, islice(items, _ITEMS_AT_HOME if count > 1 else None))
    with ExitStack() as children:
        first = list(islice(items, count))
        busy = deque(children.enter_context(closing(Child(function))) for _ in first)
        for child, item in zip(busy, first, strict=True):
            child.send(item)
        for item in items:
            result = busy[0].answer()
            busy[0].send(item)
            busy.rotate(-1)
            yield result
        yield from (child.answer() for child in busy)


def _serve(pipe: Connection) -> None:
    function = pipe.recv()
    while True:
        message = pipe.recv()
        try:
            answer = function(message)
        except Exception as error:
            answer = as_user_error(error)
        pipe.send(answer)


if __name__ == "__main__":
    try:
        _serve(Connection(int(sys.argv[1])))
    except (EOFError, ConnectionError):
        os._exit(0)
