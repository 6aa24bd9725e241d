"""What the threads of a task fill in."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import ALIGNMENT, Clips, rows_of
from distmfcc.basics.stages import StageClock
from distmfcc.dsp.dither import seed_of
from distmfcc.dsp.moments import Sums, sums_width
from distmfcc.dsp.resampling import rate_at_speed, resampled_length
from distmfcc.dsp.stored_rows import starts_of
from distmfcc.errors import RunCancelled
from distmfcc.planning.tasks import Task, costs
from distmfcc.routes.cuts import fitted
from distmfcc.routes.encoders import Encoded
from distmfcc.routes.setting import Setting
from distmfcc.sources.clips import Positions
from distmfcc.sources.cuts import Cuts, cuts_of
from distmfcc.sources.entries import Access, Blob
from distmfcc.sources.fetch import Fetched, contents_of, fetch
from distmfcc.sources.naming import suffix_of, variants_of
from distmfcc.store.encoding import Ranges
from distmfcc.store.precision import misfits
from distmfcc.store.records import DoneRecord
from distmfcc.store.shards import NO_CHECKSUMS, Checksums
from distmfcc.store.writer import Place, RowWriter

_SEGMENTED_BYTES = 8 << 20  # up to here, reading all of a file is quicker than seeking in it


class _Stored(NamedTuple):
    place: Place
    sources: Positions
    samples: NDArray[np.int64]
    sums: Sums


@dataclass
class Shard:
    """A task's files, and what has become of each entry. Its clips must come in their order."""

    task: Task
    setting: Setting
    writer: RowWriter
    clock: StageClock
    failures: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        nothing = np.empty(0, np.int64)
        no_sums = np.empty((0, sums_width(self.setting.recipe.dims)))
        self._stored = [_Stored(Place(), nothing, nothing, no_sums)]
        self._misfits: list[int] = []
        files = self.files = self.task.files
        self.cost = int(costs(files).sum())
        self.is_settled = np.zeros(files.entry_count, bool)
        """Whether each entry is stored or has failed."""
        self.decoded_on_gpu = np.zeros(files.entry_count, bool)
        self.errors: list[Exception] = []
        """Of the task's threads. The first one stops the others."""
        self.is_named_lossy = files.are_named_lossy()
        most = self.setting.capacity.size - ALIGNMENT
        most = most if files.segments is None else min(most, _SEGMENTED_BYTES)
        self.is_read_whole = (files.sizes <= most) | (files.access == Access.PARQUET)
        self.is_fetched = self.is_read_whole & np.isin(
            files.access, [Access.REMOTE, Access.PARQUET]
        )
        self.fetched: Fetched = {}

    def check(self) -> None:
        """Raises if work on it should stop."""
        self.setting.check_not_stopping()
        if self.errors:
            raise RunCancelled("Another part of this task has failed.")

    def fail(self, entries: Positions, reason: str) -> None:
        self.failures.update(dict.fromkeys(entries.tolist(), reason))
        self.is_settled[entries] = True

    def has_entries_left(self, positions: Positions) -> NDArray[np.bool_]:
        entries, owners = self.files.entries_of(positions)
        return np.bincount(owners[~self.is_settled[entries]], minlength=len(positions)) > 0

    def open_cuts(self, positions: Positions, rows: NDArray[np.void]) -> Cuts:
        """Those that are not done, and that these files can give by their headers."""
        cuts = cuts_of(self.files, self.setting.audio, positions, rows["sample_rate"])
        return fitted(rows_of(cuts, ~self.is_settled[cuts["entry"]]), rows)

    def keep(self, positions: Positions, blob: Blob) -> None:
        """Until `let_go`."""
        self.fetched.update(contents_of(positions, blob))

    def fetch_the_rest(self, positions: Positions) -> None:
        wanted = [at for at in positions[self.is_fetched[positions]] if at not in self.fetched]
        for at, blob in self.clock.timed(
            "read", fetch(self.files, np.array(wanted, np.int64), self.check)
        ):
            self.check()
            self.keep(at, blob)

    def let_go(self, positions: Positions) -> None:
        for at in positions[self.is_fetched[positions]].tolist() if self.fetched else ():
            self.fetched.pop(at, None)

    def at_all_speeds(self, channels: Clips, sources: Positions) -> tuple[Clips, Positions]:
        """The clips that decoded channels give, and the entry of each."""
        audio, count = self.setting.audio, len(self.setting.audio.speeds)
        clips = rows_of(channels, np.repeat(np.arange(len(channels)), count))
        sources = np.repeat(sources, count)
        for number, speed in enumerate(audio.speeds):
            clips["rate"][number::count] = rate_at_speed(channels["rate"], speed)
        if self.setting.recipe.dither:
            ids = self.task.ids
            pairs = zip(
                sources.tolist(), variants_of(self.files, audio, sources).tolist(), strict=True
            )
            clips["seed"] = [seed_of(ids[at] + suffix_of(audio, variant)) for at, variant in pairs]
        return clips, sources

    def store(
        self, encoded: Encoded, clips: Clips, sources: Positions, known: Checksums = NO_CHECKSUMS
    ) -> None:
        self.check()
        with self.clock.timing("write"):
            self.note(self.writer.add(encoded.rows, known), encoded.sums, clips, sources)
        if encoded.ranges is not None:
            self.fail_misfits(encoded.ranges, sources)

    def fail_misfits(self, ranges: Ranges, sources: Positions) -> None:
        """Fails the entries with a clip that the store's type cannot hold, though it be noted."""
        for clip, reason in reversed(misfits(ranges, self.setting.dtype).items()):
            self._misfits.append(sources.item(clip))
            self.fail(sources[clip:][:1], reason)

    def note(self, place: Place, sums: Sums, clips: Clips, sources: Positions) -> None:
        """These clips' rows lie back to back at `place`."""
        samples = resampled_length(clips["samples"], clips["rate"], self.setting.audio.sample_rate)
        self._stored.append(_Stored(place, sources, samples, sums))
        self.is_settled[sources] = True

    def finish(self) -> DoneRecord:
        """Waits until all rows are on disk."""
        with self.clock.timing("write"):
            self.writer.finish()
        parts = []
        for place, sources, samples, sums in self._stored:
            lengths = self.setting.recipe.framing.count(samples)
            starts = place.start + starts_of(lengths, self.writer.array.grid.lead_rows)
            parts.append((sources, starts, lengths, samples, sums))
        source, start, length, samples, sums = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(source, kind="stable")
        order = order[~np.isin(source[order], self._misfits)] if self._misfits else order
        return DoneRecord(
            source[order], start[order], length[order], samples[order], sums[order], self.failures
        )
