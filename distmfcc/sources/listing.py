"""Lists the clips of all inputs, each through the reader of its format."""

import importlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from distmfcc.basics.locations import is_url, shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.sources.archives import Archive
from distmfcc.sources.clips import Clips
from distmfcc.sources.collector import ClipCollector
from distmfcc.sources.documents import Document, Format
from distmfcc.sources.entries import TABLE_ROLES, Access, Entries, ReadOptions
from distmfcc.sources.recognise import expanded, recognise
from distmfcc.sources.search import Unused
from distmfcc.sources.status import sizes_and_times

_READERS = {
    "kaldi": "manifests.kaldi",
    "lhotse": "manifests.lhotse",
    "nemo": "manifests.nemo",
    "csv": "manifests.table",
    "list": "manifests.paths",
    "tar": "archives.tar",
    "parquet": "archives.parquet",
}
_ROLES = {
    "csv": TABLE_ROLES,
    "nemo": ("path", "id", "channel", "speaker", "text"),
    "tar": ("audio", "id", "speaker", "text"),
    "parquet": ("audio", "id", "speaker", "text"),
}
"""What `columns` can name in each format."""

OnProgress = Callable[[int, int], None]
"""Takes the entries so far, and the bytes that are known of."""


@dataclass(frozen=True)
class Listing:
    clips: Clips
    passed_over: Counter[str]
    """Files by kind: an extension, "no extension", "hidden" or "hidden folder"."""
    formats: list[str]
    column_bytes: Mapping[str, int]
    unread_manifest: str | None = None
    """One that lies with a folder's audio."""


def list_clips(
    inputs: Sequence[str],
    format: Format,
    options: ReadOptions,
    output: str,
    on_progress: OnProgress = lambda entries, size: None,
    keeps_columns: bool = True,
) -> Listing:
    collector, unused = ClipCollector(keeps_columns), Unused()
    locations = [each for location in inputs for each in expanded(location)]
    formats, waiting = [], list[Entries | Document]()

    def collect(chunks: Iterable[Entries]) -> None:
        for entries in chunks:
            collector.add(entries)
            on_progress(len(collector), 0)

    # Some documents are read together, so all must be known first. The order is kept.
    for location in locations:
        for found in recognise(location, format, options.ids, output, unused):
            if isinstance(found, Entries) and not waiting:
                formats = ["folder"]
                collect([found])
            else:
                waiting.append(_with_format(found))
    _refuse_idle_columns(options, {getattr(each, "format", "folder") for each in waiting})
    for (location, kind), chunks in _read_in_turn(waiting, options, on_progress):
        formats.append(kind)
        count = len(collector)
        collect(chunks)
        if len(collector) == count:
            raise JobError(f"input: {shown(location)} names no clips. Check it, or leave it out.")
    clips = collector.finish(len(locations), options.ids)
    if not clips.is_from_folders:
        _refuse_if_all_are_missing(clips)
    formats = [*dict.fromkeys(formats)]
    return Listing(clips, unused.counts, formats, collector.column_bytes, unused.manifest)


def _with_format(found: Entries | Document) -> Entries | Document:
    if isinstance(found, Entries) or found.format != "auto":
        return found
    from distmfcc.sources.manifests import kind_of

    return found._replace(format=kind_of(found.location))


def _refuse_idle_columns(options: ReadOptions, formats: set[str]) -> None:
    roles = dict.fromkeys(role for format in sorted(formats) for role in _ROLES.get(format, ()))
    for role in options.columns:
        if role not in roles:
            raise JobError(
                f"columns.{role}: with {' and '.join(sorted(formats)) or 'folder'} input, the "
                f"columns that can be named are: {', '.join(roles) or 'none'}. Leave this out."
            )


def _read_in_turn(
    found: list[Entries | Document], options: ReadOptions, on_progress: OnProgress
) -> Iterator[tuple[Document, Iterable[Entries]]]:
    """Each call of a reader, with the first document that it is given."""

    def all_of(format: str) -> list[str]:
        return [one.location for one in found if isinstance(one, Document) and one.format == format]

    def archives(locations: list[str]) -> list[Archive]:
        result = _archives(locations)
        on_progress(0, sum(each.size for each in result))
        return result

    is_tarred, done = bool(all_of("nemo") and all_of("tar")), set[str]()
    for format, group in groupby(found, lambda each: getattr(each, "format", "folder")):
        items = list(group)
        documents = [each for each in items if isinstance(each, Document)]
        locations = [each.location for each in documents]
        if format == "folder":
            yield Document("", format), [each for each in items if isinstance(each, Entries)]
        elif format == "lhotse" and format not in done:
            yield documents[0], _reader(format).read(all_of(format), options)
        elif format == "nemo" and is_tarred and format not in done:
            members = _reader("tar").members(archives(all_of("tar")))
            yield documents[0], _reader(format).read_tarred(all_of(format), members, options)
        elif format == "lhotse" or (format in ("nemo", "tar") and is_tarred):
            continue
        elif format in ("tar", "parquet"):
            yield documents[0], _reader(format).read(archives(locations), options)
        else:
            yield from ((one, _reader(format).read(one.location, options)) for one in documents)
        done.add(format)


def _reader(format: str) -> Any:
    """Imported only now, since most need Arrow."""
    return importlib.import_module(f"distmfcc.sources.{_READERS[format]}")


def _archives(locations: list[str]) -> list[Archive]:
    result: list[Archive] = []
    for is_remote, group in groupby(locations, is_url):
        names = list(group)
        paths = Packed.of_paths(names)
        result += map(Archive, names, *sizes_and_times(paths, is_remote).tolist())
    return result


def _refuse_if_all_are_missing(clips: Clips) -> None:
    files = clips.files
    if not (files.sizes.any() or clips.mtimes_ns.any() or (files.access == Access.COMMAND).any()):
        raise JobError(
            f"input: none of the files that it names can be found, such as {files.source(0)}. "
            "Set `audio_root` to the folder that its relative paths start from, or correct them."
        )
