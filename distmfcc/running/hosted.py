"""Runs an order in a process of its own, which starts or joins the cluster.

Dask starts workers by importing the main module again, which a script without a `__main__` guard
cannot survive, and it changes the environment. So the user's process never starts a cluster.
"""

import os
import pickle
import secrets
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from threading import Event, Thread

from distmfcc.errors import DistmfccError, RunError
from distmfcc.job import ClusterOptions
from distmfcc.planning.order import Order
from distmfcc.processes.children import start_python
from distmfcc.processes.family import end_family
from distmfcc.report import Progress, Report
from distmfcc.running.crew import Line
from distmfcc.sources.read_ahead import read_ahead
from distmfcc.store.destination import Found

_POLL_SECONDS = 0.05
_GRACE_SECONDS = 3.0


class HostProcess:
    """The other end is `distmfcc.cluster.host`, which also stops if this process dies."""

    def __init__(self, options: ClusterOptions, device: str, line: Line) -> None:
        """The cluster starts now, and waits for `carry_out` or `dismiss`."""
        self.device, self._line = device, line
        self._is_local = options.scheduler is None
        self._orders: SimpleQueue[Order | None] = SimpleQueue()
        self._has_spoken, self._has_begun, self._has_ended = Event(), Event(), Event()
        self._scratch = os.path.join(tempfile.gettempdir(), f"distmfcc-{secrets.token_hex(6)}")
        self._process = start_python(
            "distmfcc.cluster.host",
            str(os.getpid()),
            self._scratch,
            *[device] * self._is_local,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        Thread(target=self._instruct, args=(options,), daemon=True).start()
        Thread(target=self._enforce_cancelling, daemon=True).start()

    def carry_out(self, order: Order) -> None:
        self._orders.put(order)

    def dismiss(self) -> None:
        """Ends the host and all that it has started."""
        assert self._process.stdout is not None
        try:
            end_family(self._process.pid, self._scratch)
            self._process.wait()
        finally:
            self._has_ended.set()
            self._orders.put(None)
            self._process.stdout.close()

    def follow(self, show: Callable[[Progress], None]) -> Report:
        """Passes on the host's events, and dismisses it after the last."""
        assert self._process.stdout is not None
        try:
            while isinstance(event := pickle.load(self._process.stdout), str | Progress):
                self._has_spoken.set()
                if isinstance(event, str):
                    self._line.say(event)
                else:
                    self._has_begun.set()
                    show(event)
        except (EOFError, pickle.UnpicklingError):
            self._line.check_not_cancelled()
            event = RunError(
                f"The process that ran the cluster died (status {self._process.wait()}). "
                "Run the same job again to go on from here."
            )
        finally:
            self.dismiss()
        if isinstance(event, DistmfccError):
            raise event
        assert isinstance(event, Report)
        return event

    def _instruct(self, options: ClusterOptions) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            pickle.dump(options, pipe)
            pipe.flush()
            if order := self._orders.get():
                pickle.dump(order, pipe)
                pipe.flush()
                if self._is_local and order.found is Found.NOTHING:  # or the first may be done
                    ends = self._has_begun, self._has_ended, self._line.cancelled
                    read_ahead(order.files, lambda: any(each.is_set() for each in ends))
                self._has_ended.wait()

    def _enforce_cancelling(self) -> None:
        """The host gets some time if it may hold a bucket's lock, or have marked the output."""
        while not self._has_ended.wait(_POLL_SECONDS):
            if self._line.cancelled.is_set():
                self._process.terminate()
                may_have_written = self._has_spoken.is_set() or not self._is_local
                if not self._has_ended.wait(_GRACE_SECONDS * may_have_written):
                    self._process.kill()
                return
