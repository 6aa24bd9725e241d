"""The program that runs a job on a cluster: `python -m distmfcc.cluster.host`.

It reads a pickled order from standard input, and writes pickled events to standard output: lines
to say, progress, and last a report or an error. One more byte of input, or the end of it,
cancels the run.
"""

import logging
import os
import pickle
import signal
import sys
import threading

from distmfcc.cluster.connect import connect
from distmfcc.cluster.crew import DaskCrew
from distmfcc.crew import Line
from distmfcc.errors import as_user_error
from distmfcc.order import Order


def main() -> None:
    instructions = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    events = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print must not pass for an event
    cancelled = threading.Event()

    signal.signal(signal.SIGTERM, lambda *_: cancelled.set())
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # what matters comes as an error

    def send(event: object) -> None:
        try:
            pickle.dump(event, events)
            events.flush()
        except BrokenPipeError:
            cancelled.set()

    def watch_input() -> None:
        instructions.read(1)
        cancelled.set()

    try:
        order: Order = pickle.load(instructions)
    except (EOFError, pickle.UnpicklingError):  # the submitting process has died
        return
    threading.Thread(target=watch_input, daemon=True).start()
    try:
        with connect(order.job.cluster, order.device) as client:
            from distmfcc.coordinator import coordinate

            crew = DaskCrew(order, client, is_own_cluster=order.job.cluster.scheduler is None)
            outcome: object = coordinate(order, crew, Line(send, cancelled), send)
    except Exception as error:
        outcome = as_user_error(error)
    send(outcome)


if __name__ == "__main__":
    main()
