"""Reads every file of an index, and keeps what further checks need."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.packed import Packed, PackedBuilder
from distmfcc.store import StorePath, layout
from distmfcc.store.columns import Column
from distmfcc.store.damage import Damage
from distmfcc.store.index import BASIC_COLUMNS
from distmfcc.store.opening import PER_CLIP, column_names

ALWAYS = (*BASIC_COLUMNS, "hash", "hash_position")

_KINDS = {
    "id": ("clip", "string"),
    "start": ("clip", "int64"),
    "length": ("clip", "int64"),
    "samples": ("clip", "int64"),
    "variant": ("clip", "int64"),
    "hash": ("hash_rank", "uint32"),
    "hash_position": ("hash_rank", "int64"),
    "failed_id": ("failure", "string"),
    "failed_reason": ("failure", "string"),
    "mean": ("feature", "float64"),
    "variance": ("feature", "float64"),
    "cmvn_group": ("clip", "int64"),
    "cmvn_name": ("group", "string"),
    "cmvn_frames": ("group", "int64"),
    "cmvn_shift": ("group", "float32"),
    "cmvn_scale": ("group", "float32"),
}
_KEPT = ("start", "length", "samples", "hash", "hash_position", "cmvn_group")


class CheckedColumns:
    def __init__(self, index: StorePath, required: set[str], dims: int | None) -> None:
        self._index = index
        self.faults: list[str] = []
        self.damaged_chunks = 0
        """The faults that a repair can mend."""
        self.lost: dict[str, list[tuple[slice, str]]] = {}
        """The entries of each column that cannot be read, and why."""
        self.columns: dict[str, Column] = {}
        """Those whose metadata is sound."""
        for name in sorted({*column_names(index), *ALWAYS, *required}):
            self._open(name)
        self.lengths = self._agree_on_lengths(dims)
        """Of the dimensions."""
        self.count = self.lengths.get("clip", 0)
        self.values: dict[str, NDArray[Any]] = {
            name: np.zeros(self.count, _KINDS[name][1]) for name in _KEPT
        }
        """With 0 for what is lost."""
        self.ids = Packed.from_data(bytes(self.count))
        for name, column in self.columns.items():
            self._read(name, column)

    def is_sound(self, *names: str) -> NDArray[np.bool_]:
        """For each clip, whether its entries of these columns can be read."""
        sound = np.ones(self.count, bool)
        for name in names:
            for place, _ in self.lost.get(name, ()):
                sound[place] = False
        return sound

    def name_of(self, position: int) -> str:
        return self.ids[position].decode() or f"(clip {position})"

    def _open(self, name: str) -> None:
        try:
            column = Column(self._index / name)
        except Damage as damage:
            self._lose(name, slice(None), damage)
            return
        self.columns[name] = column
        kind = column.dimension, column.data_type
        if _KINDS.get(name, kind) != kind or (name in _KEPT and len(column.shape) > 1):
            self._distrust(name, f"it holds {column.data_type} by {column.dimension}")

    def _agree_on_lengths(self, dims: int | None) -> dict[str, int]:
        """What most columns of a dimension say is taken to be right."""
        dimensions = {
            name: "clip" if column.dimension in PER_CLIP else column.dimension
            for name, column in self.columns.items()
        }
        votes = Counter((dimensions[name], len(column)) for name, column in self.columns.items())
        lengths = dict(vote for vote, _ in reversed(votes.most_common()))
        lengths |= {"feature": dims} if dims else {}
        for name, column in list(self.columns.items()):
            width = (lengths.get("feature", each) for each in column.shape[1:])
            if (shape := (lengths[dimensions[name]], *width)) != column.shape:
                self._distrust(name, f"its shape is {list(column.shape)}, not {list(shape)}")
        return lengths

    def _read(self, name: str, column: Column) -> None:
        ids = PackedBuilder()
        for place, chunk in column.chunks():
            if isinstance(chunk, Damage):
                self._lose(name, place, chunk)
                self.damaged_chunks += 1
                chunk = np.zeros(place.stop - place.start, "U1" if name == "id" else int)
            if name == "id":
                ids.add(Packed.of(chunk.tolist()))
            elif name in _KEPT:
                self.values[name][place] = chunk
        if name == "id":
            self.ids = ids.finish()

    def _distrust(self, name: str, cause: str) -> None:
        del self.columns[name]
        self._lose(name, slice(None), Damage(self._index / name / layout.METADATA, cause))

    def _lose(self, name: str, place: slice, damage: Damage) -> None:
        self.faults.append(damage.within(self._index.parent))
        self.lost.setdefault(name, []).append((place, self.faults[-1]))
