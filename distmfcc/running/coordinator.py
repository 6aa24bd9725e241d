"""Takes an accepted job to a finished store, with any crew of workers."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace

import numcodecs  # noqa: F401 (loaded while the workers start, and not when all wait for the index)

from distmfcc.basics.packed import Finder, Packed
from distmfcc.basics.profiling import Effort, Profile
from distmfcc.basics.wording import plural
from distmfcc.dsp.recipe import build_recipe
from distmfcc.job import Job
from distmfcc.planning.order import Order
from distmfcc.planning.tasks import Plan, divide, new_plan_id
from distmfcc.report import Progress, Report
from distmfcc.running.crew import Crew, Line, Ready
from distmfcc.running.next_index import next_failures, next_index
from distmfcc.running.tally import Tally
from distmfcc.sources.clips import Positions
from distmfcc.store import scrub
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.contents import current_index
from distmfcc.store.destination import Found, locked
from distmfcc.store.index import Index
from distmfcc.store.records import DoneRecord, earlier_records, record_path
from distmfcc.store.statistics import Statistics


def coordinate(order: Order, crew: Crew, line: Line, show: Callable[[Progress], None]) -> Report:
    job, ready = order.job, None
    with ExitStack() as store_lock:
        with closing(crew):
            if len(order.files):
                # The store is begun only now, so a job that the workers refuse writes nothing.
                ready = crew.start(line)
                line.say(_describe(ready))
            line.check_not_cancelled()
            builder = _builder_for(job, store_lock.enter_context(locked(job.output)))
            order.check_output_is_as_found()
            tally = _take_stock(order, builder, line)
            if tally.progress.clips:
                line.say(f"Resuming: {plural(tally.progress.clips, 'clip')} done already")
            show(tally.progress)
            shift, started_at = _Shift(order, crew, line, tally, builder.basis, show), time.time()
            if ready:
                shift.work_on(tally.left(have_failed=False), ready, is_retry=False)
                # A fault may have passed, or have been a host's and not the clip's.
                shift.work_on(tally.left(have_failed=True), ready, is_retry=True)
            running = time.time() - started_at
        report = _finish(order, builder, tally, line)
    start_up = started_at - order.submitted_at
    return replace(
        report,
        device=ready.device if ready else None,
        hours_computed=tally.progress.hours - tally.at_start.hours,
        tasks_by_worker=shift.tasks_by_worker,
        decoded_on=shift.effort.decoded_on,
        profile=Profile.of(start_up, running, report.seconds - start_up - running, shift.effort),
    )


def refresh_statistics(job: Job, line: Line) -> None:
    """Gathers them anew from all the rows of a finished store."""
    with locked(job.output) as check_lock:
        builder, index = _builder_for(job, check_lock), Index.read(current_index(job.output))
        _gather_statistics(job, index, builder, line)
        builder.commit(index)


@dataclass
class _Shift:
    order: Order
    crew: Crew
    line: Line
    tally: Tally
    basis: str
    show: Callable[[Progress], None]
    tasks_by_worker: Counter[str] = field(default_factory=Counter)
    effort: Effort = field(default_factory=Effort)

    def work_on(self, entries: Positions, ready: Ready, is_retry: bool) -> None:
        if not len(entries):
            return
        job, listed = self.order.job, self.order.listing.clips
        largest_task = min(worker.task_bytes for worker in ready.workers)
        files = listed.files.with_only(entries)
        parts, sample = divide(files, len(ready.workers), largest_task)
        parts = [entries[part] for part in parts]
        plan = Plan(new_plan_id(self.basis), listed, parts, is_retry)
        awaited = set(sample)
        for done in self.crew.run(map(plan.task, range(len(plan))), self.line):
            number = done.task.number
            self.tasks_by_worker[done.worker] += 1
            self.effort += done.effort
            self.tally.add(DoneRecord.read(record_path(job.output, plan.id, number)), parts[number])
            self.show(self.tally.progress)
            awaited.discard(number)
            if sample and not (awaited or is_retry):
                self.tally.check_something_works()


def _builder_for(job: Job, check_lock: Callable[[], None]) -> StoreBuilder:
    dims = build_recipe(job.features, job.audio.sample_rate).dims
    return StoreBuilder(job.output, job.stored_options(), dims, check_lock)


def _take_stock(order: Order, builder: StoreBuilder, line: Line) -> Tally:
    """Readies the store for tasks, keeping what interrupted runs have done and is still wanted."""
    output, update = order.job.output, order.update
    if order.found is not Found.FINISHED:
        builder.begin(update.inputs[update.own_input].locations)
    tally, records, used = Tally(order, builder.grid.dims), [], set[int]()
    stored = builder.stored_shards()
    for name, record in earlier_records(output, builder.basis):
        line.check_not_cancelled()
        shards = builder.grid.shards_of(record.start, record.length)
        if shards <= stored and tally.take_over(record):
            records.append(name)
            used |= shards
    builder.clear_leftovers(records, stored - used)
    tally.start_clock()
    return tally


def _finish(order: Order, builder: StoreBuilder, tally: Tally, line: Line) -> Report:
    update, computed = order.update, tally.stored()
    changes = update.changes(computed["position"])
    index, failures = update.earlier, next_failures(order, tally.reasons())
    if len(computed["position"]) or update.changes_index or failures != index.failures:
        index = next_index(order, computed, failures)
        if update.has_lost_statistics:
            _gather_statistics(order.job, index, builder, line, changes.damaged if changes else [])
        elif update.earlier.statistics or not update.earlier.inputs:  # format 1 has none
            tally.statistics.put_into(index, frozen=update.earlier.statistics)
        builder.commit(index)
    else:
        builder.clean_up(index)
    if changes and update.is_damaged.any() and not changes.damaged:
        scrub.forget_notes(order.job.output)
    return order.report(index, changes)


def _gather_statistics(
    job: Job, index: Index, builder: StoreBuilder, line: Line, damaged: Sequence[str] = ()
) -> None:
    line.say("Refreshing the statistics, which reads the whole store")
    statistics = Statistics(job.features, builder.grid.dims, job.store.dtype)
    lengths = index.clips["length"].copy()
    if damaged:
        lengths[Finder(index.clips["id"]).find(Packed.of(damaged))] = 0
    readable = replace(index, clips=index.clips | {"length": lengths})
    statistics.add_stored(job.output, readable, line.check_not_cancelled)
    statistics.put_into(index, frozen=None)


def _describe(ready: Ready) -> str:
    names = " + ".join(sorted({worker.device_name for worker in ready.workers}))
    device = f"GPU ({names})" if ready.device == "gpu" else "CPU"
    workers = plural(len(ready.workers), "worker")
    threads = plural(min(worker.threads for worker in ready.workers), "thread")
    return f"Device: {device}, {workers} with {threads}, {ready.where}"
