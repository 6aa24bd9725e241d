"""What a worker expects of an engine."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Batch
from distmfcc.dsp.recipe import Recipe

FEATURE_BYTES = np.dtype(np.float32).itemsize

_SMALLEST_USUAL_CLIP_BYTES = 4096
_ROOM_TO_DECODE = 2.5  # FLAC speech decodes to about twice its size


@dataclass(frozen=True)
class Capacity:
    """The most that a reused batch holds."""

    size: int
    clips: int
    rows: int
    decoded_size: int
    decoded_rows: int
    """These two are for what a batch of files becomes on the GPU, in one go."""

    @classmethod
    def of(cls, size: int, recipe: Recipe) -> "Capacity":
        """Room for `size` bytes of 16-bit samples, but never more bytes of features than that."""
        clips = 1 + size // _SMALLEST_USUAL_CLIP_BYTES
        most_rows = size // (FEATURE_BYTES * recipe.dims)
        rows = min(size // (2 * recipe.framing.hop) + clips, most_rows)
        return cls(size, clips, rows, int(size * _ROOM_TO_DECODE), most_rows // 2)


class Engine(Protocol):
    """Computes the features of batches. Several threads may use it at once."""

    def new_batch(self) -> Batch:
        """An empty batch of the engine's capacity, in the memory that it reads fastest."""

    def compute(self, batch: Batch) -> NDArray[np.float32]:
        """The rows of all clips, back to back, in a new array. The batch may have any size."""
