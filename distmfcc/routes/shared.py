"""What the routes of a worker have in common, and what the threads of a task fill in."""

import threading
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips, ranks_in_runs, rows_of
from distmfcc.dsp.dither import seed_of
from distmfcc.dsp.framing import Count
from distmfcc.dsp.moments import Sums, sums_width
from distmfcc.dsp.recipe import Recipe
from distmfcc.dsp.resampling import rate_at_speed, resampled_length
from distmfcc.engines.base import Capacity, Features, work_of
from distmfcc.errors import RunCancelled
from distmfcc.options import AudioOptions
from distmfcc.routes.helpers import Helpers
from distmfcc.sources.clips import Files
from distmfcc.sources.naming import suffix_of
from distmfcc.stages import StageClock
from distmfcc.store.records import DoneRecord
from distmfcc.store.shards import NO_CHECKSUMS, Checksums
from distmfcc.store.writer import Place, RowWriter

Positions = NDArray[np.int64]
"""Of files in their task."""


@dataclass(frozen=True)
class Setting:
    audio: AudioOptions
    recipe: Recipe
    capacity: Capacity
    helpers: Helpers
    files_at_a_time: int
    """That one thread may hold open."""
    stopping: threading.Event

    def check_not_stopping(self) -> None:
        if self.stopping.is_set():
            raise RunCancelled("The worker was told to stop.")

    def work_of(self, samples: Count, rate: Count) -> Count:
        """Of one channel at all speeds."""
        total = samples * 0
        for speed in self.audio.speeds:
            total += work_of(self.recipe, samples, rate_at_speed(rate, speed))
        return total


class _Stored(NamedTuple):
    place: Place
    sources: Positions
    samples: NDArray[np.int64]
    sums: Sums


@dataclass
class Shard:
    """A task's files, and what has become of each. A file's clips must come in their order."""

    files: Files
    setting: Setting
    writer: RowWriter
    clock: StageClock
    failures: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        nothing = np.empty(0, np.int64)
        no_sums = np.empty((0, sums_width(self.setting.recipe.dims)))
        self._stored = [_Stored(Place(), nothing, nothing, no_sums)]
        self.decoded_on_gpu = np.zeros(len(self.files), bool)

    def at_all_speeds(self, channels: Clips, sources: Positions) -> tuple[Clips, Positions]:
        """The clips that decoded channels give, and the file of each."""
        audio, count = self.setting.audio, len(self.setting.audio.speeds)
        clips = rows_of(channels, np.repeat(np.arange(len(channels)), count))
        sources = np.repeat(sources, count)
        for number, speed in enumerate(audio.speeds):
            clips["rate"][number::count] = rate_at_speed(channels["rate"], speed)
        if ids := self.files.ids:
            pairs = zip(sources.tolist(), ranks_in_runs(sources).tolist(), strict=True)
            clips["seed"] = [seed_of(ids[at] + suffix_of(audio, variant)) for at, variant in pairs]
        return clips, sources

    def store(
        self, features: Features, clips: Clips, sources: Positions, known: Checksums = NO_CHECKSUMS
    ) -> None:
        assert features.sums is not None
        with self.clock.timing("write"):
            self.note(self.writer.add(features.rows, known), features.sums, clips, sources)

    def note(self, place: Place, sums: Sums, clips: Clips, sources: Positions) -> None:
        """These clips' rows lie back to back at `place`."""
        samples = resampled_length(clips["samples"], clips["rate"], self.setting.audio.sample_rate)
        self._stored.append(_Stored(place, sources, samples, sums))

    def finish(self) -> DoneRecord:
        """Waits until all rows are on disk."""
        with self.clock.timing("write"):
            self.writer.finish()
        parts = []
        for place, sources, samples, sums in self._stored:
            lengths = self.setting.recipe.framing.count(samples)
            parts.append(
                (sources, place.start + lengths.cumsum() - lengths, lengths, samples, sums)
            )
        source, start, length, samples, sums = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(source, kind="stable")
        return DoneRecord(
            source[order], start[order], length[order], samples[order], sums[order], self.failures
        )
