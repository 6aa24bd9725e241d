"""Follows done records, those of interrupted runs too, to know what is left and what is stored."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from distmfcc.basics.failure_kinds import kinds_of
from distmfcc.basics.wording import plural
from distmfcc.errors import RunError
from distmfcc.planning.matching import Mask, Matcher
from distmfcc.planning.order import Order
from distmfcc.planning.tasks import SAMPLE_FILES, costs
from distmfcc.report import Progress
from distmfcc.sources.clips import Positions
from distmfcc.sources.naming import has_variants, names_of_clips, variants_of
from distmfcc.store.index import PLACE_COLUMNS, Columns
from distmfcc.store.records import DoneRecord
from distmfcc.store.statistics import Statistics

_REASONS_SHOWN = 3


class Tally:
    """Entries are numbered as in the listing's files."""

    def __init__(self, order: Order, dims: int) -> None:
        self._order, self._job, self._listed = order, order.job, order.listing.clips
        self._matcher = Matcher(self._listed)
        self._is_wanted = order.update.is_due[self._listed.positions]
        """Due, and not stored yet."""
        self._has_failed = order.update.has_failed[self._listed.positions]
        counts = np.diff(order.files.bounds)
        self._costs = np.zeros(len(self._listed), np.int64)
        self._costs[self._is_wanted] = np.repeat(costs(order.files) // counts, counts)
        self._total_cost, self._cost_done = int(self._costs.sum()), 0
        self._parts: list[Columns] = []
        self._reasons: dict[int, str] = {}
        self.statistics = Statistics(order.job.features, dims, order.job.store.dtype)
        self.progress = Progress(total_clips=order.files.entry_count)
        self.start_clock()

    def take_over(self, record: DoneRecord) -> bool:
        """An earlier run's clips whose sources are unchanged. Returns whether it told of any."""
        match = self._matcher.match(record.entries["id"], record.entries)
        entries = self._listed.entries_at(match.positions)
        is_wanted, failed = match.is_unchanged & self._is_wanted[entries], list(record.failures)
        self._has_failed[entries[failed][is_wanted[failed]]] = True
        self._store(record, entries[record.source], is_wanted[record.source])
        return bool(is_wanted.any())

    def start_clock(self) -> None:
        self.at_start, self._started = self.progress, time.monotonic()

    def add(self, record: DoneRecord, entries: Positions) -> None:
        """Of a task of this run, which had these entries."""
        self._reasons |= {entries.item(at): reason for at, reason in record.failures.items()}
        failed = entries[list(record.failures)]
        self._has_failed[failed] = True
        self._count(failed)
        stored = entries[record.source]
        self._store(record, stored, self._is_wanted[stored])
        now, seconds = self.progress, time.monotonic() - self._started
        self.progress = replace(
            now,
            times_real_time=(now.hours - self.at_start.hours) * 3600 / seconds,
            seconds_left=seconds * (1 - now.fraction) / (now.fraction - self.at_start.fraction),
        )

    def left(self, have_failed: bool) -> Positions:
        """Of those that are not stored, the ones that have failed in any run, or the others."""
        return np.flatnonzero(self._is_wanted & (self._has_failed == have_failed))

    def check_something_works(self) -> None:
        """Raises RunError if all clips so far have failed, and are too many for chance."""
        if self._parts or self.progress.fraction == 1:
            return
        failed = sorted(self._reasons)
        if len(failed) < max(SAMPLE_FILES, self._job.allow_failures + 1):
            return
        ids = map(bytes.decode, self._listed.ids.take(self._listed.positions[failed]))
        kinds = kinds_of(zip(ids, map(self._reasons.__getitem__, failed), strict=True))
        lines = [
            f"  {kind.clips:,} like {kind.example_id}: {kind.example_reason}"
            for kind in kinds[:_REASONS_SHOWN]
        ]
        raise RunError(
            f"All {plural(len(failed), 'clip')} tried so far have failed, from all over the input, "
            "so the job has stopped.\n" + "\n".join(lines) + "\nCorrect that, or raise "
            f"allow_failures to {self.progress.total_clips} to try every clip regardless."
        )

    def stored(self) -> Columns:
        """The clips, in no order: where their rows lie, and their entry's `position`."""
        names = ["position", *PLACE_COLUMNS, *["variant"] * has_variants(self._job.audio)]
        nothing = np.empty(0, np.int64)
        return {name: np.concatenate([nothing, *(p[name] for p in self._parts)]) for name in names}

    def reasons(self) -> dict[int, str]:
        """Of the entries that failed, by position."""
        positions = self._listed.positions
        return {positions.item(entry): reason for entry, reason in self._reasons.items()}

    def _store(self, record: DoneRecord, entries: Positions, is_taken: Mask) -> None:
        """Both have a value for each of the record's clips."""
        taken = slice(None) if is_taken.all() else is_taken
        entries = entries[taken]
        if len(entries):
            part = {name: getattr(record, name)[taken] for name in PLACE_COLUMNS}
            part["position"] = self._listed.positions[entries]
            if has_variants(self._job.audio):
                part["variant"] = variants_of(self._listed.files, self._job.audio, entries)
            self._parts.append(part)
            self.statistics.add(record.sums[taken], self._speakers_of(part))
            self._is_wanted[entries] = False
            for entry in self._reasons.keys() & entries.tolist() if self._reasons else ():
                del self._reasons[entry]
        seconds = int(record.samples[taken].sum()) / self._job.audio.sample_rate
        self._count(entries[np.diff(entries, prepend=-1) != 0], seconds)

    def _speakers_of(self, clips: Columns) -> Iterator[bytes]:
        """Works only when it is read."""
        assert self._order.speakers is not None
        positions = clips["position"]
        variants = clips.get("variant", positions[:0])
        yield from names_of_clips(self._order.speakers, self._job.audio, positions, variants)

    def _count(self, entries: Positions, seconds: float = 0) -> None:
        """An entry that is tried twice counts once."""
        new_costs, before = self._costs[entries], self.progress
        self._costs[entries] = 0
        self._cost_done += int(new_costs.sum())
        self.progress = replace(
            before,
            clips=before.clips + int(np.count_nonzero(new_costs)),
            failed=len(self._reasons),
            hours=before.hours + seconds / 3600,
            fraction=self._cost_done / max(self._total_cost, 1),
        )
