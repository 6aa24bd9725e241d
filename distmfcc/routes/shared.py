"""What the routes of a worker have in common, and what the threads of a task fill in."""

import threading
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import FEATURE_BYTES
from distmfcc.errors import RunCancelled
from distmfcc.options import AudioOptions
from distmfcc.resources import Budget
from distmfcc.sources.clips import Files
from distmfcc.stages import StageClock
from distmfcc.store.records import DoneRecord
from distmfcc.store.writer import RowWriter

Positions = NDArray[np.int64]
"""Of clips in their task."""

_COPIES_OF_ROWS = 3  # the engine's, and up to two on the way to disk


@dataclass(frozen=True)
class Setting:
    audio: AudioOptions
    recipe: Recipe
    long_clips: Budget
    files_at_a_time: int
    """That one thread may hold open."""
    stopping: threading.Event

    def check_not_stopping(self) -> None:
        if self.stopping.is_set():
            raise RunCancelled("The worker was told to stop.")

    def long_clip_bytes(self, size: int, samples: int) -> int:
        """To borrow for a clip that takes `size` bytes before it has features."""
        row_bytes = self.recipe.dims * FEATURE_BYTES
        return size + _COPIES_OF_ROWS * self.recipe.framing.count(samples) * row_bytes


@dataclass
class Shard:
    """A task's files, and what has become of each."""

    files: Files
    recipe: Recipe
    writer: RowWriter
    clock: StageClock
    failures: dict[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._samples = np.zeros(len(self.files), np.int64)
        self.decoded_on_gpu = np.zeros(len(self.files), bool)

    def store(
        self, rows: NDArray[np.float32], samples: NDArray[np.int64], positions: Positions
    ) -> None:
        self._samples[positions] = samples
        with self.clock.timing("write"):
            self.writer.add(rows, self.recipe.framing.count(samples), positions)

    def finish(self) -> DoneRecord:
        """Waits until all rows are on disk."""
        failed = list(self.failures)
        with self.clock.timing("write"):
            starts = np.delete(self.writer.finish(), failed)
        samples = np.delete(self._samples, failed)
        return DoneRecord(starts, self.recipe.framing.count(samples), samples, self.failures)
