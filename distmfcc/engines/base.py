"""What a worker expects of an engine."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Batch
from distmfcc.dsp.recipe import Recipe

FEATURE_BYTES = np.dtype(np.float32).itemsize

_SMALLEST_USUAL_CLIP_BYTES = 4096


@dataclass(frozen=True)
class Capacity:
    """The most that a reused batch holds."""

    size: int
    clips: int
    rows: int

    @classmethod
    def of(cls, size: int, recipe: Recipe) -> "Capacity":
        """Room for `size` bytes of 16-bit samples, but never more bytes of features than that."""
        clips = 1 + size // _SMALLEST_USUAL_CLIP_BYTES
        rows = min(size // (2 * recipe.framing.hop) + clips, size // (FEATURE_BYTES * recipe.dims))
        return cls(size, clips, rows)


class Engine(Protocol):
    """Computes the features of batches. Several threads may use it at once."""

    def new_batch(self) -> Batch:
        """An empty batch of the engine's capacity, in the memory that it reads fastest."""

    def compute(self, batch: Batch) -> NDArray[np.float32]:
        """The rows of all clips, back to back, in a new array. The batch may have any size."""
