"""Reads clips and batches: finds their rows in the index, and applies speaker or global CMVN."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.store import arguments, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.clips import ClipIndex
from distmfcc.store.damage import Damage
from distmfcc.store.encoding import Rows
from distmfcc.store.opening import CMVN_COLUMNS, is_normalised_on_reading
from distmfcc.store.read_ahead import ReadAhead
from distmfcc.store.rows import RowReader

_MOST_SEALS = 1 << 20


class Batch(NamedTuple):
    features: NDArray[np.float32]
    """(clips, longest, dims)"""
    lengths: NDArray[np.int64]
    """The frames of each that are not padding."""


class FeatureReader:
    """Positions are those of the whole store."""

    def __init__(self, rows: RowReader, index: ClipIndex, options: layout.Json) -> None:
        self.grid, self._rows, self._index = rows.grid, rows, index
        self._starts, self._lengths = index.entries("start"), index.entries("length")
        self._ahead = ReadAhead(index.folder.parent, self.grid)
        self._seals = np.zeros(min(index.count, _MOST_SEALS), np.uint64).data
        """Of the clips that have been read whole, by position."""
        self.has_cmvn = is_normalised_on_reading(index.folder, options)
        if self.has_cmvn:
            self._groups, self._shifts, self._scales = map(index.entries, CMVN_COLUMNS)
            shapes = {index.column(name).shape for name in CMVN_COLUMNS[1:]}
            if shapes != {(len(self._shifts), self.grid.dims)}:
                raise Damage(index.folder, "`cmvn_shift` and `cmvn_scale` differ in shape")

    def read(self, position: int, frames: slice) -> Rows:
        skip, stop, _ = frames.indices(length := self._lengths[position])
        out = np.empty((stop - skip if stop > skip else 0, self.grid.dims), np.float32)
        self._read_into(out, position, self._starts[position], length, skip)
        self._index.watch.check()
        return out

    def batch(self, positions: list[int], crops: list[slice], pad: float, out: Any) -> Batch:
        """From a bucket, the requests of each step are in flight at once."""
        starts, lengths = self._index.values(("start", "length"), positions)
        frames = [range(length)[crop] for length, crop in zip(lengths, crops, strict=True)]
        counts = list(map(len, frames))
        shape = len(positions), max(counts), self.grid.dims
        features = np.empty(shape, np.float32) if out is None else arguments.part_of(out, shape)

        def read(clip: int) -> None:
            rows = features[clip, : counts[clip]]
            self._read_into(rows, positions[clip], starts[clip], lengths[clip], frames[clip].start)
            features[clip, counts[clip] :] = pad

        by_place = sorted(range(len(positions)), key=starts.__getitem__)
        self._ahead.announce(
            (starts[clip] + frames[clip].start, counts[clip]) for clip in by_place if counts[clip]
        )
        backend_of(self._index.folder).do_all(read, by_place)
        self._index.watch.check()
        return Batch(features, np.array(counts, np.int64))

    def _read_into(self, out: Rows, position: int, start: int, length: int, skip: int) -> None:
        seals = self._seals
        if len(out) == length and position < len(seals):
            seals[position] = self._rows.read_into(out, start, 0, seals[position])
        else:
            self._rows.read_into(out, start, skip)
        if self.has_cmvn:
            group = self._groups[position]
            out -= self._shifts[group]
            out *= self._scales[group]
