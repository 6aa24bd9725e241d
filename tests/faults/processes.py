"""The processes of a round. Each descends from this one, so no other can be hit or counted."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

from tests.support import python_environment

PATIENCE_SECONDS = 120

_PR_SET_CHILD_SUBREAPER = 36
_HTTP = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_WORKER = {"cpu": ["distributed.cli.dask_worker"], "gpu": ["dask_cuda.cli"]}


def adopt_orphans():
    """For a process that runs one round at a time, and nothing else."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "orphans cannot be adopted")
    # A shell's background jobs ignore it, and would hand that down.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def start(log, *arguments):
    """In a process group of its own, as from a terminal."""
    # Compiling the sources anew would be a good part of each start.
    settings = {"TMPDIR": str(log.parent), "PYTHONDONTWRITEBYTECODE": ""}
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-m", *map(str, arguments)],
            env=python_environment(**settings),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )


def family(pid=None):
    """The living descendants of a process, or of this one, with their command lines."""
    found = {}
    with suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                # A process is shown as a zombie before its last threads have ended.
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    found[process] = " ".join(process.cmdline())
    return found


def in_role(role):
    processes = family()

    def has_role(process, command):
        if role == "worker":  # a fork server's children keep its command line
            is_forked = "forkserver" in command and processes.get(process.parent()) == command
            return is_forked or "spawn_main" in command
        marks = {
            "host": ["distmfcc.cluster.host"],
            "scheduler": ["dask_scheduler"],
            "nanny": [module for module, *_ in _WORKER.values()],
            "decoder": ["distmfcc.processes.fork_server"],
        }
        return any(mark in command for mark in marks[role])

    with suppress(psutil.NoSuchProcess):
        return [process for process, command in processes.items() if has_role(process, command)]
    return []


def send(processes, number):
    """Whether any was still there."""
    count = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
            count += 1
    return count > 0


def kill_all():
    while send(family(), signal.SIGKILL):
        time.sleep(0.01)


def reap_all():
    """This also adds their processor time to this process's account."""
    with suppress(ChildProcessError):
        while True:
            os.wait()


class Cluster:
    """A scheduler and workers on loopback, looked after as a service manager would."""

    def __init__(self, folder, device, workers):
        self._folder, self._device = folder, device
        self._scheduler, self._nannies = None, [None] * workers

    def bring_up(self):
        """Returns the scheduler's address. The workers are still starting."""
        if self._scheduler is None or self._scheduler.poll() is not None:
            contact = self._folder / "scheduler.json"
            contact.unlink(missing_ok=True)
            arguments = ["--port", 0, "--scheduler-file", contact, *_HTTP]
            self._scheduler = self._start("distributed.cli.dask_scheduler", *arguments)
            self._address = self._read_address(contact)
        self.replace_lost_workers()
        return self._address

    def replace_lost_workers(self):
        for number, nanny in enumerate(self._nannies):
            if (nanny is None or nanny.poll() is not None) and self._scheduler.poll() is None:
                arguments = [self._address, "--nthreads", 1, *_HTTP]
                self._nannies[number] = self._start(*_WORKER[self._device], *arguments)

    def members(self):
        roots = [each for each in (self._scheduler, *self._nannies) if each and each.poll() is None]
        return {pid for root in roots for pid in (root.pid, *(p.pid for p in family(root.pid)))}

    def take_down(self):
        """Only its own commands: what they have started must follow by itself."""
        for process in filter(None, (self._scheduler, *self._nannies)):
            process.kill()
            process.wait()

    def _start(self, *arguments):
        return start(self._folder / "cluster.log", *arguments)

    def _read_address(self, contact):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._scheduler.poll() is None and time.monotonic() < deadline:
            with suppress(FileNotFoundError, ValueError):
                return json.loads(contact.read_text())["address"]
            time.sleep(0.02)
        raise RuntimeError(f"The scheduler did not start: see {self._folder}/cluster.log")
