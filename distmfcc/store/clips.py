"""What an index says of each clip, read only as far as it is asked for."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.sources.segments import JOBS_CHANNEL, TO_THE_END
from distmfcc.store import StorePath, layout
from distmfcc.store.columns import Column, id_hash
from distmfcc.store.damage import Damage, making_sense_of
from distmfcc.store.opening import PER_CLIP, column_names, index_attributes


class ClipIndex:
    """A store and its subsets share one. Positions are those of the whole store."""

    def __init__(self, folder: StorePath, options: layout.Json) -> None:
        self.folder, self._options = folder, options
        self._columns = {"start": Column(folder / "start")}
        self.count = len(self._columns["start"])

    def __getitem__(self, name: str) -> Column:
        if name not in self._columns:
            column = Column(self.folder / name)
            if column.dimension in PER_CLIP and len(column) != self.count:
                raise Damage(self.folder, f"`start` and `{name}` differ in length")
            self._columns[name] = column
        return self._columns[name]

    def __contains__(self, name: str) -> bool:
        return name in self._names

    @cached_property
    def attributes(self) -> layout.Json:
        return index_attributes(self.folder)

    @property
    def carried(self) -> dict[str, str]:
        """The array of each of the input's own columns."""
        return dict(self.attributes.get("columns", {}))

    @cached_property
    def failures(self) -> dict[str, str]:
        ids, reasons = self["failed_id"].read_all(), self["failed_reason"].read_all()
        with making_sense_of(self.folder / "failed_id" / layout.METADATA):
            return dict(zip(ids, reasons, strict=True))

    def find(self, clip_id: str) -> int | None:
        hashes, wanted = self._sorted_hashes, np.uint32(id_hash(clip_id))
        for rank in range(hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")):
            position: int = self["hash_position"][rank]
            if self["id"][position] == clip_id:
                return position
        return None

    def describe(self, position: int) -> dict[str, Any]:
        def value(name: str, if_absent: Any = None) -> Any:
            return self[name][position] if name in self else if_absent

        audio = self._options["audio"]
        speeds, end = audio.get("speeds", [1.0]), value("source_end", TO_THE_END)
        one_of_each, speed = divmod(value("variant", 0), len(speeds))
        channel = value("source_channel", JOBS_CHANNEL)
        if channel == JOBS_CHANNEL:
            channel = one_of_each if audio.get("channel") == "each" else audio.get("channel")
        return {
            "id": self["id"][position],
            "frames": self["length"][position],
            "seconds": self["samples"][position] / audio["sample_rate"],
            "speaker": value("speaker"),
            "source": value("source"),
            "start_seconds": value("source_start", 0.0),
            "end_seconds": None if end == TO_THE_END else end,
            "channel": channel if isinstance(channel, int) and channel >= 0 else None,
            "speed": speeds[speed],
            "columns": {name: self[array][position] for name, array in self.carried.items()},
        }

    @cached_property
    def _sorted_hashes(self) -> NDArray[np.uint32]:
        return self["hash"].read_all()

    @cached_property
    def _names(self) -> list[str]:
        return column_names(self.folder)
