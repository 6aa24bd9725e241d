"""Children that start in milliseconds, and that may crash or hang without harm to this process.

They are forks of one server, which has imported what they need and is kept for later jobs.
"""

import atexit
import os
import signal
import socket
import struct
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe, wait
from multiprocessing.util import register_after_fork
from typing import Any

import psutil

from distmfcc.processes.children import start_python, usable_cores
from distmfcc.processes.fork_server import kill_session, serve_in_fork

POLL_SECONDS = 0.1
EXIT_SECONDS = 0.3

_START_SECONDS = 300  # imports from a busy network file system can take minutes
_STATUS_SECONDS = 5
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY)


class Patience:
    """Runs out when nothing changes for so long. Time in which we were suspended does not count."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._waited = seconds, 0.0
        self._state: object = None
        self._looked_at = time.monotonic()

    def has_run_out(self, state: object = None) -> bool:
        """To be asked after each wait of `POLL_SECONDS`."""
        now = time.monotonic()
        waited = self._waited + min(now - self._looked_at, 2 * POLL_SECONDS)
        self._waited = waited if state == self._state else 0.0
        self._state, self._looked_at = state, now
        return self._waited >= self._seconds


class Lost(Exception):
    """A child is gone. The text says how, as in "it crashed"."""

    def __init__(self, how: str, is_from_outside: bool = False, is_hang: bool = False) -> None:
        super().__init__(how)
        self.is_from_outside, self.is_hang = is_from_outside, is_hang

    @classmethod
    def by_status(cls, status: int) -> "Lost":
        if status >= 0:
            return cls(f"ended with status {status}")
        name = signal.strsignal(-status)
        if -status in (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL):
            return cls(f"crashed ({name})")
        if -status == signal.SIGKILL:
            return cls("was killed, perhaps for lack of memory", is_from_outside=True)
        return cls(f"was stopped by a signal ({name})", is_from_outside=True)


class ForkServer:
    """It is started again if it has died, or if this process has forked or changed its user."""

    def __init__(self, module: str) -> None:
        """The server imports `module`, which must start no thread."""
        self._module = module
        self._lock = threading.Lock()
        self._running: tuple[Any, socket.socket, object] | None = None
        atexit.register(self.stop)
        os.register_at_fork(after_in_child=self._forget)

    def start(self) -> None:
        """Returns at once. If it fails, the first child that is wanted tells why."""
        with suppress(OSError), self._lock:
            self._requests()

    def also_import(self, module: str) -> None:
        """For the children to come, which would otherwise each do so. Returns at once."""
        with suppress(OSError), self._lock:
            self._requests().sendall(bytes([len(module)]) + module.encode())

    def start_in_new_processes(self) -> None:
        """For `multiprocessing`'s fork server, which must have no threads.

        Each process that it starts then first forks a server, which has nothing left to import.
        """
        register_after_fork(self, ForkServer._start_by_forking)

    def request(self, descriptors: list[int]) -> None:
        with self._lock:
            try:
                socket.send_fds(self._requests(), [b"\0"], descriptors)
            except ConnectionError:
                self.stop()
                socket.send_fds(self._requests(), [b"\0"], descriptors)

    def stop(self) -> None:
        if self._running:
            (process, requests, _), self._running = self._running, None
            requests.close()
            with suppress(PermissionError, subprocess.TimeoutExpired, psutil.Error):
                process.terminate()
                process.wait(EXIT_SECONDS)

    def _requests(self) -> socket.socket:
        if self._running and self._running[2] != _user():
            self.stop()
        if not self._running:
            ours, theirs = socket.socketpair()
            with theirs, ExitStack() as unused:
                unused.enter_context(ours)
                process = start_python(
                    "distmfcc.processes.fork_server",
                    *map(str, (theirs.fileno(), os.getpid(), self._module)),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    cwd="/",
                )
                unused.pop_all()
            self._running = process, ours, _user()
        return self._running[1]

    def _start_by_forking(self) -> None:
        with suppress(OSError):
            (ours, theirs), owner = socket.socketpair(), os.getpid()
            with theirs:
                if not (pid := os.fork()):
                    serve_in_fork(theirs, owner, self._module)
            self._running = psutil.Process(pid), ours, _user()

    def _forget(self) -> None:
        self._lock = threading.Lock()
        if self._running:
            (process, requests, _), self._running = self._running, None
            if isinstance(process, subprocess.Popen):
                process.poll()  # finds that it is no child of ours
            requests.close()


def _user() -> tuple[int, int]:
    return os.geteuid(), os.getegid()


DECODERS = ForkServer("distmfcc.routes.decoder_child")


class Fork:
    """A child, for one thread at a time. It has this process's working folder and environment."""

    def __init__(self, server: ForkServer, shared: int, hang_seconds: float) -> None:
        """It gets the `shared` descriptor. Raises OSError if the system refuses."""
        self._hang_seconds = hang_seconds
        self._pid: int | None = None
        self._closing = threading.Lock()
        with ExitStack() as given:
            self._leash, leash = Pipe()
            self._pipe, pipe = Pipe()
            ends = [given.enter_context(end).fileno() for end in (leash, pipe)]
            folder = os.open(".", _FOLDER_FLAGS)
            given.callback(os.close, folder)
            server.request([*ends, folder, shared])
        # A child can also stall in the middle of a message.
        limit = struct.pack("ll", int(hang_seconds) + 1, 0)
        with socket.socket(fileno=os.dup(self._pipe.fileno())) as same:
            same.setblocking(True)  # whatever `socket.setdefaulttimeout` says
            for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
                same.setsockopt(socket.SOL_SOCKET, option, limit)

    def begin(
        self, set_up: Callable[[Connection, int], Callable[[], None]], check: Callable[[], None]
    ) -> None:
        """The child gives `set_up` its ends, and runs what that returns. Raises Lost or OSError."""
        patience = Patience(_START_SECONDS)
        while not self._leash.poll(POLL_SECONDS):
            check()
            if patience.has_run_out():
                raise OSError(f"their server did not answer within {_START_SECONDS} s")
        try:
            answer = self._leash.recv()
        except (EOFError, OSError):
            raise Lost("had no server, which died", is_from_outside=True) from None
        if isinstance(answer, OSError):
            raise answer
        self._pid = answer
        first = dict(os.environ), tempfile.tempdir, usable_cores(), set_up
        if error := self.ask(first, check, lambda: None):
            raise OSError(error)

    def ask(
        self, message: object, check: Callable[[], None], progress: Callable[[], object]
    ) -> Any:
        """Raises Lost, also if `progress` stays the same for too long. `check` may raise."""
        patience = Patience(self._hang_seconds)
        try:
            self._pipe.send(message)
            while not (ready := wait([self._pipe, self._leash], POLL_SECONDS)):
                check()
                if patience.has_run_out(progress()):
                    raise self._hung()
            if self._pipe in ready:
                return self._pipe.recv()
        except BlockingIOError:
            raise self._hung() from None
        except (EOFError, OSError):
            pass
        raise Lost.by_status(self._status(_STATUS_SECONDS))

    def hang_up(self) -> None:
        """Has it killed, with all that it has started. Any thread may call this."""
        with self._closing, suppress(OSError):
            self._leash.send(None)

    def close(self, wait_seconds: float = EXIT_SECONDS) -> None:
        self.hang_up()
        self._status(wait_seconds)
        with self._closing:
            self._pipe.close()
            self._leash.close()

    def _hung(self) -> Lost:
        with suppress(psutil.Error):
            if self._pid and psutil.Process(self._pid).status() == psutil.STATUS_STOPPED:
                return Lost("was suspended, and never continued", is_from_outside=True)
        return Lost(f"hung, with no progress for {self._hang_seconds:g} s", is_hang=True)

    def _status(self, wait_seconds: float) -> int:
        pid, self._pid = self._pid, None
        if pid:
            with suppress(EOFError, OSError):
                if self._leash.poll(wait_seconds):
                    return int(self._leash.recv())
            kill_session(pid)  # its server cannot
        return -signal.SIGKILL
