"""Follows a run's done records, and makes the store's next index of them."""

import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import ranks_in_runs
from distmfcc.errors import StoreError
from distmfcc.growth import sources_of
from distmfcc.order import Order
from distmfcc.packed import Packed
from distmfcc.plan import Plan, costs
from distmfcc.report import Progress
from distmfcc.sources.naming import has_variants, names_of_clips
from distmfcc.store import layout
from distmfcc.store.destination import Found
from distmfcc.store.index import Columns, Index, joined, taken
from distmfcc.store.records import DoneRecord, record_path
from distmfcc.store.statistics import Statistics

_MOST_SUMS_WAITING = 64


class Tally:
    """The done records so far, those of earlier runs included, and the progress they amount to."""

    def __init__(self, order: Order, plan: Plan, grid: layout.Grid) -> None:
        self._order, self._job, self._plan = order, order.job, plan
        self._task_costs = np.diff(np.append(0, costs(order.clips.files).cumsum())[plan.bounds])
        self._total_cost, self._cost_done = int(self._task_costs.sum()), 0
        self.records: dict[int, DoneRecord] = {}
        self._statistics, self._summed = Statistics(order.job.features, grid.dims), 0
        self.progress = Progress(total_clips=len(order.clips))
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

    def index(self) -> Index:
        """Once all tasks are done. It has the clips that the store had already, too."""
        order, bounds = self._order, self._plan.bounds
        records = [self.records[number] for number in range(len(self._plan))]
        reasons = {
            first + position: reason
            for first, record in zip(bounds, records, strict=False)
            for position, reason in record.failures.items()
        }
        failures = {order.clips.ids[at].decode(): reasons[at] for at in sorted(reasons)}
        sources = _joined(
            [first + each.source for first, each in zip(bounds, records, strict=False)]
        )
        index = Index(self._columns(records, sources), order.fingerprint, failures)
        if order.found is not Found.OTHER_CLIPS:
            self._statistics.put_into(index, frozen=None)
            return index

        earlier, listed = Index.read(self._job.output), order.listing.clips
        had = sources_of(earlier, listed, self._job.audio, self._job.output)
        positions = np.append(np.setdiff1d(np.arange(len(listed)), had)[sources], had)
        in_order = np.argsort(positions, kind="stable")
        index.clips = taken(joined(index.clips, earlier.clips), in_order)
        if earlier.statistics:
            self._statistics.put_into(index, frozen=earlier.statistics)
        return index

    def _columns(self, records: list[DoneRecord], sources: NDArray[np.int64]) -> Columns:
        clips = self._order.clips
        columns: Columns = {
            "id": names_of_clips(clips.ids, self._job.audio, sources),
            "start": _joined([record.start for record in records]),
            "length": _joined([record.length for record in records]),
            "samples": _joined([record.samples for record in records]),
            "source_size": clips.files.sizes[sources],
            "source_mtime_ns": clips.mtimes_ns[sources],
        }
        if has_variants(self._job.audio):
            columns["variant"] = ranks_in_runs(sources)
        if self._job.speaker_pattern:
            columns["speaker"] = self._speakers_of(sources)
        return columns

    def _speakers_of(self, sources: NDArray[np.int64]) -> Packed:
        if self._order.speakers is None:
            return Packed.of([])
        return names_of_clips(self._order.speakers, self._job.audio, sources)

    def _read(self, number: int) -> DoneRecord:
        return DoneRecord.read(record_path(self._job.output, self._plan.id, number))

    def _count(self, number: int, record: DoneRecord) -> None:
        self._take_sums(number, record)
        self._cost_done += int(self._task_costs[number])
        before, bounds = self.progress, self._plan.bounds
        self.progress = replace(
            before,
            clips=before.clips + bounds[number + 1] - bounds[number],
            failed=before.failed + len(record.failures),
            hours=before.hours + int(record.samples.sum()) / self._job.audio.sample_rate / 3600,
            fraction=self._cost_done / self._total_cost,
        )

    def _take_sums(self, number: int, record: DoneRecord) -> None:
        """They are added in clip order. Those of a task far ahead are read again in their turn."""
        is_near = number < self._summed + _MOST_SUMS_WAITING
        self.records[number] = record if is_near else _without_sums(record)
        while (due := self.records.get(self._summed)) is not None:
            sums = due.sums if len(due.sums) == len(due.source) else self._read(self._summed).sums
            speakers = self._speakers_of(self._plan.bounds[self._summed] + due.source)
            self._statistics.add(sums, speakers)
            self.records[self._summed] = _without_sums(due)
            self._summed += 1


def _without_sums(record: DoneRecord) -> DoneRecord:
    return replace(record, sums=record.sums[:0].copy())


def _joined(parts: list[NDArray[np.int64]]) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *parts])
