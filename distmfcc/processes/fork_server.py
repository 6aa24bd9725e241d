"""The program that forks children for `distmfcc.processes.forks`, and ends them with their owner.

It has one thread and runs nothing but imports, so forking it is safe and it never hangs. Each child
leads a session, which holds whatever that child starts.
"""

import ctypes
import gc
import importlib
import os
import signal
import socket
import sys
import tempfile
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import NoReturn

import psutil

from distmfcc.basics.importing import run_as_own_program, without_collections

_POLL_SECONDS = 0.2
_DESCRIPTORS = 4
_PR_SET_PDEATHSIG = 1


def kill_session(leader: int) -> None:
    """Also what its members start meanwhile. A session's number is not reused while it has any."""
    killed: set[int] = set()
    while left := {pid for pid in psutil.pids() if _session_of(pid) == leader} - killed:
        for pid in left:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        killed |= left


def _session_of(pid: int) -> int | None:
    try:
        return os.getsid(pid)
    except OSError:
        return None


class _Server:
    """On a child's leash it sends the process id and later the exit status. Any reply kills it."""

    def __init__(self, requests: socket.socket, owner: int) -> None:
        self._requests, self._owner = requests, owner
        self._leashes: dict[int, Connection] = {}
        self._doomed: set[int] = set()
        self._signals, self._alarm = socket.socketpair()
        self._libc = ctypes.CDLL(None)

    def serve(self) -> None:
        self._alarm.setblocking(False)
        signal.set_wakeup_fd(self._alarm.fileno())
        for number in (signal.SIGCHLD, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        try:
            # No end of file comes while a fork of the owner holds a copy of its socket.
            while os.getppid() == self._owner and self._take_events():
                self._reap()
        finally:
            for pid in self._leashes:
                os.kill(pid, signal.SIGKILL)
                kill_session(pid)

    def _take_events(self) -> bool:
        """Returns whether to go on."""
        held = {leash: pid for pid, leash in self._leashes.items() if pid not in self._doomed}
        ready = wait([self._requests, self._signals, *held], _POLL_SECONDS)
        for pid in (pid for leash, pid in held.items() if leash in ready):
            self._doomed.add(pid)
            os.kill(pid, signal.SIGKILL)
            kill_session(pid)  # now, since a process that waits for a disk may take long to die
        if self._signals in ready and signal.SIGTERM in self._signals.recv(4096):
            return False
        if self._requests in ready:
            message, descriptors, _, _ = socket.recv_fds(self._requests, 1, _DESCRIPTORS)
            if not message:
                return False
            if not message[0]:
                self._fork(*descriptors)
            else:  # it is the length of a module's name
                _import(self._requests.recv(message[0], socket.MSG_WAITALL).decode())
        return True

    def _fork(self, leash_end: int, pipe: int, folder: int, shared: int) -> None:
        leash, server = Connection(leash_end), os.getpid()
        answer: int | OSError
        try:
            answer = os.fork()
        except OSError as error:
            answer = error
        else:
            if not answer:
                leash.close()
                self._become_child(server, pipe, folder, shared)
            self._leashes[answer] = leash
        for descriptor in (pipe, folder, shared):
            os.close(descriptor)
        with suppress(OSError):
            leash.send(answer)

    def _reap(self) -> None:
        while self._leashes and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            pid, status = ended
            kill_session(pid)
            self._doomed.discard(pid)
            with suppress(OSError), self._leashes.pop(pid) as leash:
                leash.send(os.waitstatus_to_exitcode(status))

    def _become_child(self, server: int, pipe: int, folder: int, shared: int) -> NoReturn:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT):
                signal.signal(number, signal.SIG_DFL)
            for each in (self._requests, self._signals, self._alarm):
                each.close()
            for leash in self._leashes.values():
                leash.close()
            if sys.platform == "linux":
                self._libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
            if os.getppid() == server:
                _answer(Connection(pipe), folder, shared)
        finally:
            os._exit(1)


def _answer(pipe: Connection, folder: int, shared: int) -> None:
    """Takes on the owner's present circumstances, and then runs its function."""
    try:
        environment, tempfile.tempdir, cores, set_up = pipe.recv()
        os.environ.clear()
        os.environ.update(environment)
        if sys.platform == "linux":
            with suppress(OSError):  # a sandbox may forbid it
                os.sched_setaffinity(0, cores)
        with suppress(PermissionError):  # then the owner cannot use that folder either
            os.fchdir(folder)
        run = set_up(pipe, shared)
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")
    else:
        pipe.send(None)
        run()


def _import(module: str) -> None:
    with suppress(Exception), without_collections():  # a child meets the error again, and tells
        importlib.import_module(module)
        gc.freeze()  # or each child's first collection would copy all these pages


def serve(requests: socket.socket, owner: int, module: str) -> None:
    _import(module)
    _Server(requests, owner).serve()


def serve_in_fork(requests: socket.socket, owner: int, module: str) -> NoReturn:
    """What it has inherited is turned to the null device, as libraries may remember the numbers."""
    try:
        os.setsid()
        os.chdir("/")
        null = os.open(os.devnull, os.O_RDWR)
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {2, null, requests.fileno()}:
            os.dup2(null, descriptor, inheritable=descriptor < 2)
        serve(requests, owner, module)
    finally:
        os._exit(0)


if __name__ == "__main__":
    run_as_own_program()
    serve(socket.socket(fileno=int(sys.argv[1])), int(sys.argv[2]), sys.argv[3])
    os._exit(0)
