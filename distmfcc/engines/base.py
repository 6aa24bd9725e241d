"""What a worker expects of an engine."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips
from distmfcc.dsp.framing import Count
from distmfcc.dsp.moments import Sums
from distmfcc.dsp.recipe import Recipe
from distmfcc.dsp.resampling import resampled_length

Rows = NDArray[np.float32]

FEATURE_BYTES = np.dtype(np.float32).itemsize

_ROOM_TO_WORK = 3.75  # FLAC speech decodes to about twice its size, and mfcc-12 adds 1.4
_COPIES_OF_ROWS = 8  # up to four stages on a GPU, and as many copies on their way to the disk


@dataclass
class Capacity:
    """The most that a reused batch holds, in bytes. A GPU worker's may change at any moment."""

    size: int

    @property
    def work(self) -> int:
        """Samples that are decoded on the GPU count towards it too."""
        return int(self.size * _ROOM_TO_WORK)


def work_of(recipe: Recipe, samples: Count, rate: Count) -> Count:
    """The bytes that an engine needs for a clip besides its samples, or for each of many."""
    resampled = resampled_length(samples, rate, recipe.sample_rate)
    prepared = resampled if recipe.dither else resampled * (rate != recipe.sample_rate)
    rows = recipe.framing.count(resampled) + 1  # its sums take about as much as a row
    return FEATURE_BYTES * prepared + rows * work_of_a_row(recipe)


def work_of_a_row(recipe: Recipe) -> int:
    return _COPIES_OF_ROWS * FEATURE_BYTES * max(recipe.raw_dims, recipe.dims)


class Want(Enum):
    RAW_ROWS = auto()
    ROWS = auto()
    ROWS_AND_SUMS = auto()


class Features(NamedTuple):
    rows: Rows
    """Of all clips, back to back."""
    sums: Sums | None = None
    """Of each clip's rows."""


class Engine(Protocol):
    """Computes the features of batches. Several threads may use it at once.

    A long recording goes through it in pieces: first for `Want.RAW_ROWS`, and then through
    `static_sums` and `finish`, which are told what they cannot see of the whole.
    """

    def pin(self, shared: NDArray[np.uint8]) -> None:
        """Makes a mapping that another process fills as quick to read."""

    def compute(self, data: NDArray[np.uint8], clips: Clips, want: Want) -> Features: ...

    def static_sums(self, raw: Rows, peak: float) -> Sums:
        """Of each chunk of the static rows."""

    def finish(self, raw: Rows, peak: float, static_sums: Sums) -> tuple[Rows, Sums]:
        """The rows, and the sums of each chunk of them. `raw` may be overwritten."""
