"""A crew of Dask workers."""

import os
import time
import uuid
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker

from distmfcc.cluster import remote
from distmfcc.crew import TASKS_IN_FLIGHT, Done, Line, Ready
from distmfcc.errors import DistmfccError, JobError, RunError
from distmfcc.order import Order
from distmfcc.plan import Task
from distmfcc.profiling import Effort
from distmfcc.resources import Abilities, Share
from distmfcc.sources.entries import Access
from distmfcc.store.destination import paths_to_see
from distmfcc.version import __version__

_MAX_LOSSES_OF_A_TASK = 3
_POLL_SECONDS = 0.01
_ROLL_CALL_SECONDS = 1.0
_RESTART_SECONDS = 60.0
_TEAR_DOWN_SECONDS = 2.0


class DaskCrew:
    """Gives tasks only to workers that it has checked, and only a few at a time.

    Each task is pinned to its worker, since the scheduler counts a seceded task as no load.
    """

    def __init__(
        self,
        order: Order,
        client: Client,
        is_own_cluster: bool,
        on_closed: Callable[[], object] = lambda: None,
    ) -> None:
        self._order = order
        self._client = client
        self._is_own_cluster = is_own_cluster
        self._on_closed = on_closed
        self._run_id = uuid.uuid4().hex
        self._device = order.device
        self._surveys: dict[str, remote.Survey] = {}
        self._enlisted: set[str] = set()
        self._turned_away: set[str] = set()
        self._running: dict[Future[Any], tuple[Task, str]] = {}

    def start(self, line: Line) -> Ready:
        self._check_scheduler()
        addresses = self._wait_for_workers(line)
        self._survey(addresses)
        if self._device == "auto":
            self._device = (
                "gpu" if any(s.device == "gpu" for s in self._surveys.values()) else "cpu"
            )
            for problem in {survey.gpu_problem for survey in self._surveys.values()}:
                if problem and self._device == "cpu":
                    line.say(problem)
        workers = self._set_up(addresses)
        kind = "Dask-CUDA" if self._device == "gpu" else "Dask"
        if not self._is_own_cluster:
            where = f"on the cluster at {self._client.scheduler.address}"  # type: ignore[union-attr]
        else:
            where = f"on a local {kind} cluster"
        if self._order.job.cluster.dashboard:
            where += f"; dashboard: {self._client.dashboard_link}"
        return Ready(self._device, workers, where)

    def run(self, tasks: Iterator[Task], line: Line) -> Iterator[Done]:
        again: deque[Task] = deque()
        losses: Counter[int] = Counter()
        last_roll_call = time.monotonic()
        upcoming = next(tasks, None)
        while self._running or again or upcoming:
            line.check_not_cancelled()
            for address in self._free_places():
                if again:
                    self._submit(again.popleft(), address)
                elif upcoming:
                    self._submit(upcoming, address)
                    upcoming = next(tasks, None)

            line.cancelled.wait(_POLL_SECONDS)
            for future in list(self._running):
                if future.done() and (effort := self._effort_of(future)):
                    yield Done(*self._running.pop(future), effort)
            if time.monotonic() - last_roll_call > _ROLL_CALL_SECONDS:
                for task in self._call_roll(line):
                    losses[task.number] += 1
                    _check_losses(task, losses[task.number])
                    again.append(task)
                last_roll_call = time.monotonic()

    def close(self) -> None:
        # The cluster may be what went wrong, and this must not hide that error.
        with suppress(Exception):
            self._client.cancel(list(self._running))
        with suppress(Exception):
            self._client.run(
                remote.tear_down,
                self._run_id,
                on_error="ignore",
                callback_timeout=_TEAR_DOWN_SECONDS,
            )
        self._on_closed()

    def _wait_for_workers(self, line: Line) -> set[str]:
        """A joined cluster may wait hours in a queue; our own restarts a worker in seconds."""
        deadline = None
        while not (addresses := set(self._ask(self._client.nthreads)) - self._turned_away):
            if deadline is None:
                deadline = time.monotonic() + _RESTART_SECONDS
                line.say("Waiting for a worker to join the cluster")
            if self._is_own_cluster and (self._turned_away or time.monotonic() > deadline):
                raise RunError("No worker is left. Run the same command again to go on from here.")
            line.cancelled.wait(_ROLL_CALL_SECONDS)
            line.check_not_cancelled()
        return addresses

    def _call_roll(self, line: Line) -> list[Task]:
        """Returns the tasks of workers that have died, and enlists those that have joined."""
        present = self._wait_for_workers(line)
        self._enlisted &= present
        self._surveys = {at: survey for at, survey in self._surveys.items() if at in present}
        lost = [future for future, (_, at) in self._running.items() if at not in self._enlisted]
        if lost:
            line.say("A worker was lost; its tasks will be run again")
            self._ask(self._client.cancel, lost)
        for address in present - self._enlisted:
            try:
                self._survey({address})
                self._set_up({address})
            except JobError as error:
                self._turned_away.add(address)
                line.say(f"Going on without a new worker. {error}")
        return [self._running.pop(future)[0] for future in lost]

    def _check_scheduler(self) -> None:
        """It unpickles every task, so it needs the package too."""
        try:
            version = self._ask(self._client.run_on_scheduler, remote.version)
        except ImportError:
            version = None
        if version != __version__:
            found = f"distmfcc {version}" if version else "no distmfcc"
            raise JobError(f"The cluster's scheduler has {found}. Install {__version__} there.")

    def _survey(self, addresses: set[str]) -> None:
        job, files = self._order.job, self._order.listing.clips.files
        first_found = np.flatnonzero((files.access == Access.LOCAL) & (files.sizes > 0))[:1]
        paths = [os.fsdecode(files.paths[at]) for at in first_found] + paths_to_see(job.output)
        self._surveys |= self._on_workers(addresses, remote.survey, self._device, paths)

    def _set_up(self, addresses: set[str]) -> list[Abilities]:
        for address in sorted(addresses):
            self._check_fit(address, self._surveys[address])
        shares = {address: self._share(self._surveys[address]) for address in addresses}
        arguments = (self._run_id, self._order.job, self._device, shares)
        answers = self._on_workers(addresses, remote.set_up, *arguments)
        self._enlisted |= addresses
        return list(answers.values())

    def _check_fit(self, address: str, survey: remote.Survey) -> None:
        worker = f"The worker {address} on {survey.host}"
        if survey.version != __version__:
            raise JobError(f"{worker} has distmfcc {survey.version}. Install {__version__} there.")
        if survey.unseen_paths:
            raise JobError(
                f"{worker} does not see {survey.unseen_paths[0]}. Put the input and the output on "
                "storage that every worker has at the same path."
            )
        if self._device == "gpu" and survey.device != "gpu":
            problem = survey.gpu_problem or "Remove it from the cluster, or set the device to cpu."
            raise JobError(f"{worker} has no GPU that it can use. {problem}")

    def _share(self, survey: remote.Survey) -> Share:
        """Workers that may use the same cores divide them; those on one host divide its memory."""
        neighbours = [other for other in self._surveys.values() if other.host == survey.host]
        rivals = sum(1 for other in neighbours if other.cores & survey.cores)
        cores = min(len(survey.cores), survey.core_quota) // rivals
        return Share(cores, survey.memory_limit or survey.host_memory // len(neighbours))

    def _on_workers(self, addresses: set[str], function: Any, *arguments: Any) -> dict[str, Any]:
        answers: dict[str, Any] = self._ask(
            self._client.run, function, *arguments, workers=list(addresses), on_error="return"
        )
        for address, answer in answers.items():
            if isinstance(answer, JobError):
                raise (
                    answer if self._is_own_cluster else JobError(f"The worker {address}: {answer}")
                )
            if isinstance(answer, BaseException):
                raise JobError(
                    f"The worker {address} cannot run distmfcc: {answer!r}. "
                    f"Check that it is alive and has distmfcc {__version__} installed."
                )
        return answers

    def _ask(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        try:
            if self._client.status != "running":
                raise OSError(f"the client is {self._client.status}")
            return method(*arguments, **options)
        except OSError as error:
            raise RunError(
                f"The scheduler cannot be reached: {error}. Keep the cluster and its client open "
                "until the job ends, and run the same job again to go on from here."
            ) from error

    def _free_places(self) -> list[str]:
        """Every worker's first place comes before any worker's second."""
        load = Counter(address for _, address in self._running.values())
        depths, workers = range(TASKS_IN_FLIGHT[self._device]), sorted(self._enlisted)
        return [address for depth in depths for address in workers if load[address] <= depth]

    def _submit(self, task: Task, address: str) -> None:
        key = f"shard-{task.number}-{uuid.uuid4().hex}"
        future = self._ask(
            self._client.submit, remote.run_task, self._run_id, task, key=key, workers=[address]
        )
        self._running[future] = task, address

    def _effort_of(self, future: Future[Any]) -> Effort | None:
        """None if its worker has died, which the next roll call deals with."""
        try:
            outcome: Effort | DistmfccError | None = future.result(timeout=_ROLL_CALL_SECONDS)
        except KilledWorker:
            outcome = None
        except OSError:  # a timeout too: the worker or the scheduler has just gone
            return None
        except CancelledError:
            self._ask(self._client.nthreads)
            raise RunError("A task was cancelled from outside. Run the job again.") from None
        if isinstance(outcome, DistmfccError):
            raise outcome
        if not outcome:
            self._enlisted.discard(self._running[future][1])
        return outcome


def _check_losses(task: Task, losses: int) -> None:
    if losses >= _MAX_LOSSES_OF_A_TASK:
        first, last = map(task.files.source, (0, len(task.files) - 1))
        raise RunError(
            f"{losses} workers died while reading the clips from {first} to {last}. They may have "
            "run out of memory: lower cluster.workers, and run the job again to go on from here."
        )
