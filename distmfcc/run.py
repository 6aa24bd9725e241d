"""`submit`, and the run that it returns."""

# These two register exit hooks when imported. That must happen before ours is registered, so that
# ours runs first, and not in a run whose script has ended, when Python refuses new hooks.
import concurrent.futures.process
import concurrent.futures.thread  # noqa: F401
import os
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from distmfcc.errors import (
    DistmfccError,
    JobError,
    RunCancelled,
    RunError,
    WorkerBroken,
    as_user_error,
)
from distmfcc.job import Job, check_is_job
from distmfcc.planning.guards import Flags
from distmfcc.planning.order import Order, accept
from distmfcc.report import Progress, Report
from distmfcc.running.crew import Crew, InProcessCrew, Line
from distmfcc.running.hosted import HostProcess
from distmfcc.running.shared_storage import remove_old_marks
from distmfcc.store.destination import Found

if TYPE_CHECKING:
    from distmfcc.cluster.connect import Client

Work = Callable[[Callable[[Progress], None]], Report]

_unreported: set["Run"] = set()


class Run:
    """A job that runs in the background."""

    def __init__(self, work: Work, total_clips: int, line: Line) -> None:
        self.progress = Progress(total_clips)
        """The latest snapshot."""
        self._line = line
        self._ended = threading.Event()
        self._outcome: Report | DistmfccError
        try:
            threading.Thread(target=self._carry_out, args=(work,), daemon=True).start()
            _unreported.add(self)
        except KeyboardInterrupt:  # the caller never gets this run, so cannot cancel it
            self.cancel()
            raise

    def done(self) -> bool:
        return self._ended.is_set()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the run ended within `timeout` seconds. Ctrl-C while waiting cancels it."""
        try:
            return self._ended.wait(timeout)
        except KeyboardInterrupt:
            self.cancel()
            self._ended.wait()
            _unreported.discard(self)
            raise

    def cancel(self) -> None:
        """Asks the run to stop. `result` then raises RunCancelled, unless it was too late."""
        self._line.cancelled.set()

    def result(self, timeout: float | None = None) -> Report:
        """Waits until the store is finished. Failed clips raise nothing: see `Report.ok`."""
        if not self.wait(timeout):
            raise TimeoutError(f"The job is still running: {self.progress}")
        _unreported.discard(self)
        if isinstance(self._outcome, DistmfccError):
            raise self._outcome
        return self._outcome

    def _carry_out(self, work: Work) -> None:
        try:
            self._outcome = work(self._show)
        except Exception as error:
            self._outcome = as_user_error(error)
            traceback.clear_frames(error.__traceback__)  # they hold the workers' pools
        finally:
            self._ended.set()

    def _show(self, progress: Progress) -> None:
        self.progress = progress


def _to_stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def submit(
    job: Job,
    client: "Client | None" = None,
    *,
    say: Callable[[str], None] | None = None,
    append: bool = False,
    overwrite: bool = False,
    prune: bool = False,
    repair: bool = False,
    refresh_stats: bool = False,
) -> Run:
    """Checks the job and lists its input, starts it, and returns without waiting for it.

    `client` is a synchronous Dask client of the cluster to use. `say` takes the run's few messages;
    without it they go to standard error, and so does the summary if any clip failed.
    The other options are the command's, and concern a store that is there already.

    Raises JobError, having written nothing, if the job is refused.
    """
    check_is_job(job)
    if client is not None and getattr(client, "asynchronous", True):
        raise JobError(
            f"client: expected a synchronous Dask client, not {client!r:.60}. "
            "An address goes in cluster.scheduler."
        )
    line = Line(say or _to_stderr, threading.Event())
    hosts: list[HostProcess] = []

    def start_host(device: str) -> None:
        if hosts and hosts[0].device != device:
            hosts.pop().dismiss()
        if client is None and not hosts:
            hosts.append(HostProcess(job.cluster, device, line))

    work: Work | None = None
    try:
        flags = Flags(append, overwrite, prune, repair)
        remove_old_marks(job.output)
        order = accept(job, client is not None, start_host, flags, line.say)
        if order.unused_gpu:
            line.say(order.unused_gpu)
        if not (order.is_finished or order.in_process):
            start_host(order.device)
        if hosts and not order.is_finished:
            hosts[0].carry_out(order)
            work = hosts[0].follow
    finally:
        if hosts and not work:
            hosts[0].dismiss()
    work = work or _work_here(order, client, line)

    def work_and_warn(show: Callable[[Progress], None]) -> Report:
        report = work(show)
        if refresh_stats and order.found is Found.FINISHED:
            from distmfcc.running.coordinator import refresh_statistics

            refresh_statistics(job, line)
            report = replace(report, refreshed_statistics=True)
        if say is None and (report.failures or (report.changes and report.changes.notes())):
            line.say(str(report))
        return report

    return Run(work_and_warn, order.files.entry_count, line)


def _work_here(order: Order, client: "Client | None", line: Line) -> Work:
    if order.is_finished:
        return lambda show: order.report()

    crew: Crew
    if client is None or order.in_process:
        crew = InProcessCrew(order)
    else:
        from distmfcc.cluster.dask_crew import DaskCrew

        crew = DaskCrew(order, client, is_own_cluster=False)

    def work(show: Callable[[Progress], None]) -> Report:
        # Slow to import, so not before returning.
        from distmfcc.running.coordinator import coordinate

        try:
            return coordinate(order, crew, line, show)
        except WorkerBroken as error:
            line.say(f"Going on in a local cluster, whose workers can be restarted: {error}")
        return _go_on_in_a_cluster(order, line, show)

    return work


def _go_on_in_a_cluster(order: Order, line: Line, show: Callable[[Progress], None]) -> Report:
    """It resumes from the done records."""
    host = HostProcess(order.job.cluster, order.device, line)
    host.carry_out(replace(order, in_process=False))
    try:
        return host.follow(show)
    except JobError as error:  # it is too late for a refusal
        raise RunError(f"{error} Run the same job again, in a new process.") from error


def _wait_for_runs() -> None:
    """A script that ends without `result()` still waits for its jobs, and hears of their errors."""
    interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    for run in list(_unreported):
        if interrupted:
            run.cancel()
        try:
            with suppress(RunCancelled, KeyboardInterrupt):
                run.result()
        except DistmfccError as error:
            _to_stderr(f"distmfcc: {error}")


# `atexit` would be too late: by then the thread pools that Dask needs refuse work.
threading._register_atexit(_wait_for_runs)  # type: ignore[attr-defined]
os.register_at_fork(after_in_child=_unreported.clear)
