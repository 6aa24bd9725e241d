"""The index of a store or a subset, for those who go through all its clips once."""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.recipe import Recipe, build_recipe
from distmfcc.options import AudioOptions, FeatureOptions
from distmfcc.remote import Url
from distmfcc.store import layout
from distmfcc.store.damage import making_sense_of
from distmfcc.store.reader import Store

StoreLike = Store | str | os.PathLike[str] | Url
Block = dict[str, NDArray[Any]]
"""Some clips' entries in the index's arrays, and under POSITION their own in the whole store."""
POSITION = "#position"
"""No array can have this name."""

_BLOCK_CLIPS = 1 << 14
_BATCH_VALUES = 1 << 23
_BATCH_CLIPS = 256


class Table:
    def __init__(self, store: StoreLike) -> None:
        self.store = store if isinstance(store, Store) else Store(store)
        self.index, chosen = self.store._index, self.store._chosen
        self._chosen = None if chosen is None else chosen.positions.astype(np.int64)
        with making_sense_of(self.store.path / layout.METADATA):
            # An option that an older release lacked had its default.
            self.features = FeatureOptions(**self.store.options["features"])
            self.audio = AudioOptions(**self.store.options["audio"])

    @cached_property
    def recipe(self) -> Recipe:
        return build_recipe(self.features, self.audio.sample_rate)

    @property
    def is_subset(self) -> bool:
        return self._chosen is not None

    @cached_property
    def labels(self) -> dict[str, str]:
        """The array of the speakers, and of each of the input's own columns."""
        return ({"speaker": "speaker"} if "speaker" in self.index else {}) | self.index.carried

    @property
    def inputs(self) -> list[str]:
        """The locations that its jobs have read. A store from before 0.5.0 has none."""
        with making_sense_of(self.index.folder / layout.METADATA):
            inputs = self.index.attributes.get("inputs", [])
            return [location for each in inputs for location in each["locations"]]

    def whole(self, array: str) -> NDArray[Any]:
        column = self.index.column(array)
        return column.read_all() if self._chosen is None else column.take(self._chosen)

    def blocks(self, *arrays: str) -> Iterator[Block]:
        """With those of these arrays that the index has."""
        arrays = tuple(filter(self.index.__contains__, arrays))
        if self._chosen is None:
            count, parts = self.index.count, [self.index.column(a).sound_chunks() for a in arrays]
            size = self.index.column("start").chunk_length
            positions = (np.arange(at, min(at + size, count)) for at in range(0, count, size))
        else:  # each block of a shuffled subset would otherwise read every chunk
            bounds = range(_BLOCK_CLIPS, len(self._chosen), _BLOCK_CLIPS)
            parts = [iter(np.split(self.whole(array), bounds)) for array in arrays]
            positions = (each for each in np.split(self._chosen, bounds))
        for block in zip(positions, *parts, strict=True):
            yield dict(zip((POSITION, *arrays), block, strict=True))

    def clips(self, places: list[int]) -> Iterator[NDArray[np.float32]]:
        """The features at these positions of `store`. From a bucket, many are fetched at once."""
        if not isinstance(self.store.path, Url):
            yield from map(self.store.read, places)
            return
        for group in self._batches(places):
            features, lengths = self.store.batch(group)
            yield from (padded[:length] for padded, length in zip(features, lengths, strict=True))

    def _batches(self, places: list[int]) -> Iterator[list[int]]:
        group: list[int] = []
        longest = 0
        for place, size in zip(places, self.store.lengths[places] * self.store.dims, strict=True):
            longest = max(longest, size)
            if group and (len(group) == _BATCH_CLIPS or len(group) * longest > _BATCH_VALUES):
                yield group
                group, longest = [], size
            group.append(place)
        if group:
            yield group
