"""LibriSpeech's labels: `19-198-0001.flac` is speaker 19's, and `19-198.trans.txt` has its text."""

import re
from collections.abc import Collection, Iterator
from itertools import groupby

from distmfcc.basics.locations import is_url, shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import ClipError, JobError
from distmfcc.sources.entries import WHOLE_FILE
from distmfcc.sources.input_file import open_input

_ENDING = ".trans.txt"
_CHAPTER = re.compile(r"\d+-\d+")
_USUAL_BYTES = 16 << 10


class Transcripts:
    """Of some consecutive audio files. They are read together, as a bucket is slow to answer."""

    def __init__(self) -> None:
        self._chapters: list[tuple[str, int, list[str]]] = []
        """Each one's transcript, the position of its first file, and its files' names."""

    def find(self, folder: str, names: list[str], beside: Collection[str], first: int) -> list[str]:
        """Which of the files `beside` these audio files are their transcripts."""
        if len(beside) == len(names) or not _may_have_any(names, beside):
            return []
        found = []
        for chapter, group in groupby(names, lambda name: name.rpartition("-")[0]):
            files = list(group)
            if chapter + _ENDING in beside and _CHAPTER.fullmatch(chapter):
                found.append(chapter + _ENDING)
                self._chapters.append((folder + chapter + _ENDING, first, files))
            first += len(files)
        return found

    def columns(self, count: int) -> dict[str, Packed]:
        """For all `count` files, and empty where nothing is known."""
        if not self._chapters:
            return {}
        speakers, texts = [""] * count, [""] * count
        contents = _contents([location for location, _, _ in self._chapters])
        for (location, first, names), content in zip(self._chapters, contents, strict=True):
            lines, places = _lines(location, content), slice(first, first + len(names))
            speakers[places] = [names[0].partition("-")[0]] * len(names)
            texts[places] = [lines.get(name.partition(".")[0], "") for name in names]
        return {"speaker": Packed.of(speakers), "text": Packed.of(texts)}


def _may_have_any(names: list[str], beside: Collection[str]) -> bool:
    """One pass in C spares a huge folder a pass in Python, unless these are few of its files."""
    return 10 * len(names) < len(beside) or _ENDING in "".join(beside)


def _contents(locations: list[str]) -> Iterator[bytes]:
    if not is_url(locations[0]):
        for location in locations:
            with open_input(location) as file:
                yield file.read()
        return
    from distmfcc.remote.reading import read_ranges

    contents = read_ranges((url, WHOLE_FILE, _USUAL_BYTES) for url in locations)
    for url, content in zip(locations, contents, strict=True):
        if isinstance(content, ClipError):
            raise JobError(f"input: {shown(url)}: {content}.")
        yield bytes(content)


def _lines(location: str, content: bytes) -> dict[str, str]:
    """The text of each utterance. What no column can hold is spelt out."""
    texts: dict[str, str] = {}
    lines = content.decode("utf-8-sig", "backslashreplace").replace("\0", "\\x00").split("\n")
    for number, line in enumerate(lines, 1):
        key, text, *_ = *line.strip().split(maxsplit=1), "", ""
        if texts.setdefault(key, text) != text:
            raise JobError(
                f"input: {shown(location)}, line {number}: {key!r:.60} has another text above. "
                "Remove one, or set `format: folder` to read no transcripts."
            )
    return texts
