"""The bytes in a Parquet file's audio column."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from distmfcc.basics.locations import is_url, shown
from distmfcc.errors import JobError, RunError
from distmfcc.sources.archives.parquet_dictionary import whole_dictionary
from distmfcc.sources.entries import Blob
from distmfcc.sources.input_file import open_input

_BATCH_BYTES = 32 << 20  # each batch hands over the GIL several times
_MOST_ROWS_IN_A_BATCH = 1024
_BUFFER_BYTES = 64 << 10  # with any buffer, Arrow reads a page at a time and not a whole row group


@contextmanager
def opened(location: str) -> Iterator[tuple[Any, Any]]:
    """A ParquetFile and the file under it. Arrow reads a local one without the GIL."""
    with open_input(location) if is_url(location) else pa.OSFile(os.fsencode(location)) as source:
        file = pq.ParquetFile(
            source, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )
        yield file, source


def is_system_fault(error: Exception) -> bool:
    """Arrow reports damage as an OSError too, but one with no `strerror`."""
    return isinstance(error, MemoryError) or bool(getattr(error, "strerror", None))


def cause_of(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error) or "out of memory"
    return re.sub(r".*\[errno \d+\] ", "", text.strip().partition("\n")[0]).rstrip(". ")


class AudioColumn:
    """A column of bytes, or of structs that have `bytes`."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._metadata = file, file.metadata
        paths = file.reader.column_paths
        self._path = [name] if [name] in paths else [name, "bytes"]
        self._leaf = paths.index(self._path)
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        self.bounds = np.cumsum([0, *(group.num_rows for group in groups)])
        """The first row of each row group, and the number of rows."""

    def chunk(self, group: int) -> Any:
        return self._metadata.row_group(group).column(self._leaf)

    def batches(self, group: int) -> Iterator[Any]:
        """Arrays of a few megabytes."""
        count = int(self.bounds[group + 1] - self.bounds[group])
        rows = count * _BATCH_BYTES // max(self.chunk(group).total_uncompressed_size, 1)
        rows = min(max(rows, 1), _MOST_ROWS_IN_A_BATCH)
        for batch in self._file.iter_batches(rows, [group], [".".join(self._path)], False):
            values = batch.column(0) if len(self._path) == 1 else batch.column(0).flatten()[0]
            yield values if values.type == pa.binary() else values.cast(pa.large_binary())


def fetch(path: str, rows: NDArray[np.int64]) -> Iterator[Blob]:
    """The bytes of these ascending rows of `LOCATION#COLUMN`, in Arrow's own buffers."""
    location, _, name = path.rpartition("#")
    try:
        with opened(location) as (file, source):
            audio = AudioColumn(file, name)
            if len(rows) and rows[-1] >= audio.bounds[-1]:
                raise ValueError("it has fewer rows than it had")
            cuts = np.searchsorted(rows, audio.bounds)
            for group in np.flatnonzero(np.diff(cuts)).tolist():
                wanted = rows[cuts[group] : cuts[group + 1]] - audio.bounds[group]
                yield from _blobs(audio, source, group, wanted)
    except JobError as error:
        raise RunError(str(error).removeprefix("input: ")) from error
    except (OSError, ValueError, MemoryError, pa.ArrowException) as error:
        raise RunError(
            f"{shown(location)} can no longer be read: {cause_of(error)}. "
            "Put that right, and run the job again to go on."
        ) from error


def _blobs(audio: AudioColumn, source: Any, group: int, rows: NDArray[np.int64]) -> Iterator[Blob]:
    """`rows` count from the start of the row group."""
    problem = "it ends early"
    try:
        if whole := whole_dictionary(source, audio.chunk(group)):
            yield Blob(whole.data, whole.starts[rows], whole.sizes[rows])
            return
        for values in audio.batches(group):
            if count := int(np.searchsorted(rows, len(values))):
                yield _blob(values, rows[:count])
            rows = rows[count:] - len(values)
            if not len(rows):
                return
    except (OSError, pa.ArrowException) as error:
        if is_system_fault(error):
            raise
        problem = cause_of(error)
    nothing = np.zeros(len(rows), np.int64)
    failure = f"its Parquet row group is damaged ({problem}). Copy or download the file again"
    yield Blob(np.empty(0, np.uint8), nothing, nothing, failure)


def _blob(values: Any, rows: NDArray[np.int64]) -> Blob:
    _, offsets, data = values.buffers()
    width = np.int32 if values.type == pa.binary() else np.int64
    bounds = np.frombuffer(offsets, width, values.offset + len(values) + 1)[values.offset :]
    starts, ends = bounds[rows].astype(np.int64), bounds[rows + 1].astype(np.int64)
    return Blob(np.frombuffer(data or b"", np.uint8), starts, ends - starts)
