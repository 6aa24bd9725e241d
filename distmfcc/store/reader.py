"""A finished store, as a sequence of clips."""

import operator
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from distmfcc.errors import StoreError
from distmfcc.remote import Url
from distmfcc.store import StorePath, layout
from distmfcc.store.columns import Column, id_hash
from distmfcc.store.damage import Damage, making_sense_of
from distmfcc.store.opening import (
    CMVN_COLUMNS,
    PER_CLIP,
    column_names,
    finished_attributes,
    index_attributes,
    is_normalised_on_reading,
    place_of,
)
from distmfcc.store.rows import RowReader

if TYPE_CHECKING:
    from distmfcc.extraction import Extractor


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

    def __init__(self, path: str | os.PathLike[str] | Url, index: str | None = None) -> None:
        """`index` names an earlier state of the store than its current one."""
        self.path = place_of(path)
        attributes = finished_attributes(self.path)
        self.options: dict[str, Any] = attributes["options"]
        """The `features`, `audio` and `store` options that made it, with every default."""
        self._index = self.path / (index or attributes["index"])
        self._rows = RowReader(self.path)
        self._start = Column(self._index / "start")
        self._length = self._column("length")
        self._cmvn: list[Column] = []
        if is_normalised_on_reading(self._index, self.options):
            self._cmvn = [self._column(name) for name in CMVN_COLUMNS]
            if {column.shape for column in self._cmvn[1:]} != {(len(self._cmvn[1]), self.dims)}:
                raise Damage(self._index, "`cmvn_shift` and `cmvn_scale` differ in shape")

    def __len__(self) -> int:
        return len(self._start)

    def __getitem__(self, clip: SupportsIndex | str) -> NDArray[np.float32]:
        if isinstance(clip, str):
            position = self._find(clip)
            if position is None:
                reason = self.failures.get(clip)
                raise KeyError(f"{clip} failed: {reason}" if reason else clip)
        else:
            position = operator.index(clip)
            if not -len(self) <= position < len(self):
                raise IndexError(f"there is no clip {position} in a store of {len(self):,}")
            position %= len(self)
        rows = self._rows.read(self._start[position], self._length[position])
        if self._cmvn:
            groups, shifts, scales = self._cmvn
            rows -= shifts[groups[position]]
            rows *= scales[groups[position]]
        return rows

    def __iter__(self) -> Iterator[NDArray[np.float32]]:
        return (self[position] for position in range(len(self)))

    def __contains__(self, clip_id: object) -> bool:
        return isinstance(clip_id, str) and self._find(clip_id) is not None

    def __reduce__(self) -> tuple[type["Store"], tuple[StorePath, str]]:
        return Store, (self.path, self._index.name)

    def __repr__(self) -> str:
        return f"<distmfcc.Store {str(self.path)!r}: {len(self):,} clips of {self.dims} dims>"

    @property
    def dims(self) -> int:
        return self._rows.grid.dims

    @cached_property
    def ids(self) -> list[str]:
        """In the input's order."""
        return list(self._id.read_all())

    @cached_property
    def lengths(self) -> NDArray[np.int64]:
        """The number of frames in each clip."""
        return self._length.read_all()

    @cached_property
    def durations(self) -> NDArray[np.float64]:
        """The seconds of audio in each clip."""
        return np.asarray(self._read("samples") / self.options["audio"]["sample_rate"])

    @cached_property
    def failures(self) -> Mapping[str, str]:
        """Why each clip that is not stored failed, by id."""
        ids, reasons = self._read("failed_id"), self._read("failed_reason")
        with making_sense_of(self._index / "failed_id" / layout.METADATA):
            return MappingProxyType(dict(zip(ids, reasons, strict=True)))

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
        return _TextColumns(index_attributes(self._index).get("columns", {}), self._read)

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
            columns = map(self._read, ("cmvn_name", "cmvn_frames", "cmvn_shift", "cmvn_scale"))
            groups = zip(*columns, strict=True)
            statistics = {name: (shift, scale) for name, frames, shift, scale in groups if frames}
        rate = self.options["audio"]["sample_rate"]
        return Extractor(self.options["features"], rate, device, statistics)

    def _read_statistic(self, name: str) -> NDArray[np.float64]:
        if "statistics_frames" not in index_attributes(self._index):
            raise StoreError(
                f"{self.path} was made before stores had statistics. To add them, run its job "
                "again with --refresh-stats."
            )
        return self._read(name)

    @cached_property
    def _sorted_hashes(self) -> NDArray[np.uint32]:
        return self._read("hash")

    @cached_property
    def _id(self) -> Column:
        return self._column("id")

    @cached_property
    def _hash_position(self) -> Column:
        return self._column("hash_position")

    def _texts(self, column: str) -> list[str] | None:
        return list(self._read(column)) if column in column_names(self._index) else None

    def _read(self, column: str) -> NDArray[Any]:
        return self._column(column).read_all()

    def _column(self, name: str) -> Column:
        column = Column(self._index / name)
        if column.dimension in PER_CLIP and len(column) != len(self):
            raise Damage(self._index, f"`start` and `{name}` differ in length")
        return column

    def _find(self, clip_id: str) -> int | None:
        hashes, wanted = self._sorted_hashes, np.uint32(id_hash(clip_id))
        for rank in range(hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")):
            position: int = self._hash_position[rank]
            if self._id[position] == clip_id:
                return position
        return None
