"""The program that runs a job on a cluster: `python -m distmfcc.cluster.host [DEVICE]`.

With a device it starts a cluster, and without one it joins the job's. From standard input it reads
pickled cluster options and later, when the input has been listed, a pickled order. It writes
pickled events to standard output: lines to say, progress, and last a report or an error. One more
byte of input, or the end of it, cancels the run.
"""

import gc
import logging
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from queue import SimpleQueue
from typing import Any, BinaryIO

from distmfcc.cluster import nursery
from distmfcc.errors import as_user_error
from distmfcc.importing import without_collections


def main(device: str | None) -> None:
    instructions = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    events = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print must not pass for an event
    cancelled = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: cancelled.set())
    if device:
        nursery.start(device)

    def send(event: object) -> None:
        try:
            pickle.dump(event, events)
            events.flush()
        except BrokenPipeError:
            cancelled.set()

    try:
        send(_carry_out(device, instructions, send, cancelled))
    except Exception as error:
        send(as_user_error(error))
    gc.freeze()  # the user is waiting, and the system frees memory faster


def _carry_out(
    device: str | None,
    instructions: BinaryIO,
    send: Callable[[object], None],
    cancelled: threading.Event,
) -> object:
    with without_collections():
        from distmfcc.cluster.connect import connect
        from distmfcc.cluster.crew import DaskCrew
        from distmfcc.coordinator import coordinate
        from distmfcc.crew import Line

        gc.freeze()

    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what matters comes as an error
    line, inbox = Line(send, cancelled), SimpleQueue[Any]()

    def listen() -> None:
        try:
            for _ in ("options", "order"):
                inbox.put(pickle.load(instructions))
            instructions.read(1)
        except (EOFError, pickle.UnpicklingError):  # refused, or the submitting process has died
            pass
        finally:
            cancelled.set()
            inbox.put(None)

    def receive() -> Any:
        message = inbox.get()
        line.check_not_cancelled()
        return message

    threading.Thread(target=listen, daemon=True).start()
    cluster = ExitStack()
    client = cluster.enter_context(connect(receive(), device))
    # The cluster closes while the index is being written.
    with cluster, ThreadPoolExecutor(1) as closer:
        order = receive()
        crew = DaskCrew(order, client, bool(device), on_closed=lambda: closer.submit(cluster.close))
        return coordinate(order, crew, line, send)


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else None)
