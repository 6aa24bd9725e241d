"""The WAV files in Kaldi's archives, of which only their own headers tell the size."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from distmfcc.basics.locations import is_url, shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import ClipError
from distmfcc.sources.entries import UNKNOWN, WHOLE_FILE
from distmfcc.sources.input_file import is_file, open_input
from distmfcc.sources.manifests.audio import as_locations
from distmfcc.sources.manifests.rows import Audio, Mask, Rows

_HEADER_BYTES = 12


def with_members(rows: Rows, audio: Audio, is_member: Mask, offsets: list[int]) -> Audio:
    """Adds where the members lie. `offsets` has one for each."""
    starts = np.full(len(rows), WHOLE_FILE, np.int64)
    starts[is_member] = offsets
    sizes, mtimes = np.full((2, len(rows)), UNKNOWN, np.int64)
    members, archives = defaultdict(list), as_locations(audio["paths"].filter(is_member))
    for row, archive in zip(np.flatnonzero(is_member).tolist(), archives, strict=True):
        members[archive].append(row)
    for archive, its_rows in members.items():
        if not is_file(archive):
            raise rows.error(its_rows[0], f"{shown(archive)} is not a file. Check the path.")
        read = _read_remote if is_url(archive) else _read_local
        mtimes[its_rows], headers = read(archive, starts[its_rows].tolist())
        for row, header in zip(its_rows, headers, strict=True):
            if isinstance(header, ClipError):
                raise rows.error(row, f"{shown(archive)}: {header}.")
            if header[:4] != b"RIFF" or header[8:] != b"WAVE":
                raise rows.error(
                    row,
                    f"{shown(archive)} has no WAV file at byte {starts[row]}. "
                    "Give the .scp that was written with this archive of audio.",
                )
            sizes[row] = 8 + int.from_bytes(header[4:8], "little")
    for name, column in {"offsets": starts, "sizes": sizes, "mtimes_ns": mtimes}.items():
        audio = audio.append_column(name, [column])
    return audio


def _read_local(path: str, offsets: list[int]) -> tuple[int, Iterable[bytes]]:
    """The archive's time, and the header at each offset."""
    with open_input(path) as file:
        headers = [os.pread(file.fileno(), _HEADER_BYTES, offset) for offset in offsets]
        return os.fstat(file.fileno()).st_mtime_ns, headers


def _read_remote(url: str, offsets: list[int]) -> tuple[int, Iterator[memoryview | ClipError]]:
    from distmfcc.remote.reading import read_ranges, refusing_the_job, sizes_and_times

    def headers() -> Iterator[memoryview | ClipError]:
        with refusing_the_job(url):
            yield from read_ranges((url, offset, _HEADER_BYTES) for offset in offsets)

    return int(sizes_and_times(Packed.of_paths([url]))[1, 0]), headers()
