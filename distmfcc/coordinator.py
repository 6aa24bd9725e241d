"""Takes an accepted job to a finished store, with any crew of workers."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace

import numpy as np

from distmfcc.crew import Crew, Line, Ready
from distmfcc.dsp.recipe import build_recipe
from distmfcc.errors import JobError, StoreError
from distmfcc.order import Order
from distmfcc.plan import Plan, costs, make_plan
from distmfcc.profiling import Effort, Profile
from distmfcc.report import Progress, Report, plural
from distmfcc.store import layout
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.destination import PLAN, Found, inspect_output, locked
from distmfcc.store.records import DoneRecord, record_path


def coordinate(order: Order, crew: Crew, line: Line, show: Callable[[Progress], None]) -> Report:
    job, files = order.job, order.listing.clips.files
    with ExitStack() as store_lock:
        with closing(crew):
            # The store is begun only now, so a job that the workers refuse writes nothing.
            ready = crew.start(line)
            line.say(_describe(ready))
            line.check_not_cancelled()
            _make_folder(order)
            store_lock.enter_context(locked(job.output))
            found = inspect_output(job.output, job.stored_options(), order.fingerprint)
            if found is Found.FINISHED:  # by another run of this job, since it was accepted
                return order.report()

            dims = build_recipe(job.features, job.audio.sample_rate).dims
            builder = StoreBuilder(job.output, job.stored_options(), dims)
            if found is Found.UNFINISHED:
                plan = Plan(**layout.read_json(job.output / PLAN))
            else:
                largest_task = min(worker.task_bytes for worker in ready.workers)
                plan = make_plan(files, order.fingerprint, len(ready.workers), largest_task)
                builder.begin(asdict(plan))

            tally = _Tally(order, plan, builder.grid)
            if tally.records:
                line.say(f"Resuming: {plural(tally.progress.clips, 'clip')} done already")
            show(tally.progress)
            left = [number for number in range(len(plan)) if number not in tally.records]
            tasks_by_worker: Counter[str] = Counter()
            effort, started_at = Effort(), time.time()
            for done in crew.run((plan.task(number, files) for number in left), line):
                tasks_by_worker[done.worker] += 1
                effort += done.effort
                tally.add(done.task.number)
                show(tally.progress)
            running = time.time() - started_at
        _commit(builder, order, plan, tally.records)
    report, start_up = order.report(), started_at - order.submitted_at
    return replace(
        report,
        device=ready.device,
        hours_computed=tally.progress.hours - tally.at_start.hours,
        tasks_by_worker=tasks_by_worker,
        decoded_on=effort.decoded_on,
        profile=Profile.of(start_up, running, report.seconds - start_up - running, effort),
    )


class _Tally:
    """The done records so far, those of earlier runs included, and the progress they amount to."""

    def __init__(self, order: Order, plan: Plan, grid: layout.Grid) -> None:
        self._job, self._plan = order.job, plan
        self._task_costs = np.add.reduceat(costs(order.listing.clips.files), plan.bounds[:-1])
        self._total_cost, self._cost_done = int(self._task_costs.sum()), 0
        self.records: dict[int, DoneRecord] = {}
        self.progress = Progress(total_clips=len(order.listing.clips))
        for number in range(len(plan)):
            with suppress(StoreError):  # a task without a sound record is simply done again
                record = self._read(number)
                if record.shards_exist(self._job.output, grid):
                    self._count(number, record)
        self.at_start, self._started = self.progress, time.monotonic()

    def add(self, number: int) -> None:
        self._count(number, self._read(number))
        now, seconds = self.progress, time.monotonic() - self._started
        self.progress = replace(
            now,
            times_real_time=(now.hours - self.at_start.hours) * 3600 / seconds,
            seconds_left=seconds * (1 - now.fraction) / (now.fraction - self.at_start.fraction),
        )

    def _read(self, number: int) -> DoneRecord:
        return DoneRecord.read(record_path(self._job.output, self._plan.id, number))

    def _count(self, number: int, record: DoneRecord) -> None:
        self.records[number] = record
        self._cost_done += int(self._task_costs[number])
        before = self.progress
        self.progress = replace(
            before,
            clips=before.clips + len(record.start) + len(record.failures),
            failed=before.failed + len(record.failures),
            hours=before.hours + int(record.samples.sum()) / self._job.audio.sample_rate / 3600,
            fraction=self._cost_done / self._total_cost,
        )


def _describe(ready: Ready) -> str:
    names = " + ".join(sorted({worker.device_name for worker in ready.workers}))
    device = f"GPU ({names})" if ready.device == "gpu" else "CPU"
    workers = plural(len(ready.workers), "worker")
    threads = plural(min(worker.threads for worker in ready.workers), "thread")
    return f"Device: {device}, {workers} with {threads}, {ready.where}"


def _make_folder(order: Order) -> None:
    output = order.job.output
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JobError(
            f"output: {output} cannot be made: {error.strerror}. Choose another."
        ) from error


def _commit(
    builder: StoreBuilder, order: Order, plan: Plan, records: dict[int, DoneRecord]
) -> None:
    clips = order.listing.clips
    in_order = [records[number] for number in range(len(plan))]
    reasons = {
        first + position: reason
        for first, record in zip(plan.bounds, in_order, strict=False)
        for position, reason in record.failures.items()
    }
    failed = sorted(reasons)
    columns = {
        "start": np.concatenate([record.start for record in in_order]),
        "length": np.concatenate([record.length for record in in_order]),
        "samples": np.concatenate([record.samples for record in in_order]),
        "source_size": np.delete(clips.files.sizes, failed),
        "source_mtime_ns": np.delete(clips.mtimes_ns, failed),
    }
    failures = {clips.ids[position].decode(): reasons[position] for position in failed}
    builder.commit(clips.ids.without(failed), columns, failures, order.fingerprint)
