"""Tells what an input is from its path: audio files, or documents that name or hold the audio."""

import os
import re
from collections.abc import Iterator

from distmfcc.audio.formats import AUDIO_EXTENSIONS
from distmfcc.basics.locations import is_url, name_of, shown
from distmfcc.errors import JobError
from distmfcc.sources.documents import (
    KALDI_LIST,
    MANIFEST,
    Document,
    Format,
    archive_format,
    document_at,
    extension_of,
)
from distmfcc.sources.entries import Entries
from distmfcc.sources.folder import WILDCARD
from distmfcc.sources.input_file import is_file
from distmfcc.sources.search import Search, Unused

MAX_EXPANSIONS = 1_000_000

_RANGE = re.compile(r"(?:\{|_OP_)(\d{1,18})\.\.(\d{1,18})(?:\}|_CL_)")


def recognise(
    location: str, format: Format, ids: str, output: str, unused: Unused
) -> Iterator[Entries | Document]:
    """Raises JobError if it has neither."""
    if document := _named_document(location, format):
        yield document
    else:
        yield from Search(location, format, ids).run(output, unused)


def expanded(location: str) -> list[str]:
    """`{00..63}`, which NeMo also writes `_OP_00..63_CL_`. What exists is taken literally."""
    locations = [location]
    while (found := _RANGE.search(locations[0])) and not os.path.lexists(location):
        numbers = range(int(found[1]), int(found[2]) + 1)
        if not 0 < len(numbers) * len(locations) <= MAX_EXPANSIONS:
            raise JobError(
                f"input: {found[0]} in {shown(location)} must count upwards, to at most "
                f"{MAX_EXPANSIONS:,} names. Change it, or use a glob."
            )
        spelt = [str(number).zfill(len(found[1])) for number in numbers]
        locations = [each.replace(found[0], text, 1) for each in locations for text in spelt]
    return locations


def _named_document(location: str, format: Format) -> Document | None:
    """One that needs no search."""
    name = name_of(location)
    if format == "folder":
        return None
    is_plain_url = is_url(location) and not WILDCARD.search(shown(location))
    is_named_so = archive_format(name) or MANIFEST.search(name)
    is_known_file = is_named_so or extension_of(name) in AUDIO_EXTENSIONS
    is_folder = os.path.isdir(location) or (is_plain_url and not is_known_file)
    listed = f"{location.rstrip('/')}/{KALDI_LIST}"
    if is_folder and format in ("auto", "kaldi") and "?" not in location and is_file(listed):
        return Document(location, "kaldi")
    if (os.path.isfile(location) and (is_named_so or format != "auto")) or (
        is_plain_url and (is_named_so or (format != "auto" and is_file(location)))
    ):
        return document_at(location, format)
    return None
