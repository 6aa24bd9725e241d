"""What the writers share."""

import re
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from distmfcc.basics.wording import plural, printable
from distmfcc.errors import JobError
from distmfcc.store import StorePath

_LANGUAGE_COLUMNS = ("language", "lang", "locale")


@dataclass(frozen=True)
class Exported:
    """A finished export."""

    path: Path
    """The file that lists its clips."""
    clips: int
    left_out: int = 0
    """Clips with no frames, which Lhotse and Kaldi reject."""
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        lines = [f"Exported {plural(self.clips, 'clip')}: {self.path}"]
        if self.left_out:
            lines.append(f"Too short for a frame, and left out: {self.left_out:,}")
        return "\n".join(map(printable, [*lines, *self.notes]))


def nothing_to_export(store: StorePath) -> JobError:
    return JobError(f"store: no clip of {store} has a frame, so there is nothing to export.")


def language_column(labels: Container[str]) -> str | None:
    """NeMo and Common Voice have their own names for it."""
    return next(filter(labels.__contains__, _LANGUAGE_COLUMNS), None)


def percent_encoded(found: re.Match[str]) -> str:
    """As in a URL, so `urllib.parse.unquote` undoes it."""
    return "".join(f"%{byte:02X}" for byte in found[0].encode())
