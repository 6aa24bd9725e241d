"""Some lines of a manifest, whose fields are held in Arrow's arrays."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from distmfcc.basics.locations import shown
from distmfcc.errors import JobError
from distmfcc.sources.arrow import packed
from distmfcc.sources.entries import Entries
from distmfcc.sources.manifests.text import Block, line_error, read_blocks
from distmfcc.sources.segments import JOBS_CHANNEL, TO_THE_END, Segments

Strings: TypeAlias = Any
"""An Arrow array of them."""
Audio: TypeAlias = Any
"""An Arrow table of `paths` and `access`, and perhaps `offsets`, `sizes` and `mtimes_ns`."""
Mask: TypeAlias = NDArray[np.bool_]


@dataclass(frozen=True)
class Rows:
    origin: str
    lines: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, which: Any) -> "Rows":
        return Rows(self.origin, self.lines[which])

    def error(self, row: int, problem: str) -> JobError:
        return line_error(self.origin, int(self.lines[row]), problem)

    def refuse(self, is_bad: Any, problem: str | Callable[[int], str]) -> None:
        """Raises for the first bad row, if there is one."""
        if (is_bad := np.asarray(is_bad)).any():
            row = int(is_bad.argmax())
            raise self.error(row, problem if isinstance(problem, str) else problem(row))

    def entries(
        self, ids: Strings, audio: Audio, segments: Segments | None, columns: Mapping[str, Strings]
    ) -> Entries:
        ids = without_credentials(ids)
        self.refuse(is_empty(ids), "the id is empty. Give the clip one.")
        numbers = {name: audio[name].to_numpy() for name in audio.column_names if name != "paths"}
        if not numbers["access"].any():
            del numbers["access"]
        return Entries(
            self.origin,
            packed(ids),
            packed(audio["paths"]),
            self.lines,
            segments=None if segments is None or _are_whole(segments) else segments,
            columns={name: packed(each) for name, each in columns.items()},
            **numbers,
        )


def split_lines(block: Block) -> tuple[Rows, Strings]:
    """Those that are not blank, with no space around them."""
    lines = pc.utf8_trim_whitespace(pc.split_pattern(strings([block.text]), "\n").flatten())
    kept = np.flatnonzero(~is_empty(lines))
    return Rows(block.origin, block.first_line + kept), lines.take(kept)


def read_lines(location: str) -> Iterator[tuple[Rows, Strings]]:
    return (each for each in map(split_lines, read_blocks(location)) if len(each[0]))


def strings(values: Any) -> Strings:
    return pa.array(values, pa.string())


def joined(*parts: Strings | str) -> Strings:
    return pc.binary_join_element_wise(*parts, "")


def is_empty(values: Strings) -> Mask:
    return np.asarray(np.asarray(pc.binary_length(values)) == 0)


def may_hold(values: Strings, *parts: str) -> bool:
    """False if none has any of the parts. Far quicker than asking each string."""
    data = values.buffers()[2].to_pybytes()
    return any(part.encode() in data for part in parts)


def matches(values: Strings, pattern: str) -> Mask:
    return np.asarray(pc.match_substring_regex(values, pattern))


def changed(values: Strings, where: Mask, change: Callable[[str], str]) -> Strings:
    """For the rare strings that take Python."""
    if not where.any():
        return values
    new = strings([change(each) for each in values.filter(where).to_pylist()])
    return pc.replace_with_mask(values, pa.array(where), new)


def without_credentials(locations: Strings) -> Strings:
    if not may_hold(locations, "@", "?", "#"):
        return locations
    where = matches(locations, "://.*[@?#]")
    return changed(locations, where, shown)


def _are_whole(segments: Segments) -> bool:
    is_whole = (segments["start"] == 0) & (segments["extent"] == TO_THE_END)
    return bool((is_whole & (segments["channel"] == JOBS_CHANNEL)).all())
