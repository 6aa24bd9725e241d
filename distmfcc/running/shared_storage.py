"""Whether a worker elsewhere has the same input and output as the submitting process."""

import os
import time
import uuid
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from distmfcc.basics.locations import is_url, shown
from distmfcc.basics.packed import Packed
from distmfcc.errors import JobError
from distmfcc.sources.clips import Files
from distmfcc.sources.entries import Access
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.destination import MARK_PREFIX, nearest_existing

_MARK_SECONDS = 2.0  # a network file system may take a moment to show a new file
_SAMPLES = {Access.LOCAL: 8, Access.PARQUET: 2, Access.REMOTE: 2}
_GLANCE_BYTES = 4096
_SHARE_IT = "Put the input and the output on storage that every worker has at the same path."
_REACH_IT = "Give it the same credentials, endpoint and network as this machine."


@dataclass(frozen=True)
class View:
    inputs: dict[str, tuple[int, int]]
    """A glance at each of a few."""
    output: StorePath
    mark: StorePath | None
    """A file that only the real output shows. On a file system it is made for the purpose."""

    @classmethod
    def take(cls, files: Files, output: StorePath) -> "View":
        """`remove_mark` undoes all that it writes."""
        inputs = {}
        for location in _sample(files):
            with suppress(OSError, JobError):  # that clip will fail, and say why
                inputs[location] = _glance(location)
        try:
            if isinstance(output, Path):
                mark = nearest_existing(output) / f"{MARK_PREFIX}{uuid.uuid4().hex}"
                mark.touch()
                return cls(inputs, output, mark)
            is_begun = backend_of(output).is_file(output / layout.METADATA)
            return cls(inputs, output, output / layout.METADATA if is_begun else None)
        except OSError as error:
            raise JobError(
                f"output: {output} cannot be used: {error.strerror}. Check the free space and the "
                "permissions."
            ) from error

    def forget_changed_inputs(self) -> None:
        """A file that is still being written says nothing of a worker's storage."""
        for location, expected in list(self.inputs.items()):
            with suppress(OSError, JobError):
                if _glance(location) == expected:
                    continue
            del self.inputs[location]

    def has_lost_its_mark(self) -> bool:
        return isinstance(self.mark, Path) and not self.mark.exists()

    def remove_mark(self) -> None:
        if isinstance(self.mark, Path):
            with suppress(OSError):
                self.mark.unlink()

    def difference(self) -> str | None:
        """For a worker to call. The sentence lacks its subject."""
        for location, expected in self.inputs.items():
            name, way_out = shown(location), _REACH_IT if is_url(location) else _SHARE_IT
            try:
                found = _glance(location)
            except OSError as error:
                return f"does not see {name}: {error.strerror}. {way_out}"
            except JobError as error:
                return f"does not see {name}. {way_out} It says: {error}"
            if found != expected:
                how = f"{found[0]:,} bytes, not {expected[0]:,}"
                how = "the same size, but other content" if found[0] == expected[0] else how
                return f"has another file at {name} ({how}). {way_out}"
        if isinstance(self.mark, Path):
            return self._difference_on_disk(self.mark)
        backend = backend_of(self.output)
        try:
            backend.names(self.output)
            if self.mark and not backend.is_file(self.mark):
                return f"has another bucket at {self.output}. {_REACH_IT}"
        except (OSError, JobError) as error:
            return f"cannot reach {self.output}. {_REACH_IT} It says: {error}"
        return None

    def _difference_on_disk(self, mark: Path) -> str | None:
        folder, deadline = mark.parent, time.monotonic() + _MARK_SECONDS
        if not os.path.isdir(folder):
            return f"does not see {folder}, where the output goes. {_SHARE_IT}"
        while not os.path.exists(mark):
            if time.monotonic() > deadline:
                return f"has a {folder} of its own, so its output would be lost. {_SHARE_IT}"
            time.sleep(_MARK_SECONDS / 10)
            with suppress(OSError):
                os.scandir(folder).close()  # NFS then forgets that the name was missing
        if not os.access(folder, os.W_OK | os.X_OK):
            return f"may not write to {folder}. Check its user, and how it mounts the folder."
        return None


def remove_old_marks(output: StorePath) -> None:
    """A killed run may have left one."""
    if isinstance(output, Path):
        with suppress(OSError):
            for mark in output.glob(f"{MARK_PREFIX}*"):
                mark.unlink()


def _sample(files: Files) -> set[str]:
    """From the first file to the last, as they may lie on several mounts."""
    locations = set()
    for access, count in _SAMPLES.items():
        found = np.flatnonzero((files.access == access) & (files.sizes > 0))
        for at in found[np.linspace(0, len(found) - 1, min(count, len(found)), dtype=int)]:
            location = os.fsdecode(files.paths[at])
            locations.add(location.rpartition("#")[0] if access == Access.PARQUET else location)
    return locations


def _glance(location: str) -> tuple[int, int]:
    """The size, and of a local file a checksum of its middle: many corpora have only one size."""
    if is_url(location):
        from distmfcc.remote.reading import sizes_and_times

        size = sizes_and_times(Packed.of_paths([location])).item(0)
        if not size:
            raise FileNotFoundError(0, "it is missing or forbidden")
        return size, 0
    with open(location, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        return size, zlib.crc32(os.pread(file.fileno(), _GLANCE_BYTES, size // 2))
