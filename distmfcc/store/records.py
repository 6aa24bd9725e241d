"""The done record that a task writes last: what became of each of its clips."""

import io
import json
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.moments import Sums
from distmfcc.store import layout
from distmfcc.store.durable import write_files


@dataclass(frozen=True)
class DoneRecord:
    source: NDArray[np.int64]
    """The position of a clip's file in the task."""
    start: NDArray[np.int64]
    length: NDArray[np.int64]
    samples: NDArray[np.int64]
    sums: Sums
    """These have an entry for each clip that was stored, in order."""
    failures: dict[int, str]
    """The reason for each of the other files, by its position in the task."""

    def write(self, path: Path) -> None:
        content = io.BytesIO()
        failures = np.frombuffer(json.dumps(self.failures).encode(), np.uint8)
        columns = [self.source, self.start, self.length, self.samples]
        np.savez(content, columns=columns, sums=self.sums, failures=failures)
        write_files(path.parent, [(path.name, content.getvalue())])

    @classmethod
    def read(cls, path: Path) -> "DoneRecord":
        try:
            with np.load(path, allow_pickle=False) as arrays:
                (source, start, length, samples), sums = arrays["columns"], arrays["sums"]
                reasons = json.loads(arrays["failures"].tobytes())
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise layout.damaged(path, error) from error
        failures = {int(at): reason for at, reason in reasons.items()}
        return cls(source, start, length, samples, sums, failures)

    def shards_exist(self, store: Path, grid: layout.Grid) -> bool:
        shards = grid.shards_of(self.start, self.length)
        return all(layout.shard_path(store, shard).exists() for shard in shards)


def record_path(store: Path, plan_id: str, task: int) -> Path:
    """The plan's id keeps a straggler from an abandoned plan out of this one."""
    return store / layout.WORK / f"{plan_id}-{task}.npz"
