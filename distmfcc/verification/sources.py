"""Whether the source of a stored clip can be read again, as it was. A store's paths are foreign."""

import os
import re
import stat

import numpy as np

from distmfcc.basics.locations import is_url
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.sources.clips import COMMAND_SOURCE
from distmfcc.sources.entries import WHOLE_FILE, Access
from distmfcc.sources.origins import Origins, column_of, have_exact_times

NO_SOURCE = "the store is from before 0.4.0, and names no source"
COMMAND = "the source is a command, which is never run from a store"
INEXACT = "the segment was stored before 0.5.0, without its exact times"
GONE = "the source is gone, or may not be read"
NO_ANSWER = "the URL is gone, may not be read, or needs a signature, which a store never keeps"
OUT_OF_REACH = "the source's server or bucket cannot be reached"
NOT_A_FILE = "the source is not a regular file"
CHANGED = "the source's size or time has changed"

_PARQUET = re.compile(rb"\.parquet#[^/]*\Z", re.IGNORECASE)

_Status = tuple[int, int] | str
"""Bytes and nanoseconds, or why there are none."""


def with_access(origins: Origins) -> Origins:
    """Stores from before 0.5.0 do not say how a source is read, but its name does."""
    access = column_of(origins, "source_access").copy()
    offsets = column_of(origins, "source_offset")
    for at, source in enumerate(origins["source"]):
        if source.decode() == COMMAND_SOURCE:
            access[at] = Access.COMMAND
        elif access[at] == Access.LOCAL and offsets[at] != WHOLE_FILE and _PARQUET.search(source):
            access[at] = Access.PARQUET
        elif access[at] == Access.LOCAL and is_url(source.decode()):
            access[at] = Access.REMOTE
    return origins | {"source_access": access}


class Sources:
    def __init__(self) -> None:
        self._out_of_reach: set[str] = set()
        """Each is tried once, since giving up on one takes a minute."""

    def obstacles(self, origins: Origins) -> list[str | None]:
        """Why each clip cannot be recomputed, if it cannot."""
        sizes, times, access, offsets = (
            column_of(origins, f"source_{name}")
            for name in ("size", "mtime_ns", "access", "offset")
        )
        is_exact = have_exact_times(origins)
        places = [
            source.decode().rpartition("#")[0] if how == Access.PARQUET else source.decode()
            for source, how in zip(origins["source"], access, strict=True)
        ]
        is_read = np.isin(access, [Access.LOCAL, Access.REMOTE, Access.PARQUET])
        statuses = self._statuses({places[at] for at in np.flatnonzero(is_read & is_exact)})

        def obstacle(at: int) -> str | None:
            if not is_read[at]:
                return COMMAND
            if not places[at]:
                return NO_SOURCE
            if not is_exact[at]:
                return INEXACT
            if isinstance(status := statuses[places[at]], str):
                return status
            is_same_size = offsets[at] != WHOLE_FILE or status[0] == sizes[at]
            return None if is_same_size and status[1] == times[at] else CHANGED

        return list(map(obstacle, range(len(places))))

    def _statuses(self, places: set[str]) -> dict[str, _Status]:
        found = {place: _file_status(place) for place in places if not is_url(place)}
        by_server: dict[str, list[str]] = {}
        for url in filter(is_url, places):
            by_server.setdefault("/".join(url.split("/")[:3]), []).append(url)
        for server, urls in by_server.items():
            from distmfcc.remote.reading import sizes_and_times

            found |= dict.fromkeys(urls, OUT_OF_REACH)
            if server not in self._out_of_reach:
                try:
                    answers = zip(urls, *sizes_and_times(Packed.of(urls)).tolist(), strict=True)
                    found |= {
                        url: (size, time) if size else NO_ANSWER for url, size, time in answers
                    }
                except JobError:
                    self._out_of_reach.add(server)
        return found


def _file_status(path: str) -> _Status:
    try:
        status = os.stat(path)
    except OSError:
        return GONE
    if not stat.S_ISREG(status.st_mode):
        return NOT_A_FILE
    return status.st_size, max(status.st_mtime_ns, 0)
