"""Runs an order in a process of its own, which starts or joins the cluster.

Dask starts workers by importing the main module again, which a script without a `__main__` guard
cannot survive, and it changes the environment. So the user's process never starts a cluster.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from distmfcc.crew import Line
from distmfcc.errors import DistmfccError, RunError
from distmfcc.order import Order
from distmfcc.report import Progress, Report


class HostProcess:
    """The other end is `distmfcc.cluster.host`, which also stops if this process dies."""

    def __init__(self, order: Order, line: Line) -> None:
        self._line = line
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "distmfcc.cluster.host"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            start_new_session=True,  # Ctrl-C reaches only us, so the cluster closes in order
        )
        threading.Thread(target=self._instruct, args=(order,), daemon=True).start()

    def follow(self, show: Callable[[Progress], None]) -> Report:
        """Passes on the host's events until it has exited."""
        events = self._process.stdout
        assert events is not None
        try:
            while isinstance(event := pickle.load(events), str | Progress):
                if isinstance(event, str):
                    self._line.say(event)
                else:
                    show(event)
        except (EOFError, pickle.UnpicklingError):
            event = RunError(
                f"The process that ran the cluster died (status {self._process.wait()}). "
                "Run the same job again to go on from here."
            )
        finally:
            self._line.cancelled.set()
            events.close()
            self._process.wait()
        if isinstance(event, DistmfccError):
            raise event
        assert isinstance(event, Report)
        return event

    def _instruct(self, order: Order) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            pickle.dump(order, pipe)
            pipe.flush()
            self._line.cancelled.wait()
            # Closing would not be heard while a forked child holds a copy of the pipe.
            pipe.write(b"\0")
