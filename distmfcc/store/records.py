"""The done record that a task writes last: which clips it had, and what became of each."""

import io
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.packed import Packed
from distmfcc.dsp.moments import Sums
from distmfcc.errors import StoreError
from distmfcc.store import StorePath, layout
from distmfcc.store.backend import backend_of
from distmfcc.store.damage import Damage, read_file
from distmfcc.store.durable import write_errors, write_files
from distmfcc.store.index import Columns

_ENDING = ".npz"
_OWN_ARRAYS = ("columns", "sums", "failures")


@dataclass(frozen=True)
class DoneRecord:
    source: NDArray[np.int64]
    """The position of a clip's entry in the task."""
    start: NDArray[np.int64]
    length: NDArray[np.int64]
    samples: NDArray[np.int64]
    sums: Sums
    """These have a value for each clip that was stored, in order."""
    failures: dict[int, str]
    """The reason for each of the other entries, by its position in the task."""
    entries: Columns = field(default_factory=dict)
    """The id and origin of each. By them a later run knows its clips, whatever it has listed."""

    def write(self, path: StorePath) -> None:
        content = io.BytesIO()
        failures = np.frombuffer(json.dumps(self.failures).encode(), np.uint8)
        columns = [self.source, self.start, self.length, self.samples]
        entries: Columns = {
            name: np.frombuffer(values.data, np.uint8) if isinstance(values, Packed) else values
            for name, values in self.entries.items()
        }
        np.savez(content, columns=columns, sums=self.sums, failures=failures, **entries)
        write_files(path.parent, [(path.name, content.getvalue())])

    @classmethod
    def read(cls, path: StorePath, with_entries: bool = False) -> "DoneRecord":
        try:
            with np.load(io.BytesIO(read_file(path)), allow_pickle=False) as arrays:
                (source, start, length, samples), sums = arrays["columns"], arrays["sums"]
                reasons = json.loads(arrays["failures"].tobytes())
                names = set(arrays) - set(_OWN_ARRAYS) if with_entries else ()
                entries = {name: _unpacked(arrays[name]) for name in names}
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise Damage(path, str(error)) from error
        failures = {int(at): reason for at, reason in reasons.items()}
        return cls(source, start, length, samples, sums, failures, entries)


def record_path(store: StorePath, plan_id: str, task: int) -> StorePath:
    """Two runs of one task share it. Either's record is whole, and names only its own rows."""
    return store / layout.WORK / f"{plan_id}-{task}{_ENDING}"


def record_names(store: StorePath, basis: str) -> list[str]:
    names = backend_of(store).names(store / layout.WORK)
    return sorted(name for name in names if name.startswith(basis) and name.endswith(_ENDING))


def earlier_records(store: StorePath, basis: str) -> Iterator[tuple[str, DoneRecord]]:
    """By name. One that cannot be read is left out, and its clips are simply done again."""

    def read(name: str) -> DoneRecord | None:
        with suppress(StoreError):
            return DoneRecord.read(store / layout.WORK / name, with_entries=True)
        return None

    with write_errors(store):
        names = record_names(store, basis)
    for name, record in zip(names, backend_of(store).map(read, names), strict=True):
        if record and record.entries:
            yield name, record


def _unpacked(values: NDArray[np.generic]) -> NDArray[np.generic] | Packed:
    return Packed.from_data(values.tobytes()) if values.dtype == np.uint8 else values
