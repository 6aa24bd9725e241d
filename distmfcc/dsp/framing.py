"""Where the frames of a clip lie."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from distmfcc.options import FramingRule, Padding

Count = TypeVar("Count", int, NDArray[np.int64])

WHISPER_SECONDS = 30


@dataclass(frozen=True)
class Framing:
    """Frame i is `length` samples from `start + i * hop` on. Must match kernels/tiles.cuh."""

    length: int
    hop: int
    rule: FramingRule
    padding: Padding
    min_extent: int
    """A shorter clip is extended with zeros to this many samples before it is mirrored."""

    @cached_property
    def start(self) -> int:
        if self.rule == "kaldi-mid":
            return self.hop // 2 - self.length // 2
        if self.rule == "lhotse-mid":
            return -((self.length - self.hop) // 2)
        return -self.length // 2 if self.rule in ("center", "whisper") else 0

    def count(self, samples: Count) -> Count:
        """Number of frames in one clip, or in each of many. An empty clip has none."""
        larger: Any = max if isinstance(samples, int) else np.maximum
        smaller: Any = min if isinstance(samples, int) else np.minimum
        length, hop = self.length, self.hop
        frames: Count
        if self.rule == "snip":
            frames = larger((samples + (hop - length)) // hop, 0)
        elif self.rule == "cover":
            frames = larger((samples + (2 * hop - 1 - length)) // hop, smaller(samples, 1))
        elif self.rule == "center":
            frames = samples // hop + smaller(samples, 1)
        elif self.rule == "whisper":
            overlapping = (samples + (hop - 1 - self.start)) // hop * (samples > 0)
            frames = smaller(overlapping, larger(samples, self.min_extent) // hop)
        else:
            frames = (samples + hop // 2) // hop
        return frames

    def sources(self, positions: NDArray[np.int64], samples: int) -> NDArray[np.int64]:
        """The sample that mirroring puts at each position. Past the clip's end, it is a zero."""
        extent, repeats_end = max(samples, self.min_extent), int(self.padding == "symmetric")
        period = max(1, 2 * (extent - 1 + repeats_end))
        folded = positions % period
        return np.where(folded < extent, folded, period - repeats_end - folded)


def ms_to_samples(milliseconds: float, sample_rate: int, rounding: str) -> int:
    """Works on the decimal as it was typed: 10 ms at 22,050 Hz is 221, or 220 rounded down."""
    half = Fraction(rounding == "half-up", 2)
    return math.floor(Fraction(str(milliseconds)) * sample_rate / 1000 + half)
