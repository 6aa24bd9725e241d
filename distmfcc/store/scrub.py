"""Finds the clips whose rows cannot be read, and remembers those whose rows are wrong."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from distmfcc.remote.threads import in_flight
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.damage import Damage, making_sense_of, read_file
from distmfcc.store.durable import write_errors, write_json
from distmfcc.store.layout import Integers
from distmfcc.store.rows import ROWS_MISSING, ShardReader, read_grid

NOTES = "differing.json"
"""In `features`, since Zarr libraries look at nothing in an array's folder but its own keys."""

_READ_BYTES = 4 << 20


class _Wanted(NamedTuple):
    """The rows that some clips have in one shard, counted from its first."""

    shard: int
    clips: Integers
    starts: Integers
    stops: Integers

    @property
    def rows(self) -> int:
        return int((self.stops - self.starts).sum())


def damaged_clips(
    store: StorePath,
    starts: Integers,
    lengths: Integers,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[int, str]:
    """Why each of these clips cannot be read, by position. Raises StoreError if that is unknown.

    After each shard, `on_progress` gets the bytes checked and those in all. It may raise, to stop.
    """
    grid, _ = read_grid(store)
    (starts, lengths), row_bytes = grid.extents(starts, lengths), grid.row_bytes
    done, total = 0, int(lengths.sum()) * row_bytes
    found: dict[int, str] = {}
    for rows, causes in in_flight(
        partial(_check_shard, store, grid),
        _by_shard(grid, starts, lengths),
        lambda wanted: min(wanted.rows * row_bytes, _READ_BYTES),
    ):
        for clip, cause in causes.items():
            found.setdefault(clip, cause)
        done += rows * row_bytes
        on_progress(done, total)
    return dict(sorted(found.items()))


def note_differing(store: StorePath, starts: Iterable[int]) -> None:
    """Adds clips, by their first rows, to those that a repair redoes though they can be read."""
    known = {*noted_starts(store).tolist(), *map(int, starts)}
    write_json(store / layout.FEATURES / NOTES, {"starts": sorted(known)})


def noted_starts(store: StorePath) -> Integers:
    """A clip with no rows may share its start with one of these, and is not meant."""
    path = store / layout.FEATURES / NOTES
    with suppress(Damage), making_sense_of(path):
        return np.fromiter(json.loads(read_file(path))["starts"], np.int64)
    return np.empty(0, np.int64)


def forget_notes(store: StorePath) -> None:
    with write_errors(store):
        backend_of(store).remove_files(store / layout.FEATURES, [NOTES])


def _by_shard(grid: layout.Grid, starts: Integers, lengths: Integers) -> Iterator[_Wanted]:
    size, stops = grid.shard_rows, starts + lengths
    counts = np.where(lengths > 0, (stops - 1) // size - starts // size + 1, 0)
    clips = np.repeat(np.arange(len(starts)), counts)
    shards = np.repeat(starts // size - (counts.cumsum() - counts), counts) + np.arange(len(clips))
    order = shards.argsort(kind="stable")
    numbers, firsts = np.unique(shards[order], return_index=True)
    spans = pairwise([*firsts, len(order)])
    for number, (first, last) in zip(numbers.tolist(), spans, strict=True):
        some, base = clips[order[first:last]], number * size
        yield _Wanted(
            number, some, (starts[some] - base).clip(0), (stops[some] - base).clip(0, size)
        )


def _check_shard(
    store: StorePath, grid: layout.Grid, wanted: _Wanted
) -> tuple[int, dict[int, str]]:
    try:
        shard = ShardReader(store, grid, wanted.shard)
    except Damage as damage:
        return wanted.rows, dict.fromkeys(wanted.clips.tolist(), damage.within(store))
    size = grid.chunk_rows
    edges = wanted.starts // size, -(-wanted.stops // size)
    begun, ended = (np.bincount(edge, minlength=grid.chunks_per_shard + 1) for edge in edges)
    causes: dict[int, str] = {}
    for run in _runs(shard, np.flatnonzero((begun - ended).cumsum()).tolist()):
        for chunk, rows in zip(run, _sound_rows(shard, run), strict=True):
            if rows == size:
                continue
            sound = rows if isinstance(rows, int) else 0
            fault = Damage(shard.path, ROWS_MISSING) if isinstance(rows, int) else rows
            is_hit = (wanted.stops > chunk * size + sound) & (wanted.starts < (chunk + 1) * size)
            for clip in wanted.clips[is_hit].tolist():
                causes.setdefault(clip, fault.within(store))
    return wanted.rows, causes


def _runs(shard: ShardReader, chunks: list[int]) -> Iterator[list[int]]:
    """Of chunks that lie back to back, for one read each."""
    size, offsets = shard.stored_chunk_bytes, shard.offsets.tolist()
    run = chunks[:1]
    for chunk in chunks[1:]:
        if offsets[chunk] != offsets[run[-1]] + size or (len(run) + 1) * size > _READ_BYTES:
            yield run
            run = []
        run.append(chunk)
    yield run


def _sound_rows(shard: ShardReader, run: list[int]) -> list[int | Damage]:
    """How many rows each chunk has, or what is wrong with it."""
    size = shard.stored_chunk_bytes
    try:
        (span,) = shard.blocks([int(shard.offsets[run[0]])], len(run) * size)
        return [len(shard.rows_of(span[place * size :][:size])) for place in range(len(run))]
    except Damage as damage:
        if len(run) == 1:
            return [damage.with_traceback(None)]
    # Only a chunk's own read can show whether a bad sector is in it.
    return [rows for chunk in run for rows in _sound_rows(shard, [chunk])]
