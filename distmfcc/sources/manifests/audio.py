"""From what a manifest says of its audio to absolute paths, URLs and allowed commands."""

import os
import posixpath
from collections.abc import Sequence
from urllib.parse import quote, unquote, urlsplit

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmfcc.basics.locations import is_url, shown
from distmfcc.sources.entries import Access, ReadOptions
from distmfcc.sources.input_file import is_file
from distmfcc.sources.manifests.rows import (
    Audio,
    Mask,
    Rows,
    Strings,
    changed,
    is_empty,
    joined,
    matches,
    may_hold,
)
from distmfcc.sources.manifests.text import quoted

WORKING_FOLDER = "."

_PROBES = 8
_URL = r"^[A-Za-z][A-Za-z0-9+.-]*://"
_REMOTE = r"^(?i:s3|gs|https?)://"
_LOCAL_URL = r"^(?i:file://(localhost)?/)"

_LITERAL = r"""[^\s|&;<>()$`\\"'*?\[\]{}#~!]"""
_FLAGS = r"(?:[ \t]+(?:-[cds]+|--(?:stdout|decode|silent|totally-silent)))+"
_FILE = rf"""{_LITERAL}+|'[^'~][^']*'|"[^"$`\\~][^"$`\\]*\""""
_PLAIN_FLAC = rf"^(?:{_LITERAL}*/)?flac{_FLAGS}[ \t]+(?:{_FILE})$"
_WITHOUT_FILE = rf"^\S+{_FLAGS}[ \t]+"


class AudioFinder:
    """For one manifest, all of whose relative paths start from one folder."""

    def __init__(self, options: ReadOptions, folders: Sequence[str]) -> None:
        """The first folder is the one that the format's own tool would take."""
        folders = [options.audio_root] if options.audio_root else folders
        self._folders = list(dict.fromkeys(map(_as_prefix, folders)))
        self._allow_commands = options.allow_commands

    def find(self, rows: Rows, written: Strings, is_command: Mask | None = None) -> Audio:
        rows.refuse(is_empty(written), "it names no audio. Give a path, or remove the line.")
        if is_command is None:
            is_command = np.zeros(len(rows), bool)
        if is_command.any():
            written, is_command = _without_plain_flac(written, is_command)
            rows.refuse(
                is_command & (not self._allow_commands),
                "its audio comes from a shell command. If you trust this manifest to run "
                "anything, set `allow_commands: true`.",
            )
        rows.refuse(
            np.asarray(pc.or_(pc.ends_with(written, "|"), pc.starts_with(written, "pipe:")))
            & ~is_command,
            "its path is a shell command. Only a wav.scp entry that ends in | or a Lhotse source "
            "of the type `command` may be one.",
        )
        if may_hold(written, "\0"):
            rows.refuse(matches(written, r"\x00"), "its audio has a zero byte. Correct the line.")
        paths, is_remote = _sort_out_urls(rows, written, ~is_command)
        if may_hold(paths, "~"):
            paths = changed(paths, matches(paths, "^~/") & ~is_command, os.path.expanduser)
        is_relative = ~(np.asarray(pc.starts_with(paths, "/")) | is_remote | is_command)
        relative, paths = paths.filter(is_relative), paths.cast(pa.binary())
        if len(relative):
            folder = self._settle(rows[is_relative], relative)
            paths = pc.replace_with_mask(paths, pa.array(is_relative), _below(folder, relative))
            is_remote = is_remote | (is_relative & is_url(folder))
        access = np.select([is_command, is_remote], [Access.COMMAND, Access.REMOTE], Access.LOCAL)
        return pa.table({"paths": paths, "access": access.astype(np.uint8)})

    def _settle(self, rows: Rows, relative: Strings) -> str:
        """Looks for a few of the files in each folder, until some are found."""
        if len(self._folders) == 1:
            return self._folders[0]
        probes = np.unique(np.linspace(0, len(rows) - 1, _PROBES).astype(np.int64))
        rows, names = rows[probes], relative.take(probes)
        places = [as_locations(_below(folder, names)) for folder in self._folders]
        found = np.array([[is_file(path) for path in paths] for paths in places])
        if not found.any():
            return self._folders[0]
        best = int(found.any(axis=1).argmax())
        for other, probe in np.argwhere(found).tolist():
            ours, theirs = places[best][probe], places[other][probe]
            # Where the format's own rule finds the file, another of that name does not matter.
            if not (found[best, probe] and (best == 0 or _is_same_file(ours, theirs))):
                raise rows.error(
                    probe,
                    f"paths such as {quoted(names[probe].as_py())} could start from "
                    f"{shown(self._folders[best])} or from {shown(self._folders[other])}, as both "
                    "hold some of the files. Set `audio_root` to the right one.",
                )
        self._folders = [self._folders[best]]
        return self._folders[0]


def as_locations(paths: Strings) -> list[str]:
    return list(map(os.fsdecode, paths.to_pylist()))


def _as_prefix(folder: str) -> str:
    return (folder if is_url(folder) else os.path.abspath(folder)).rstrip("/") + "/"


def _is_same_file(one: str, other: str) -> bool:
    return one == other or (not (is_url(one) or is_url(other)) and os.path.samefile(one, other))


def _below(folder: str, relative: Strings) -> Strings:
    """As bytes, since a folder's name need not be UTF-8."""
    if may_hold(relative, "./"):
        relative = pc.replace_substring_regex(relative, r"^(\./+)+", "")
    if not is_url(folder):
        return pc.binary_join_element_wise(os.fsencode(folder), relative.cast(pa.binary()), b"")
    if folder.lower().startswith("http"):
        relative = changed(relative, matches(relative, r"[^\w./-]"), quote)
    urls = changed(joined(folder, relative), matches(relative, r"\./|//"), _without_dots)
    return urls.cast(pa.binary())


def _without_dots(url: str) -> str:
    scheme, _, host, path = url.split("/", 3)
    return f"{scheme}//{host}{posixpath.normpath('/' + path)}"


def _sort_out_urls(rows: Rows, written: Strings, is_location: Mask) -> tuple[Strings, Mask]:
    """Turns file:// into paths, and says which others are URLs."""
    if not may_hold(written, "://"):
        return written, np.zeros(len(rows), bool)
    is_remote = matches(written, _REMOTE) & is_location
    if is_remote.all():
        return written, is_remote
    is_local = matches(written, _LOCAL_URL) & is_location
    rows.refuse(
        matches(written, _URL) & is_location & ~is_remote & ~is_local,
        lambda row: (
            f"{quoted(written[row].as_py().partition('://')[0] + '://')} cannot be read. "
            "Give a path, or an s3://, gs://, https:// or file:/// URL."
        ),
    )
    return changed(written, is_local, lambda url: unquote(urlsplit(url).path)), is_remote


def _without_plain_flac(written: Strings, is_command: Mask) -> tuple[Strings, Mask]:
    """Turns `flac -c -d -s FILE` into FILE, where a shell would take each word as it stands."""
    is_plain = is_command & matches(written, _PLAIN_FLAC)
    if not is_plain.any():
        return written, is_command
    for flag in (r"-[cds]*c|--stdout", r"-[cds]*d|--decode"):
        is_plain &= matches(written, rf"^\S+(?:{_FLAGS})?[ \t]+(?:{flag})")
    files = pc.replace_substring_regex(written, _WITHOUT_FILE, "", max_replacements=1)
    is_quoted = matches(files, "^['\"]")
    files = pc.if_else(is_quoted, pc.utf8_slice_codeunits(files, 1, -1), files)
    is_plain &= ~np.asarray(pc.starts_with(files, "-"))
    return pc.if_else(is_plain, files, written), is_command & ~is_plain
