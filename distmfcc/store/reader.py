"""A finished store, as a sequence of clips."""

import json
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import StoreError
from distmfcc.remote import Url
from distmfcc.store import arguments, layout, subsets
from distmfcc.store.clip_list import Clip, ClipList
from distmfcc.store.clips import ClipIndex
from distmfcc.store.features import Batch, FeatureReader
from distmfcc.store.opening import finished_attributes, place_of
from distmfcc.store.rows import RowReader
from distmfcc.store.selection import Selection, select

if TYPE_CHECKING:
    from distmfcc.extraction import Extractor


__all__ = ["Batch", "Clip", "Store"]

_ALL_FRAMES = slice(None)
_MOST_CLIPS_SUMMED_FOR_REPR = 1 << 19


class Store(ClipList):
    """The features of each clip, by position or by id, as (frames, dims) float32.

    Every read checks its checksums. A store can be shared by threads, forked and pickled.
    """

    def __init__(self, path: str | os.PathLike[str] | Url, state: str | None = None) -> None:
        """`state` may name an earlier state of the store than its current one."""
        self.path = place_of(path)
        attributes = finished_attributes(self.path)
        self.options: dict[str, Any] = attributes["options"]
        """The `features`, `audio` and `store` options that made it, with every default."""
        self.state: str = state or attributes["index"]
        """The name of its index."""
        if layout.index_number(self.state) is None:
            raise ValueError(f"{state!r} is not a state. The current one is {attributes['index']}.")
        rows = RowReader(self.path)
        self._index = ClipIndex(self.path / self.state, self.options)
        self._features = FeatureReader(rows, self._index, self.options)
        self._chosen = None

    def __getitem__(self, clip: Clip) -> NDArray[np.float32]:
        return self._features.read(self._locate(clip), _ALL_FRAMES)

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        return (self[position] for position in range(len(self)))

    def read(self, clip: Clip, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        """The same as `store[clip][start:stop]`, but it reads only those frames' chunks."""
        start = arguments.whole_number(start, "`start` is a frame's number")
        if stop is not None:
            stop = arguments.whole_number(stop, "`stop` is a frame's number")
        return self._features.read(self._locate(clip), slice(start, stop))

    def batch(
        self,
        clips: Iterable[Clip],
        starts: Iterable[int] | None = None,
        frames: int | None = None,
        pad: float = 0.0,
        out: NDArray[np.float32] | None = None,
    ) -> Batch:
        """Clips padded to the longest. With `starts` and `frames`, a crop of each.

        `out` may have any shape that is large enough. The features are then a view of its start.
        """
        positions = self._locate_all(clips)
        crops = arguments.crops(starts, frames, len(positions))
        return self._features.batch(positions, crops, float(pad), out)

    def subset(
        self,
        ids: Iterable[str] | None = None,
        speakers: Iterable[str] | None = None,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
        positions: Iterable[int] | None = None,
    ) -> "Store":
        """The clips that meet every condition, in the order of `ids` or `positions` if given.

        Its `mean`, `variance`, `failures` and CMVN stay those of the whole store.
        """
        chosen = subsets.named(self._index, self._chosen, ids, positions)
        if speakers is not None:
            chosen = subsets.of_speakers(self._index, chosen, speakers)
        if min_seconds is not None or max_seconds is not None:
            chosen = subsets.lasting(self._index, chosen, min_seconds, max_seconds)
        subset = object.__new__(Store)
        subset.path, subset.options, subset.state = self.path, self.options, self.state
        subset._index, subset._features = self._index, self._features
        subset._chosen = select(chosen)
        return subset

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path, self.state), (self._checksum, self._chosen)

    def __setstate__(self, state: tuple[int, Selection | None]) -> None:
        checksum, self._chosen = state
        if checksum != self._checksum:
            raise StoreError(f"{self.path} is not the store that was pickled. Open it again.")

    def __repr__(self) -> str:
        count, hours = self._index.count, ""
        if count <= _MOST_CLIPS_SUMMED_FOR_REPR:
            with suppress(StoreError):
                hours = (
                    f", {self._read('samples').sum() / self._index.sample_rate / 3600:,.2f} hours"
                )
        clips = f"{len(self):,}" if self._chosen is None else f"{len(self):,} of {count:,}"
        kind = self.options["features"].get("kind", "features")
        return (
            f"<distmfcc.Store {str(self.path)!r}: {clips} clip{'s' * (count != 1)}{hours}, "
            f"{self.dims} dims of {kind} in {self.dtype}>"
        )

    @property
    def dims(self) -> int:
        return self._features.grid.dims

    @property
    def dtype(self) -> str:
        """The type of the values on disk. Reads give float32 whatever it is."""
        return self._features.grid.dtype

    @property
    def failures(self) -> Mapping[str, str]:
        """Why each clip that is not stored failed, by id."""
        return MappingProxyType(self._index.failures)

    @cached_property
    def mean(self) -> NDArray[np.float64]:
        """Of each column over all stored rows, before any speaker or global CMVN."""
        return self._read_statistic("mean")

    @cached_property
    def variance(self) -> NDArray[np.float64]:
        """Of the same rows, divided by their number."""
        return self._read_statistic("variance")

    def extractor(self, device: str = "auto") -> "Extractor":
        """The pipeline that made this store, for clips in memory."""
        from distmfcc.extraction import Extractor
        from distmfcc.store.serving import RoundingExtractor

        statistics = {}
        if self._features.has_cmvn:
            columns = (
                self._index.column(f"cmvn_{each}").read_all()
                for each in ("name", "frames", "shift", "scale")
            )
            groups = zip(*columns, strict=True)
            statistics = {name: (shift, scale) for name, frames, shift, scale in groups if frames}
        setup = self.options["features"], self._index.sample_rate, device, statistics
        return (
            Extractor(*setup) if self.dtype == "float32" else RoundingExtractor(*setup, self.dtype)
        )

    @cached_property
    def _checksum(self) -> int:
        """Of what it was made from, and how."""
        made = self._index.count, self._index.attributes.get("fingerprint"), self.options
        return zlib.crc32(json.dumps(made, sort_keys=True).encode())

    def _read_statistic(self, name: str) -> NDArray[np.float64]:
        if "statistics_frames" not in self._index.attributes:
            raise StoreError(
                f"{self.path} was made before stores had statistics. To add them, run its job "
                "again with --refresh-stats."
            )
        return self._index.column(name).read_all()
