"""Parquet files with audio in a column, as on the Hugging Face Hub."""

import os
import posixpath
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmfcc.basics.locations import is_url, shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.remote.threads import in_flight
from distmfcc.sources.archives import Archive
from distmfcc.sources.archives.common import CLIPS_AT_A_TIME, named, with_roles
from distmfcc.sources.archives.parquet_audio import fetch
from distmfcc.sources.archives.parquet_rows import Rows, rows_of
from distmfcc.sources.arrow import packed
from distmfcc.sources.entries import UNKNOWN, WHOLE_FILE, Access, Entries, ReadOptions

__all__ = ["fetch", "read"]

ROW_NUMBER = "__row__"
"""As `columns.id`, it names clips by file and row."""


def read(archives: list[Archive], options: ReadOptions) -> Iterator[Entries]:
    """An entry for each row. All files are read first, since it takes all to tell what is an id."""
    listed = in_flight(partial(rows_of, wanted=options.columns.get("audio")), archives)
    files = [rows for rows in listed if len(rows.sizes)]
    if not files:
        return
    id_column, ids = _ids(files, options)
    mapped = {role: name for role, name in {**options.columns, "id": id_column}.items() if name}
    for rows, own_ids in zip(files, ids, strict=True):
        for start in range(0, len(rows.sizes), CLIPS_AT_A_TIME):
            part = slice(start, start + CLIPS_AT_A_TIME)
            columns = {name: packed(each[part]) for name, each in rows.columns.items()}
            columns = with_roles(columns, mapped, shown(rows.archive.location))
            columns.pop("id", None)
            yield _entries(rows, part, packed(own_ids[part]), columns, options)


def _ids(files: list[Rows], options: ReadOptions) -> tuple[str | None, list[Any]]:
    """The column that gave them, if one did, and those of each file."""
    wanted = options.columns.get("id")
    if wanted == ROW_NUMBER:
        return None, _row_ids(files)
    names = [_file_names(rows, options.ids) for rows in files]
    if wanted and all(wanted == f"{rows.audio}.path" for rows in files):
        return None, _complete(files, names, wanted)
    ids = [rows.columns.get(named(wanted or "id", rows.columns) or "") for rows in files]
    if wanted:
        return wanted, _complete(files, ids, wanted)
    if _are_distinct(ids):
        return "id", ids
    if _are_distinct(names):
        return None, names
    # Numbers often count sentences, or start again in each split. Names that repeat are an error.
    if all(map(_is_complete, ids)) and not all(map(_are_numbers, ids)):
        return "id", ids
    return None, _row_ids(files)


def _are_numbers(strings: Any) -> bool:
    return bool(pc.all(pc.utf8_is_digit(strings)).as_py())


def _first_gap(strings: Any) -> int:
    # Given a Python value to compare with, pyarrow would import pandas.
    gaps = pc.invert(pc.and_kleene(strings.is_valid(), pc.binary_length(strings).cast(pa.bool_())))
    found = pc.indices_nonzero(gaps)
    return int(found[0].as_py()) if len(found) else -1


def _is_complete(strings: Any) -> bool:
    return strings is not None and _first_gap(strings) < 0


def _are_distinct(parts: list[Any]) -> bool:
    if not all(map(_is_complete, parts)):
        return False
    whole = pa.chunked_array(parts)
    return bool(pc.count_distinct(whole).as_py() == len(whole))


def _complete(files: list[Rows], ids: list[Any], wanted: str) -> list[Any]:
    for rows, each in zip(files, ids, strict=True):
        if not _is_complete(each):
            place = "" if each is None else f", row {_first_gap(each)},"
            raise JobError(
                f"columns.id: {shown(rows.archive.location)}{place} has no {wanted!r}. Choose "
                f"among: {', '.join([*rows.columns, f'{rows.audio}.path', ROW_NUMBER])}."
            )
    return ids


def _file_names(rows: Rows, style: str) -> Any:
    names = rows.paths
    if names is not None and pc.any(pc.match_substring(names, "://")).as_py():
        names = pa.array([each and shown(each) for each in names.to_pylist()], names.type)
    if names is not None and style == "stem":
        names = pc.replace_substring_regex(names, r"^.*/|\.[^./]*$", "")
    return names


def _row_ids(files: list[Rows]) -> list[Any]:
    """FILE/ROW, with as many of the file's folders as tell it from the others."""
    paths = [posixpath.splitext(shown(rows.archive.location))[0].split("/") for rows in files]
    depth, most = 1, len(set(map(tuple, paths)))
    while len({tuple(path[-depth:]) for path in paths}) < most:
        depth += 1
    stems = [
        os.fsencode("/".join(path[-depth:])).decode(errors="backslashreplace") for path in paths
    ]
    return [
        pc.binary_join_element_wise(stem, pa.array(np.arange(len(rows.sizes))).cast("string"), "/")
        for stem, rows in zip(stems, files, strict=True)
    ]


def _entries(
    rows: Rows, part: slice, ids: Packed, columns: dict[str, Packed], options: ReadOptions
) -> Entries:
    location, count = rows.archive.location, len(ids)
    paths = [os.fsencode(f"{location}#{rows.audio}\0")] * count
    access, offsets = np.full(count, Access.PARQUET, np.uint8), np.arange(count) + part.start
    sizes, mtimes_ns = rows.sizes[part], np.full(count, rows.archive.mtime_ns, np.int64)
    is_tied = rows.is_tied[part]
    root = options.audio_root or posixpath.dirname(shown(location))
    for row in np.flatnonzero(rows.is_outside[part]).tolist():
        path = rows.paths[part.start + row].as_py().replace("\0", "\\x00")
        path = path if is_url(path) else posixpath.join(root, path)
        paths[row] = os.fsencode(path + "\0")
        access[row] = Access.REMOTE if is_url(path) else Access.LOCAL
        offsets[row], sizes[row], mtimes_ns[row], is_tied[row] = WHOLE_FILE, UNKNOWN, UNKNOWN, False
    return Entries(
        shown(location),
        ids,
        Packed(b"".join(paths), np.cumsum([0, *map(len, paths)])),
        access=access,
        offsets=offsets,
        sizes=sizes,
        mtimes_ns=mtimes_ns,
        is_tied=is_tied,
        columns=columns,
    )
