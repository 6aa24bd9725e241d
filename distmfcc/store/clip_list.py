"""The clips of a store or a subset: all but their features."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import NDArray

from distmfcc.store import arguments
from distmfcc.store.clips import ClipIndex
from distmfcc.store.selection import Selection

Clip = SupportsIndex | str
"""A position or an id."""

_OWN_COLUMNS = ("id", "length", "speaker", "source")
WHERE_TEXT_COMES_FROM = (
    "Text comes from a manifest or an archive as the job's input, or from LibriSpeech's "
    "transcripts. If a manifest has another name for it, set `columns: {text: NAME}` in the job."
)
_OWNERS = ("store.", "input.")


def two_meanings(name: str) -> str:
    return f"Both the store and its input have a {name!r}. Say 'store.{name}' or 'input.{name}'."


class _TextColumns(Mapping[str, list[str]]):
    """Reads each when it is first asked for."""

    def __init__(self, arrays: Mapping[str, str], read: Callable[[str], NDArray[Any]]) -> None:
        self._arrays, self._read = arrays, read
        self._values: dict[str, list[str]] = {}

    def __getitem__(self, name: str) -> list[str]:
        if name not in self._arrays:
            hint = f" {WHERE_TEXT_COMES_FROM}" * (name == "text")
            known = ", ".join(self._arrays) or "none"
            raise KeyError(f"The input gave no column {name!r}. It gave: {known}.{hint}")
        if name not in self._values:
            self._values[name] = list(self._read(self._arrays[name]))
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


class ClipList:
    _index: ClipIndex
    _chosen: Selection | None
    """None stands for all, in the store's order."""

    def __len__(self) -> int:
        return self._index.count if self._chosen is None else len(self._chosen)

    def __contains__(self, clip_id: object) -> bool:
        return isinstance(clip_id, str) and self._own(self._index.find(clip_id)) is not None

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
        """The `id`, `length`, `speaker` or `source` of some clips, or a column of the input's.

        "store.source" and "input.source" say which is meant, where both have that name.
        """
        arrays = self._arrays_by_name
        if name not in arrays:
            if f"input.{name}" in arrays:
                raise KeyError(two_meanings(name))
            names = sorted(each.partition(".")[2] for each in arrays if each.startswith(_OWNERS))
            known = ", ".join(dict.fromkeys(names))
            raise KeyError(f"The store has no column {name!r}, only {known}.")
        return self._index.values([arrays[name]], self._locate_all(clips))[0]

    @cached_property
    def _arrays_by_name(self) -> dict[str, str]:
        """Without the plain names that could mean two."""
        carried = self._index.carried
        own = {name: name for name in _OWN_COLUMNS if name in self._index}
        arrays = {
            name: array for name, array in (own | carried).items() if own.get(name, array) == array
        }
        for owner, columns in zip(_OWNERS, (own, carried), strict=True):
            arrays |= {owner + name: array for name, array in columns.items()}
        return arrays

    def speaker_numbers(self) -> tuple[list[str], NDArray[np.int32]]:
        """The speakers' names, sorted, and each clip's place among them."""
        names, numbers = self._index.speaker_numbers()
        if self._chosen is None:
            return names, numbers
        used, places = np.unique_inverse(numbers[self._chosen.positions])
        return [names[number] for number in used], places.astype(np.int32)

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
        return clip % count if self._chosen is None else self._chosen[clip % count]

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
