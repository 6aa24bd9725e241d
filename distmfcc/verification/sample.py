"""Compares random clips with what their sources give now."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from itertools import islice

import numpy as np

from distmfcc.basics.packed import Packed
from distmfcc.dsp.recipe import build_recipe
from distmfcc.engines.base import Rows
from distmfcc.job import Job
from distmfcc.sources.clips import Positions
from distmfcc.sources.origins import IF_ABSENT, Origins
from distmfcc.store.encoding import as_read
from distmfcc.store.rows import RowReader
from distmfcc.verification.index import CheckedIndex
from distmfcc.verification.recompute import Recomputed, recomputed
from distmfcc.verification.result import Verification
from distmfcc.verification.sources import NO_SOURCE, Sources, with_access
from distmfcc.verification.tolerance import ONLY_NOISE, bands_of, difference

UNTRUSTED = "the index or metadata is damaged"
UNDECODED = "the source cannot be decoded here"

_CLIPS_AT_A_TIME = 64
_SPARE_DRAWS, _DRAWS_PER_CLIP = 1000, 10
"""So that a store whose sources are all gone is not searched to its end."""


def check_sample(
    found: Verification, index: CheckedIndex, damaged: Collection[int], say: Callable[[str], None]
) -> dict[int, str]:
    """Counts in `found`, and returns how each clip differs that does, by position."""
    if index.job is None or index.faults or "source" not in index.columns.columns:
        found.passed_over[UNTRUSTED if index.faults else NO_SOURCE] = index.columns.count
        return {}
    usable = np.setdiff1d(np.flatnonzero(index.has_rows), list(damaged), assume_unique=True)
    count = min(len(usable), _SPARE_DRAWS + _DRAWS_PER_CLIP * found.sample)
    draws = _Draws(found, index, index.job, np.random.default_rng().choice(usable, count, False))
    ready = draws.ready()
    while some := list(islice(ready, min(found.sample - found.recomputed, _CLIPS_AT_A_TIME))):
        draws.compare(np.array(some))
        say(f"Recomputed {found.recomputed:,} of {found.sample:,} clips")
    return draws.differing


class _Draws:
    """Some clips, numbered in the order in which they were drawn."""

    def __init__(
        self, found: Verification, index: CheckedIndex, job: Job, clips: Positions
    ) -> None:
        self._found, self._index, self._job, self._clips = found, index, job, clips
        self._recipe = build_recipe(job.features, job.audio.sample_rate)
        self._reader, self._sources = RowReader(index.store), Sources()
        columns = index.columns.columns
        names = {"source", *IF_ABSENT} & set(columns)
        self._columns = {name: columns[name].take(clips) for name in names}
        has_variants = "variant" in columns
        self._variants = columns["variant"].take(clips) if has_variants else np.zeros_like(clips)
        self.differing: dict[int, str] = {}

    def ready(self) -> Iterator[int]:
        """Those whose sources are as they were."""
        for first in range(0, len(self._clips), _CLIPS_AT_A_TIME):
            draws = np.arange(first, min(first + _CLIPS_AT_A_TIME, len(self._clips)))
            for draw, obstacle in enumerate(self._sources.obstacles(self._origins(draws)), first):
                if obstacle:
                    self._found.passed_over[obstacle] += 1
                else:
                    yield draw

    def compare(self, draws: Positions) -> None:
        draws = draws[self._clips[draws].argsort()]  # neighbours in an archive are read together
        verdicts = self._verdicts(draws)
        # A source may have changed while it was read.
        suspects = np.array([draw for draw, verdict in verdicts.items() if verdict], np.int64)
        obstacles = self._sources.obstacles(self._origins(suspects))
        late = dict(zip(suspects.tolist(), obstacles, strict=True))
        for draw, verdict in verdicts.items():
            if reason := late.get(draw) or (verdict in (UNDECODED, ONLY_NOISE) and verdict):
                self._found.passed_over[reason] += 1
                continue
            self._found.recomputed += 1
            if verdict:
                self.differing[self._clips.item(draw)] = f"it differs from its source: {verdict}"

    def _verdicts(self, draws: Positions) -> dict[int, str | None]:
        """A CPU's rows are mostly equal bit for bit, and then need no second look."""
        verdicts: dict[int, str | None] = dict.fromkeys(draws.tolist(), UNDECODED)
        dtype = self._job.store.dtype
        with self._recomputed(self._job, draws) as fresh:
            unequal = []
            for at in fresh.places:
                with np.errstate(all="ignore"):  # what does not fit the type is unequal
                    expected = as_read(fresh.rows(at), dtype)
                if np.array_equal(self._stored(draws[at]), expected, equal_nan=True):
                    verdicts[draws.item(at)] = None
                else:
                    unequal.append(at)
            if not unequal:
                return verdicts
            job = self._job.model_copy(update={"features": bands_of(self._job.features)})
            with self._recomputed(job, draws[unequal]) as bands:
                for number in bands.places:
                    at = unequal[number]
                    rows = self._stored(draws[at]), fresh.rows(at), bands.rows(number)
                    verdicts[draws.item(at)] = difference(self._recipe, *rows, dtype)
        return verdicts

    def _stored(self, draw: int) -> Rows:
        clip = self._clips[draw]
        return self._reader.read(self._index.starts.item(clip), self._index.lengths.item(clip))

    def _origins(self, draws: Positions) -> Origins:
        origins = {name: values[draws] for name, values in self._columns.items()}
        return with_access(origins | {"source": Packed.of(origins["source"])})

    def _recomputed(self, job: Job, draws: Positions) -> AbstractContextManager[Recomputed]:
        ids = self._index.columns.ids.take(self._clips[draws])
        return recomputed(job, self._origins(draws), ids, self._variants[draws])
