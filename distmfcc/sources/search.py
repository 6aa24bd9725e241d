"""Finds the audio files, or else the documents, that a folder, a prefix or a glob has."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.file import LocalFile
from distmfcc.audio.formats import AUDIO_EXTENSIONS, OTHER_EXTENSIONS, SIGNATURE_BYTES, container_of
from distmfcc.basics.locations import is_url, shown
from distmfcc.basics.packed import Packed
from distmfcc.basics.wording import describe_counts
from distmfcc.errors import ClipError, JobError
from distmfcc.sources.documents import (
    KALDI_LIST,
    MANIFEST,
    NEMO_TARRED,
    Document,
    Format,
    archive_format,
    document_at,
    extension_of,
)
from distmfcc.sources.entries import Access, Entries
from distmfcc.sources.folder import FolderWalk, Siblings, split_glob
from distmfcc.sources.transcripts import Transcripts

_USUAL_ENDINGS = (".flac", ".wav", ".mp3", ".opus")
_ENTRIES_AT_A_TIME = 4096
_COMMON_VOICE_LIST = "train.tsv"


@dataclass
class Unused:
    """What the searches have passed over."""

    counts: Counter[str] = field(default_factory=Counter)
    manifest: str | None = None
    """One among it that the user may have meant, since it has labels for the audio."""


class Search:
    """Goes through a folder, a prefix or a glob. Documents count only if it has no audio."""

    def __init__(self, location: str, format: Format, ids: str) -> None:
        self._location, self._format, self._ids = location, format, ids
        self._is_remote = is_url(location)
        self._others: Counter[str] = Counter()
        self._documents: list[str] = []
        self._manifest: str | None = None

    def run(self, output: str, unused: Unused) -> Iterator[Entries | Document]:
        count = 0
        for entries in self._audio(output):
            count += len(entries)
            yield entries
        if count:
            self._refuse_doubt(count)
            if self._format == "auto":
                unused.manifest = unused.manifest or self._manifest or self._list_above()
        else:
            for location in self._chosen_documents():
                self._others[extension_of(location)] -= 1
                yield document_at(location, self._format)
        unused.counts += self._others

    def _audio(self, output: str) -> Iterator[Entries]:
        paths, ids, statuses, count = bytearray(), bytearray(), [], 0
        transcripts = Transcripts()
        for (folder, prefix, matched, beside), status in self._walk(output):
            is_audio = self._sort_out(folder, matched)
            if names := list(compress(matched, is_audio)):
                if self._format == "auto" and (
                    read := transcripts.find(folder, names, beside, count)
                ):
                    self._others -= Counter(map(extension_of, set(read).intersection(matched)))
                paths += _packed(folder, names)
                names = self._shown(folder, names)
                stems = self._ids == "stem"
                ids += _packed("" if stems else prefix, [*map(_stem, names)] if stems else names)
                statuses += [] if status is None else [status[:, is_audio]]
                count += len(names)
            if count >= _ENTRIES_AT_A_TIME:
                yield _entries(paths, ids, statuses, transcripts.columns(count))
                paths, ids, statuses, count = bytearray(), bytearray(), [], 0
                transcripts = Transcripts()
        if count:
            yield _entries(paths, ids, statuses, transcripts.columns(count))

    def _walk(self, output: str) -> Iterator[tuple[Siblings, NDArray[np.int64] | None]]:
        if self._is_remote:
            from distmfcc.sources.bucket import walk

            return walk(self._location, output, self._others)
        root, pattern = split_glob(Path(self._location))
        found = FolderWalk(pattern, Path(output), self._others).files(root)
        return ((siblings, None) for siblings in found)

    def _sort_out(self, folder: str, names: list[str]) -> list[bool]:
        """Whether each is audio. If not, it is counted."""
        wants_audio = self._format in ("auto", "folder")
        whole_names, names = names, self._shown(folder, names)
        verdicts = [wants_audio and name.endswith(_USUAL_ENDINGS) for name in names]
        if all(verdicts):
            return verdicts
        extensions = {i: extension_of(name) for i, name in enumerate(names) if not verdicts[i]}
        unsure = []
        for i, extension in extensions.items() if wants_audio else ():
            verdicts[i] = extension in AUDIO_EXTENSIONS
            if not (verdicts[i] or extension in OTHER_EXTENSIONS or archive_format(names[i])):
                unsure.append(i)
        for i, head in zip(
            unsure, self._heads([folder + whole_names[i] for i in unsure]), strict=True
        ):
            # What cannot be read may be audio, or a dead link to it: let it fail on record.
            verdicts[i] = head is None or container_of(head) is not None
        for i, extension in extensions.items():
            if not verdicts[i]:
                self._others[extension] += 1
                if self._may_be_document(folder, names[i]):
                    self._documents.append(folder + whole_names[i])
                if names[i] in (KALDI_LIST, _COMMON_VOICE_LIST):
                    self._manifest = self._manifest or shown(folder + names[i])
        return verdicts

    def _list_above(self) -> str | None:
        """Common Voice's, if the input is its folder of clips."""
        above, name = os.path.split(self._location)
        table = os.path.join(above, _COMMON_VOICE_LIST)
        return table if name == "clips" and os.path.isfile(table) else None

    def _shown(self, folder: str, names: list[str]) -> list[str]:
        """The name of a web link still has its query."""
        if not self._is_remote:
            return names
        return [shown(folder + name).rpartition("/")[2] for name in names]

    def _heads(self, locations: list[str]) -> Iterator[bytes | None]:
        if not (self._is_remote and locations):
            return map(_local_head, locations)
        from distmfcc.remote.reading import read_ranges

        heads = read_ranges((url, 0, SIGNATURE_BYTES) for url in locations)
        return (None if isinstance(head, ClipError) else bytes(head) for head in heads)

    def _may_be_document(self, folder: str, name: str) -> bool:
        if self._format == "folder":
            return False
        last = shown(self._location).rpartition("/")[2]
        is_named = name == last or fnmatchcase(name, last)
        # Not if it only lies in a folder that the glob has matched.
        is_named &= "**" in self._location or folder.count("/") <= self._location.count("/")
        if is_named and (self._format != "auto" or name == last or MANIFEST.search(name)):
            return True
        if name == KALDI_LIST:
            return fnmatchcase(folder.rstrip("/").rpartition("/")[2], last)
        if self._format == "lhotse":
            return ".jsonl" in name
        archive = "tar" if name == NEMO_TARRED else archive_format(name)
        return bool(archive) and self._format in ("auto", archive, "nemo")

    def _refuse_doubt(self, audio_files: int) -> None:
        """A stray sample must not stand in for the corpus that lies around it."""
        scripts = [each for each in self._documents if each.endswith(f"/{KALDI_LIST}")]
        archives = [each for each in self._documents if archive_format(each)]
        if found := scripts or archives * (len(archives) > audio_files):
            kind = archive_format(found[0]) or "kaldi"
            raise JobError(
                f"input: {shown(self._location)} has loose audio, and also {shown(found[0])}. "
                f"Say which is meant, with `format: folder` or `format: {kind}`."
            )

    def _chosen_documents(self) -> list[str]:
        if self._documents:
            return self._documents
        found = (
            f"only other files ({describe_counts(self._others)})" if self._others else "no files"
        )
        wanted = "audio" if self._format in ("auto", "folder") else f"{self._format} input"
        way_out = (
            f"Give a Kaldi directory or a manifest in it, such as {self._manifest}"
            if self._manifest
            else "Give a folder or a glob of audio files or archives, a Kaldi directory, or the "
            "manifest itself; for a folder of Lhotse's manifests, set `format: lhotse`"
        )
        raise JobError(
            f"input: {shown(self._location)} has no {wanted}; it names {found}. {way_out}."
        )


def _entries(
    paths: bytearray, ids: bytearray, statuses: list[NDArray[np.int64]], columns: dict[str, Packed]
) -> Entries:
    names, locations = Packed.from_data(bytes(ids)).as_text(), Packed.from_data(bytes(paths))
    if not statuses:
        return Entries("", names, locations, columns=columns)
    sizes, times = np.concatenate(statuses, axis=1)
    access = np.full(len(names), Access.REMOTE, np.uint8)
    return Entries(
        "", names, locations, access=access, sizes=sizes, mtimes_ns=times, columns=columns
    )


def _local_head(path: str) -> bytes | None:
    try:
        with closing(LocalFile(os.fsencode(path))) as file:
            return file.read(0, SIGNATURE_BYTES)
    except ClipError:  # a pipe or a device
        return b""
    except OSError:
        return None


def _stem(name: str) -> str:
    return os.path.splitext(name)[0]


def _packed(prefix: str, names: list[str]) -> bytes:
    return os.fsencode(prefix + f"\0{prefix}".join(names) + "\0")
