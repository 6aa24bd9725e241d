"""The program that runs a job on a cluster: `python -m distmfcc.cluster.host PID SCRATCH [DEVICE]`.

With a device it starts a cluster, and without one it joins the job's. From standard input it reads
pickled cluster options and later, when the input has been listed, a pickled order. It writes
pickled events to standard output: lines to say, progress, and last a report or an error. Then it
waits for its parent, PID, to kill it. SIGTERM cancels the run. If the parent dies or closes the
input, it ends its own family.
"""

import gc
import logging
import os
import pickle
import resource
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import SimpleQueue
from threading import Event, Thread, Timer
from typing import Any, BinaryIO

from distmfcc.basics.importing import run_as_own_program, without_collections
from distmfcc.cluster import nursery
from distmfcc.errors import JobError, as_user_error
from distmfcc.processes.family import SCRATCH_VARIABLE, end_own_family

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 0.3
_START_SECONDS = 300  # Dask waits for ever if the system refuses it a process
_OPEN_FILES = 1 << 16  # each worker takes 14, and the usual limit is 1,024


class _Host:
    def __init__(self, parent: int) -> None:
        self._parent = parent
        self._instructions: BinaryIO = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
        self._events = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a print must not pass for an event
        self._inbox = SimpleQueue[Any]()
        self._cancelled, self._is_alone, self._is_over = Event(), Event(), Event()
        self._cluster = ExitStack()

    def serve(self, scratch: str, device: str | None) -> None:
        signal.signal(signal.SIGTERM, lambda *_: self._cancelled.set())
        os.environ[SCRATCH_VARIABLE] = scratch
        _in_background(self._watch_parent)
        try:
            if device:
                _make_room_for_workers()
                os.mkdir(scratch, 0o700)
                tempfile.tempdir = scratch
                nursery.start(device)
            self._send(self._carry_out(device))
        except Exception as error:
            self._send(as_user_error(error))
        self._is_over.set()
        while True:
            time.sleep(_POLL_SECONDS)

    def _carry_out(self, device: str | None) -> object:
        with without_collections():
            from distmfcc.cluster.connect import connect
            from distmfcc.cluster.dask_crew import DaskCrew
            from distmfcc.running.coordinator import coordinate
            from distmfcc.running.crew import Line

            gc.freeze()

        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what matters is an error
        _in_background(self._listen)
        too_late = JobError(
            f"The cluster did not start within {_START_SECONDS} s. Lower cluster.workers, or "
            "raise the limits on open files and processes (`ulimit -a`)."
        )
        (deadline := Timer(_START_SECONDS, self._send, [too_late])).start()
        client = self._cluster.enter_context(connect(self._inbox.get(), device))
        deadline.cancel()
        order = self._inbox.get()
        # The cluster closes while the index is being written, and nothing waits for that.
        crew = DaskCrew(order, client, bool(device), lambda: _in_background(self._cluster.close))
        return coordinate(order, crew, Line(self._send, self._cancelled), self._send)

    def _send(self, event: object) -> None:
        try:
            pickle.dump(event, self._events)
            self._events.flush()
        except BrokenPipeError:
            self._is_alone.set()

    def _listen(self) -> None:
        try:
            while True:
                self._inbox.put(pickle.load(self._instructions))
        except (EOFError, pickle.UnpicklingError):
            pass
        finally:
            self._is_alone.set()

    def _watch_parent(self) -> None:
        """The input does not end while a forked child of the parent holds a copy of it."""
        while os.getppid() == self._parent and not self._is_alone.wait(_POLL_SECONDS):
            pass
        self._cancelled.set()
        self._is_over.wait(_GRACE_SECONDS)  # a bucket's lock would take long to lapse
        end_own_family()


def _make_room_for_workers() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    try:
        os.getcwd()
    except FileNotFoundError:  # `multiprocessing` starts no process from a deleted folder
        os.chdir("/")


def _in_background(work: Callable[[], object]) -> None:
    Thread(target=work, daemon=True).start()


if __name__ == "__main__":
    run_as_own_program()
    _Host(int(sys.argv[1])).serve(sys.argv[2], sys.argv[3] if sys.argv[3:] else None)
