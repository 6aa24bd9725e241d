"""Tells a manifest's format from its name and first lines."""

import os
import re
from typing import Literal

from distmfcc.audio.formats import AUDIO_EXTENSIONS
from distmfcc.basics.locations import is_url, name_of, shown
from distmfcc.errors import JobError
from distmfcc.sources.manifests.header import SEPARATORS, has_header
from distmfcc.sources.manifests.kaldi import is_script
from distmfcc.sources.manifests.lhotse import role_of
from distmfcc.sources.manifests.nemo import PATH_FIELDS
from distmfcc.sources.manifests.paths import COMMENT
from distmfcc.sources.manifests.records import first_record, is_json
from distmfcc.sources.manifests.text import beside, read_head

Kind = Literal["lhotse", "nemo", "csv", "list", "kaldi"]

_LINES_LOOKED_AT = 20
_KALDI_LINE = re.compile(r"[^\s/]+\s+(/|\w+://|.*\|$)")


def kind_of(location: str) -> Kind:
    if is_script(location) or os.path.isdir(location) or name_of(location) == "segments":
        return "kaldi"
    head, name = read_head(location), name_of(location).lower().removesuffix(".gz")
    lines = [line.strip() for line in head.text.split("\n")]
    lines = [line for line in lines if line and not re.match(COMMENT, line)][:_LINES_LOOKED_AT]
    if not lines:
        raise JobError(f"input: {head.origin} is empty. Give a manifest that names some audio.")
    kind: Kind | None
    if is_json(head) or name.endswith((".json", ".jsonl")):
        record = first_record(location)
        is_nemo = any(field in record for field in PATH_FIELDS)
        kind = "nemo" if is_nemo else "lhotse" if role_of(record) else None
    elif has_header(head):
        kind = "csv"
    else:
        kind = _kind_of_lines(location, name, lines)
    if kind is None:
        raise JobError(
            f"input: {head.origin} is no manifest that can be told from its first lines. "
            "Check the path, or set `format:` to kaldi, lhotse, nemo, csv or list."
        )
    return kind


def _kind_of_lines(location: str, name: str, lines: list[str]) -> Kind | None:
    """Text with no column named path."""
    paths = [line.strip('"') for line in lines]
    if os.path.isfile(os.path.join(beside(location), paths[0])):
        return "list"
    # The first line may be a title, or a header with names of its own.
    rows = [shown(path) for path in paths[1:] or paths]
    if any(all(mark in row.rstrip("|") for row in rows) for mark in SEPARATORS):
        return None if all(map(_KALDI_LINE.match, lines)) else "csv"
    if name.endswith((".csv", ".tsv")) and not _is_audio(paths[0]):
        return "csv"
    if all(map(_KALDI_LINE.match, lines)):
        return None
    return "list" if 2 * sum(map(_is_audio, paths)) >= len(paths) else None


def _is_audio(path: str) -> bool:
    return is_url(path) or os.path.splitext(path)[1].lower() in AUDIO_EXTENSIONS
