"""The members of a tar, with the content of those that are text."""

import posixpath
import re
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.formats import AUDIO_EXTENSIONS, SIGNATURE_BYTES
from distmfcc.basics.importing import without_collections
from distmfcc.basics.locations import is_url, shown
from distmfcc.errors import JobError
from distmfcc.remote.threads import in_flight
from distmfcc.sources.archives import Archive
from distmfcc.sources.archives import tar_headers as headers
from distmfcc.sources.input_file import open_input

_BYTES_WORTH_COMPILING = 200 << 20
_MEMBERS_AT_A_TIME, _REMOTE_MEMBERS_AT_A_TIME = 8192, 64
_MAX_LINKS_IN_A_ROW = 40
_AGAIN = "Copy or download it again"
_PROBLEMS = {
    headers.TRUNCATED: f"the archive is truncated. {_AGAIN}",
    headers.DAMAGED: f"a header is damaged, or this is not a tar archive. {_AGAIN}",
    headers.BLANK: f"over {headers.MAX_PADDING_BYTES >> 20} MiB of zeros follow, as in an "
    f"unfinished download. {_AGAIN}",
    headers.SCATTERED: "a member is sparse or spans volumes. Pack it again without -S and -M",
    headers.OVERSIZED: f"a name has {headers.MAX_NAME_BYTES} bytes or more, or a header over "
    f"{headers.MAX_TEXT_BYTES >> 20} MiB. Pack it again with shorter names and no attributes",
    headers.UNREADABLE: "reading failed, or the archive has just shrunk. Check it and its disk",
}
_COMPRESSORS = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9]1AY",
    "xz": rb"\xfd7zXZ",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "lz4": rb"\x04\x22\x4d\x18",
}


@dataclass(frozen=True)
class Members:
    """A link stands for its target."""

    origin: str
    keys: list[bytes]
    """Each one's path, up to the first dot of its file name."""
    fields: list[bytes]
    """The rest, with that dot."""
    texts: list[bytes]
    kinds: NDArray[np.int64]
    offsets: NDArray[np.int64]
    sizes: NDArray[np.int64]
    heads: NDArray[np.uint8]

    def name(self, member: int) -> bytes:
        return self.keys[member] + self.fields[member]

    def refusal(self, member: int, problem: str) -> JobError:
        return JobError(f"input: {self.origin}, member {spelt(self.name(member))}: {problem}.")


def spelt(name: bytes) -> str:
    return name.decode(errors="backslashreplace")


def extension_of(field: bytes) -> str:
    return "." + spelt(field).rpartition(".")[2].lower()


def members_of(archives: list[Archive]) -> Iterator[Members]:
    """Of each in turn. Compiled code does the work if these archives repay loading it."""
    compiled, abandoned = None, threading.Event()
    if sum(each.size for each in archives if not is_url(each.location)) > _BYTES_WORTH_COMPILING:
        with suppress(JobError), without_collections():  # if Numba is switched off, Python will do
            from distmfcc.sources.archives import tar_compiled

            compiled = tar_compiled.walk

    def read(archive: Archive) -> Members:
        try:
            with open_input(archive.location) as file:
                if compiled and not is_url(archive.location):
                    return _listed(archive, file, compiled, file.fileno(), abandoned)
                return _listed(archive, file, headers.walk, file, abandoned)
        except OSError as error:
            raise JobError(
                f"input: {shown(archive.location)} cannot be read: {error.strerror}. Try again."
            ) from error

    try:
        yield from in_flight(read, archives)
    finally:
        abandoned.set()  # or a refusal would wait for the downloads of the other archives


def _listed(
    archive: Archive, file: BinaryIO, walk: Any, source: Any, abandoned: threading.Event
) -> Members:
    origin = shown(archive.location)
    window, out = (np.empty(count * headers.WINDOW_BYTES, np.uint8) for count in (1, 2))
    all_rows, all_heads, strings = [], [], []
    stop, at = headers.FULL, 0
    step = _REMOTE_MEMBERS_AT_A_TIME if is_url(archive.location) else _MEMBERS_AT_A_TIME
    while stop == headers.FULL:
        if abandoned.is_set():
            raise CancelledError
        rows = np.empty((step, 3), np.int64)
        heads = np.empty((step, SIGNATURE_BYTES), np.uint8)
        stop, at, count, used = walk(source, archive.size, at, window, rows, heads, out)
        all_rows.append(rows[:count])
        all_heads.append(heads[:count])
        strings += out[:used].tobytes().split(b"\0")[:-1]
    if stop != headers.FINISHED:
        if not at:
            _refuse_compressed(file, origin)
        after = f", after {spelt(strings[-3] + strings[-2])}" if strings else ""
        raise JobError(f"input: {origin}, byte {at}{after}: {_PROBLEMS[stop]}.")
    kinds, offsets, sizes = np.concatenate(all_rows).T
    keys, fields, texts = strings[0::3], strings[1::3], strings[2::3]
    members = Members(origin, keys, fields, texts, kinds, offsets, sizes, np.concatenate(all_heads))
    _follow_links(members)
    return members


def _refuse_compressed(file: BinaryIO, origin: str) -> None:
    file.seek(0)
    head = file.read(SIGNATURE_BYTES)
    for tool, signature in _COMPRESSORS.items():
        if re.match(signature, head):
            raise JobError(
                f"input: {origin} is compressed with {tool}, so its clips cannot be read where "
                f"they lie. Unpack a corpus and give its folder, or run `{tool} -d` on a shard."
            )


def _follow_links(members: Members) -> None:
    is_link = (members.kinds == headers.HARD_LINK) | (members.kinds == headers.SOFT_LINK)
    if not is_link.any():
        return
    paths = [posixpath.normpath(members.name(member)) for member in range(len(is_link))]
    by_path, targets = {path: member for member, path in enumerate(paths)}, {}
    for link in np.flatnonzero(is_link).tolist():
        is_soft = members.kinds[link] == headers.SOFT_LINK
        path = posixpath.join(posixpath.dirname(paths[link]) * int(is_soft), members.texts[link])
        targets[link] = by_path.get(posixpath.normpath(path), link)
    for link, target in targets.items():
        for _ in range(_MAX_LINKS_IN_A_ROW):
            target = targets.get(target, target)
        if target not in targets:
            for column in (members.kinds, members.offsets, members.sizes, members.heads):
                column[link] = column[target]
            members.texts[link] = members.texts[target]
        elif not members.fields[link] or extension_of(members.fields[link]) in AUDIO_EXTENSIONS:
            raise members.refusal(  # without an extension, it may be a folder of audio
                link, "it links to something outside the archive. Pack it again with `tar -h`"
            )
