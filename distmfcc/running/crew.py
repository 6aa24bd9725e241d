"""What the coordinator expects of its workers, and the simplest crew: this very process."""

import multiprocessing
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Protocol

from distmfcc.basics.profiling import Effort
from distmfcc.engines.gpu.detect import create_context
from distmfcc.errors import RunCancelled
from distmfcc.planning.order import Order
from distmfcc.planning.resources import Abilities, Pools, Share, decoders_compute
from distmfcc.planning.tasks import Task, costs
from distmfcc.processes.forks import DECODERS

if TYPE_CHECKING:
    from distmfcc.running.worker import Worker

_POLL_SECONDS = 0.1
STOPPING_SECONDS = 2.0
"""How long a crew that closes waits for its tasks. One may be stuck in C code."""
TASKS_IN_FLIGHT = {"cpu": 2, "gpu": 4}
"""For each worker: the next tasks are being read while the last are computed and written."""


@dataclass(frozen=True)
class Line:
    """A run's connection to its user."""

    say: Callable[[str], None]
    cancelled: threading.Event

    def check_not_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise RunCancelled("Cancelled. Run the same job again to go on from here.")


@dataclass(frozen=True)
class Ready:
    """Workers that have each built their engine."""

    device: str
    workers: list[Abilities]
    where: str


@dataclass(frozen=True)
class Done:
    """A task whose done record is written."""

    task: Task
    worker: str
    effort: Effort


class Crew(Protocol):
    def start(self, line: Line) -> Ready:
        """Raises JobError if the workers cannot do this job."""

    def run(self, tasks: Iterator[Task], line: Line) -> Iterator[Done]:
        """Yields the tasks as they end, in any order."""

    def close(self) -> None:
        """When it returns, no task is running, unless it is stuck or its worker is silent."""


class InProcessCrew:
    """One worker and no Dask, for jobs that are over before a cluster would be up."""

    def __init__(self, order: Order) -> None:
        self._order = order
        self._share = Share.whole_host()
        self._worker: Worker | None = None
        # Python 3.12.0 to 3.12.2 start no thread once the script has ended, so all start here.
        self._pools = Pools.start(self._share, order.job.cluster, order.device)
        self._task_threads = ThreadPool(TASKS_IN_FLIGHT[order.device])
        self._closer = ThreadPool(1)
        if order.device == "gpu":  # while Python imports the engine
            self._task_threads.apply_async(create_context)
        threads = self._share.threads(order.job.cluster, order.device)
        if decoders_compute(order.device, threads, int(costs(order.files).sum())):
            DECODERS.also_import("distmfcc.engines.cpu")

    def start(self, line: Line) -> Ready:
        from distmfcc.running.worker import Worker

        self._worker = Worker(self._order.job, self._order.device, self._share, self._pools)
        return Ready(self._order.device, [self._worker.abilities], "in this process")

    def run(self, tasks: Iterator[Task], line: Line) -> Iterator[Done]:
        worker = self._worker
        assert worker is not None

        def run_task(task: Task) -> Done:
            return Done(task, "this process", worker.run(task))

        finished = self._task_threads.imap_unordered(run_task, tasks)
        while True:
            line.check_not_cancelled()
            try:
                yield finished.next(_POLL_SECONDS)
            except multiprocessing.TimeoutError:
                continue
            except StopIteration:
                return

    def close(self) -> None:
        closing = self._closer.apply_async((self._worker or self._pools).close)
        closing.wait(STOPPING_SECONDS)
        self._task_threads.terminate()
        self._closer.terminate()
        self._worker = None  # an error's traceback holds this crew
