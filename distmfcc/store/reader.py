"""A finished store, as a sequence of clips."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import StoreError
from distmfcc.remote import Url
from distmfcc.store.clips import ClipIndex
from distmfcc.store.columns import Column
from distmfcc.store.damage import Damage
from distmfcc.store.opening import (
    CMVN_COLUMNS,
    finished_attributes,
    is_normalised_on_reading,
    place_of,
)
from distmfcc.store.rows import RowReader

if TYPE_CHECKING:
    from distmfcc.extraction import Extractor

Clip = SupportsIndex | str
"""A position or an id."""


class Batch(NamedTuple):
    features: NDArray[np.float32]
    """(clips, longest, dims)"""
    lengths: NDArray[np.int64]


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
        self._rows = RowReader(self.path)
        self._index = index = ClipIndex(self.path / self.state, self.options)
        self._start, self._length = index["start"], index["length"]
        self._chosen: NDArray[np.int64] | None = None
        self._cmvn: list[Column] = []
        if is_normalised_on_reading(index.folder, self.options):
            self._cmvn = [index[name] for name in CMVN_COLUMNS]
            if {column.shape for column in self._cmvn[1:]} != {(len(self._cmvn[1]), self.dims)}:
                raise Damage(index.folder, "`cmvn_shift` and `cmvn_scale` differ in shape")

    def __len__(self) -> int:
        return self._index.count if self._chosen is None else len(self._chosen)

    def __getitem__(self, clip: Clip) -> NDArray[np.float32]:
        return self.read(clip)

    def read(self, clip: Clip, start: int = 0, stop: int | None = None) -> NDArray[np.float32]:
        """The same as `store[clip][start:stop]`, but it reads only those frames' chunks."""
        position = self._locate(clip)
        start, stop, _ = slice(start, stop).indices(self._length[position])
        rows = self._rows.read(self._start[position], max(0, stop - start), start)
        if self._cmvn:
            groups, shifts, scales = self._cmvn
            rows -= shifts[groups[position]]
            rows *= scales[groups[position]]
        return rows

    def batch(
        self,
        clips: Iterable[Clip],
        starts: Iterable[int] | None = None,
        frames: int | None = None,
        pad: float = 0.0,
        out: NDArray[np.float32] | None = None,
    ) -> Batch:
        """Clips padded to the longest. With `starts` and `frames`, a crop of each."""
        clips = list(clips)
        firsts = [0] * len(clips) if starts is None else starts
        parts = [
            self.read(clip, start, None if frames is None else start + frames)
            for clip, start in zip(clips, firsts, strict=True)
        ]
        lengths = np.array([len(part) for part in parts], np.int64)
        shape = len(parts), int(lengths.max()), self.dims
        if out is None:
            features = np.empty(shape, np.float32)
        else:
            features = out.reshape(-1)[: np.prod(shape)].reshape(shape)
        for padded, part in zip(features, parts, strict=True):
            padded[: len(part)], padded[len(part) :] = part, pad
        return Batch(features, lengths)

    def position(self, clip_id: str) -> int:
        position = self._find(clip_id)
        if position is None:
            reason = self.failures.get(clip_id)
            raise KeyError(f"{clip_id} failed: {reason}" if reason else clip_id)
        return position

    def id_at(self, position: SupportsIndex) -> str:
        return str(self._index["id"][self._locate(position)])

    def metadata(self, clip: Clip) -> dict[str, Any]:
        return self._index.describe(self._locate(clip))

    def subset(
        self,
        ids: Iterable[str] | None = None,
        speakers: Iterable[str] | None = None,
        min_seconds: float | None = None,
        max_seconds: float | None = None,
        positions: Iterable[int] | None = None,
    ) -> "Store":
        """The clips that meet every condition."""
        chosen = np.arange(len(self))
        if ids is not None or positions is not None:
            wanted = map(self.position, ids) if ids is not None else positions
            chosen = chosen[
                np.fromiter(wanted or (), np.int64) if positions is None else list(positions)
            ]
        if speakers is not None:
            chosen = chosen[np.isin(self.speakers or [], list(speakers))[chosen]]
        if min_seconds is not None:
            chosen = chosen[self.durations[chosen] >= min_seconds]
        if max_seconds is not None:
            chosen = chosen[self.durations[chosen] <= max_seconds]
        subset = Store(self.path, self.state)
        subset._chosen = chosen if self._chosen is None else self._chosen[chosen]
        return subset

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, clip_id: object) -> bool:
        return isinstance(clip_id, str) and self._find(clip_id) is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return Store, (self.path, self.state), {"_chosen": self._chosen}

    def __repr__(self) -> str:
        return f"<distmfcc.Store {str(self.path)!r}: {len(self):,} clips of {self.dims} dims>"

    @property
    def dims(self) -> int:
        return self._rows.grid.dims

    @property
    def dtype(self) -> str:
        """The type of the values on disk. Reads give float32 whatever it is."""
        return self._rows.grid.dtype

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
        return np.asarray(self._read("samples") / self.options["audio"]["sample_rate"])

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

        statistics = {}
        if self._cmvn:
            columns = (
                self._index[f"cmvn_{each}"].read_all()
                for each in ("name", "frames", "shift", "scale")
            )
            groups = zip(*columns, strict=True)
            statistics = {name: (shift, scale) for name, frames, shift, scale in groups if frames}
        rate = self.options["audio"]["sample_rate"]
        return Extractor(self.options["features"], rate, device, statistics)

    def _read_statistic(self, name: str) -> NDArray[np.float64]:
        if "statistics_frames" not in self._index.attributes:
            raise StoreError(
                f"{self.path} was made before stores had statistics. To add them, run its job "
                "again with --refresh-stats."
            )
        return self._index[name].read_all()

    def _texts(self, column: str) -> list[str] | None:
        return list(self._read(column)) if column in self._index else None

    def _read(self, name: str) -> NDArray[Any]:
        column = self._index[name]
        return column.read_all() if self._chosen is None else column.take(self._chosen)

    def _locate(self, clip: Clip) -> int:
        """Its position in the whole store."""
        position = self.position(clip) if isinstance(clip, str) else operator.index(clip)
        if not -len(self) <= position < len(self):
            raise IndexError(f"there is no clip {position} in a store of {len(self):,}")
        return position % len(self) if self._chosen is None else self._chosen.item(position)

    def _find(self, clip_id: str) -> int | None:
        position = self._index.find(clip_id)
        if position is None or self._chosen is None:
            return position
        return next(iter(np.flatnonzero(self._chosen == position).tolist()), None)
