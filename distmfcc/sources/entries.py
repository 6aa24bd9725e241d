"""What the reader of each input format is given, and what it gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.packed import Packed
from distmfcc.sources.segments import Segments

WHOLE_FILE = -1
"""In place of an offset."""
UNKNOWN = -1
"""In place of a size or a time that the listing is to find out."""

MAX_COLUMNS = 256

TABLE_ROLES = ("path", "id", "start", "end", "duration", "channel", "speaker", "text")
"""The meanings that a table's columns can have."""


class Access(IntEnum):
    """How a worker gets at a recording's bytes."""

    LOCAL = 0
    """An absolute path. With an offset, `size` bytes from there on."""
    REMOTE = 1
    """The same for a URL."""
    COMMAND = 2
    """What a shell command prints."""
    PARQUET = 3
    """`LOCATION#COLUMN`, with the row for an offset and an estimate for a size."""


@dataclass(frozen=True)
class ReadOptions:
    """The part of a job that readers need."""

    ids: str = "path"
    columns: Mapping[Any, str] = field(default_factory=dict)
    """The input's own name for any of path, audio, id, start, end, speaker, text and so on."""
    audio_root: str | None = None
    """The folder or URL that a manifest's relative paths start from."""
    allow_commands: bool = False
    sample_rate: int = 16_000


@dataclass(frozen=True)
class Entries:
    """Some consecutive clips of an input, up to about 100,000. None stands for the usual."""

    origin: str
    """The manifest or archive that names them, as it may be shown. Empty for loose files."""
    ids: Packed
    paths: Packed
    lines: NDArray[np.int64] | None = None
    """In `origin`, counted from 1."""
    access: NDArray[np.uint8] | None = None
    offsets: NDArray[np.int64] | None = None
    sizes: NDArray[np.int64] | None = None
    mtimes_ns: NDArray[np.int64] | None = None
    """An entry with an offset must have these two; for others both may be UNKNOWN."""
    is_tied: NDArray[np.bool_] | None = None
    """Whether reading it apart from the entry before repeats work, as within a row group."""
    segments: Segments | None = None
    columns: Mapping[str, Packed] = field(default_factory=dict)
    """Text for the store, empty where a clip has none. `speaker` and `text` mean what they say."""

    def __len__(self) -> int:
        return len(self.ids)


class Blob(NamedTuple):
    """The bytes of some consecutive recordings, which a worker has fetched."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
    failure: str | None = None
    """Why none of them could be read. Their sizes are then 0."""
