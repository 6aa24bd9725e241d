"""What a repair can keep of a store."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.store import StorePath, scrub
from distmfcc.store.columns import Column
from distmfcc.store.index import PLACE_COLUMNS, Index, taken

_ESSENTIAL = {"id", "variant", "source_input", *PLACE_COLUMNS}
_NEVER_A_TIME = -1


@dataclass(frozen=True)
class Salvage:
    index: Index
    damaged: list[int]
    """The positions of the clips whose rows must be redone."""
    is_index_damaged: bool = False
    has_lost_statistics: bool = False


def salvage(folder: StorePath, on_progress: Callable[[int, int], None]) -> Salvage:
    """Reads all of an index and of its rows.

    A clip whose id or place is damaged is left out, so a listing that has it takes it for new.
    Any other damaged value is left blank.
    """
    unsound: dict[str, NDArray[np.bool_]] = {}
    dimensions: set[str] = set()

    def values_of(name: str, column: Column) -> NDArray[Any]:
        values, is_sound = column.salvage()
        if not is_sound.all():
            unsound[name] = ~is_sound
            dimensions.add(column.dimension)
        return values

    index = Index.read(folder, values_of)
    index.failures.pop("", None)
    if unsound:  # so that each input's next run describes its clips anew
        index.inputs = [each._replace(fingerprint="") for each in index.inputs]
    if has_lost_statistics := bool(dimensions & {"feature", "group"}):
        index.statistics = None
    is_lost = np.zeros(len(index), bool)
    essential = _ESSENTIAL | {"speaker"} if "cmvn_group" in index.clips else _ESSENTIAL
    for name in essential & unsound.keys():
        is_lost |= unsound[name]
    if is_lost.any():
        if "variant" in index.clips:  # a neighbour may be another speed of a lost clip
            is_next_to_lost = np.convolve(is_lost, [1, 1, 1])[1:-1] > 0
            index.clips["source_mtime_ns"][is_next_to_lost] = _NEVER_A_TIME
        index.clips = taken(index.clips, np.flatnonzero(~is_lost))

    store, starts, lengths = folder.parent, index.clips["start"], index.clips["length"]
    differing = np.flatnonzero(np.isin(starts, scrub.noted_starts(store)) & (lengths > 0))
    damaged = {*scrub.damaged_clips(store, starts, lengths, on_progress), *differing.tolist()}
    return Salvage(index, sorted(damaged), bool(unsound), has_lost_statistics)
