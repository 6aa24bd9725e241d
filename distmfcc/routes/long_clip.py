"""The passes that take the raw rows of one long clip to the store, a shard at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from distmfcc.dsp.moments import CHUNK_FRAMES, Sums, added_in_order, sums_width
from distmfcc.engines.base import Rows, work_of_a_row
from distmfcc.routes.encoders import Encoder
from distmfcc.routes.setting import Setting
from distmfcc.routes.shard import Shard
from distmfcc.store import encoding
from distmfcc.store.encoding import Ranges
from distmfcc.store.writer import Place


class StoredClip(NamedTuple):
    place: Place
    sums: Sums
    range: Rows | None
    """None if the store holds float32."""


class _Step(NamedTuple):
    """Raw rows with margins, and which of their rows and chunks are the step's own."""

    raw: Rows
    rows: slice
    chunks: slice


class LongClip:
    """One try, under a new lease. `raw_rows` gives those from one frame up to another."""

    def __init__(
        self,
        shard: Shard,
        setting: Setting,
        encoder: Encoder,
        raw_rows: Callable[[int, int], Rows],
        frames: int,
        peak: float,
    ) -> None:
        self._shard, self._encoder, self._array = shard, encoder, shard.writer.array
        self._raw_rows, self._frames, self._peak = raw_rows, frames, peak
        self._recipe, self._map = recipe, _ = setting.recipe, setting.helpers.map
        self._margin = _whole_chunks(recipe.context) + CHUNK_FRAMES if recipe.context else 0
        step = _whole_chunks(setting.capacity.work // work_of_a_row(recipe) + 1)
        self._step = min(max(step, self._margin), self._array.grid.shard_rows)

    def store(self) -> StoredClip:
        recipe, grid, frames = self._recipe, self._array.grid, self._frames
        firsts = range(0, frames, self._step)
        summed = firsts if recipe.cmvn_scope == "utterance" else range(0)
        static_sums = _total(self._map(self._sum_static_rows, summed), recipe.static_dims)
        whole, rows = None, frames
        if grid.lead_rows and frames:
            whole = _spanning(self._map(partial(self._find_range, static_sums), firsts))
            rows += grid.lead_rows
        place, ranges = Place(self._array.lease(rows) if rows else 0), list[Rows]()

        def write_shard(start: int) -> Sums:
            stored, sums, own_ranges = self._rows_of_shard(start, static_sums, whole)
            ranges.extend([_spanning(own_ranges)] if own_ranges else [])
            self._shard.check()
            with self._shard.clock.timing("write"):
                self._array.write(place.start + start, stored)
            return sums

        sums = _total(self._map(write_shard, range(0, rows, grid.shard_rows)), recipe.dims)
        if grid.dtype == "float32":
            return StoredClip(place, sums, None)
        no_rows = np.empty((0, recipe.dims), np.float32)
        return StoredClip(place, sums, _spanning([encoding.range_of(no_rows), *ranges]))

    def _sum_static_rows(self, first: int) -> Sums:
        raw = self._raw_rows(first, first + self._step)
        with self._shard.clock.timing("features"):
            return self._encoder.engine.static_sums(raw, self._peak)

    def _find_range(self, static_sums: Sums, first: int) -> Rows:
        [step] = self._steps(first, first + self._step)
        with self._shard.clock.timing("features"):
            ranges = self._encoder.piece_ranges(step.raw, self._peak, static_sums)
        return _spanning(ranges[step.chunks])

    def _rows_of_shard(
        self, start: int, static_sums: Sums, whole: Rows | None
    ) -> tuple[encoding.Stored, Sums, list[Rows]]:
        """And the sums and ranges of the chunks of frames from `start` to the next shard's.

        The rows before the clip push its frames on, so a later shard begins with the end of the
        chunk before those.
        """
        grid = self._array.grid
        again, end = _whole_chunks(grid.lead_rows) if start else 0, start + grid.shard_rows
        first, lead = start - again, 0 if start else grid.lead_rows
        out = np.empty((lead + min(end, self._frames) - first, grid.dims), grid.value_type)
        if lead and whole is not None:
            out[:lead] = encoding.scaling_as_rows(encoding.scaling_of(*whole))
        done, sums, ranges = lead, [], list[Rows]()
        for step in self._steps(first, end):
            with self._shard.clock.timing("features"):
                encoded = self._encoder.finish(step.raw, self._peak, static_sums, whole)
            own = encoded.rows[step.rows]
            out[done : done + len(own)], done = own, done + len(own)
            sums.append(encoded.sums[step.chunks])
            ranges += [] if encoded.ranges is None else [_spanning(encoded.ranges[step.chunks])]
        skipped = again - grid.lead_rows if start else 0
        return (
            out[skipped:][: grid.shard_rows],
            np.concatenate(sums)[again // CHUNK_FRAMES :],
            ranges,
        )

    def _steps(self, start: int, end: int) -> Iterator[_Step]:
        end = min(end, self._frames)
        for first in range(start, end, self._step):
            skipped, count = min(first, self._margin), min(self._step, end - first)
            yield _Step(
                self._raw_rows(first - skipped, first + count + self._margin),
                slice(skipped, skipped + count),
                slice(skipped // CHUNK_FRAMES, _whole_chunks(skipped + count) // CHUNK_FRAMES),
            )


def _whole_chunks(frames: int) -> int:
    return -(-frames // CHUNK_FRAMES) * CHUNK_FRAMES


def _total(runs_of_chunks: Iterable[Sums], dims: int) -> Sums:
    total = np.zeros(sums_width(dims))
    for chunks in runs_of_chunks:
        total = added_in_order(chunks, total)
    return total


def _spanning(ranges: Iterable[Rows] | Ranges) -> Rows:
    lowest, highest = np.stack([*ranges], axis=1)
    return np.stack([lowest.min(axis=0), highest.max(axis=0)])
