"""A finished store, as a sequence of clips."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import StoreError
from distmfcc.remote import Url
from distmfcc.store import arguments, layout, subsets
from distmfcc.store.clips import ClipIndex
from distmfcc.store.features import Batch, FeatureReader
from distmfcc.store.opening import finished_attributes, place_of
from distmfcc.store.rows import RowReader
from distmfcc.store.selection import Selection

if TYPE_CHECKING:
    from distmfcc.extraction import Extractor

Clip = SupportsIndex | str
"""A position or an id."""

__all__ = ["Batch", "Clip", "Store"]

_ALL_FRAMES = slice(None)
_OWN_COLUMNS = ("id", "length", "speaker", "source")
_MOST_CLIPS_SUMMED_FOR_REPR = 1 << 19


class _TextColumns(Mapping[str, list[str]]):
    """Reads each when it is first asked for."""

    def __init__(self, arrays: Mapping[str, str], read: Callable[[str], NDArray[Any]]) -> None:
        self._arrays, self._read = arrays, read
        self._values: dict[str, list[str]] = {}

    def __getitem__(self, name: str) -> list[str]:
        if name not in self._values:
            self._values[name] = list(self._read(self._arrays[name]))
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class Store:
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
        if not re.fullmatch(rf"{layout.INDEX_PREFIX}\d+", self.state):
            raise ValueError(f"{state!r} is not a state. The current one is {attributes['index']}.")
        rows = RowReader(self.path)
        self._index = ClipIndex(self.path / self.state, self.options)
        self._features = FeatureReader(rows, self._index, self.options)
        self._chosen: Selection | None = None

    def __len__(self) -> int:
        return self._index.count if self._chosen is None else len(self._chosen)

    def __getitem__(self, clip: Clip) -> NDArray[np.float32]:
        return self._features.read(self._locate(clip), _ALL_FRAMES)

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, clip_id: object) -> bool:
        return isinstance(clip_id, str) and self._own(self._index.find(clip_id)) is not None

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

    def position(self, clip_id: str) -> int:
        if not isinstance(clip_id, str):
            raise TypeError(f"An id is a string, not {clip_id!r:.60}.")
        position = self._own(self._index.find(clip_id))
        if position is None:
            raise self._index.no_such_id(clip_id)
        return position

    def id_at(self, position: SupportsIndex) -> str:
        return str(self._index.entries("id")[self._locate(arguments.as_position(position))])

    def metadata(self, clip: Clip) -> dict[str, Any]:
        """All that the store says of a clip. It loads no whole column."""
        return self._index.describe(self._locate(clip))

    def values(self, name: str, clips: Iterable[Clip]) -> list[Any]:
        """The `id`, `length`, `speaker` or `source` of some clips, or a column of the input's."""
        index = self._index
        arrays = index.carried | {each: each for each in _OWN_COLUMNS if each in index}
        if name not in arrays:
            raise KeyError(f"The store has no column {name!r}, only {', '.join(sorted(arrays))}.")
        return index.values([arrays[name]], self._locate_all(clips))[0]

    def speaker_numbers(self) -> tuple[list[str], NDArray[np.int32]]:
        """The speakers' names, sorted, and each clip's place among them."""
        names, numbers = self._index.speaker_numbers()
        if self._chosen is None:
            return names, numbers
        used, places = np.unique_inverse(numbers[self._chosen.positions])
        return [names[number] for number in used], places.astype(np.int32)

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
        subset._chosen = Selection(chosen)
        return subset

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path, self.state), (self._index.count, self._chosen)

    def __setstate__(self, state: tuple[int, Selection | None]) -> None:
        count, self._chosen = state
        if count != self._index.count:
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

    @cached_property
    def ids(self) -> list[str]:
        """In the input's order."""
        return list(self._read("id"))

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """The number of frames in each clip."""
        return self._read("length")

    @cached_property
    def durations(self) -> NDArray[np.float64]:
        """The seconds of audio in each clip."""
        return np.asarray(self._read("samples") / self._index.sample_rate)

    @property
    def failures(self) -> Mapping[str, str]:
        """Why each clip that is not stored failed, by id."""
        return MappingProxyType(self._index.failures)

    @cached_property
    def speakers(self) -> list[str] | None:
        """Of each clip, if the input or a `speaker_pattern` gave any."""
        return self._texts("speaker")

    @cached_property
    def sources(self) -> list[str] | None:
        """The file, archive or URL of each clip. Stores from before 0.4.0 have none."""
        return self._texts("source")

    @cached_property
    def columns(self) -> Mapping[str, list[str]]:
        """The input's own columns, such as `text`, in step with `ids`."""
        return _TextColumns(self._index.carried, self._read)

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

    def _read_statistic(self, name: str) -> NDArray[np.float64]:
        if "statistics_frames" not in self._index.attributes:
            raise StoreError(
                f"{self.path} was made before stores had statistics. To add them, run its job "
                "again with --refresh-stats."
            )
        return self._index.column(name).read_all()

    def _texts(self, column: str) -> list[str] | None:
        return list(self._read(column)) if column in self._index else None

    def _read(self, name: str) -> NDArray[Any]:
        column = self._index.column(name)
        return column.read_all() if self._chosen is None else column.take(self._chosen.positions)

    def _locate(self, clip: Clip) -> int:
        """Its position in the whole store."""
        if type(clip) is not int:
            clip = self.position(clip) if isinstance(clip, str) else arguments.as_position(clip)
        count = len(self)
        if not -count <= clip < count:
            raise arguments.no_such_clip(clip, count)
        return clip % count if self._chosen is None else self._chosen.positions.item(clip)

    def _locate_all(self, clips: Iterable[Clip]) -> list[int]:
        clips = arguments.listed(clips, "clips")
        found = iter(self._index.find_each([clip for clip in clips if isinstance(clip, str)]))
        positions = []
        for clip in clips:
            if isinstance(clip, str):
                if self._own(position := next(found)) is None:
                    raise self._index.no_such_id(clip)
            else:
                own = clip if type(clip) is int else arguments.as_position(clip)
                if own < 0:
                    raise arguments.no_such_clip(own, len(self))
                position = self._locate(own)
            positions.append(position)
        return positions

    def _own(self, position: int) -> int | None:
        """Where a clip of the whole store is in this one."""
        if position < 0:
            return None
        return position if self._chosen is None else self._chosen.find(position)
