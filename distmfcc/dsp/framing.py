"""Where the frames of a clip lie."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

Count = TypeVar("Count", int, NDArray[np.int64])


@dataclass(frozen=True)
class Framing:
    """Frame i is the samples from i * hop on. Past the clip's end they are zero."""

    length: int
    hop: int
    rule: Literal["cover", "snip"]

    def count(self, samples: Count) -> Count:
        """Number of frames in one clip, or in each of many."""
        padding = self.hop - 1 if self.rule == "cover" else 0
        frames = (samples + (padding + self.hop - self.length)) // self.hop
        at_least = self.rule == "cover" and samples > 0
        return (
            max(frames, int(at_least)) if isinstance(frames, int) else np.maximum(frames, at_least)
        )


def ms_to_samples(milliseconds: float, sample_rate: int) -> int:
    """Rounds half up, on the decimal as it was typed: 10 ms at 22,050 Hz is 221."""
    return math.floor(Fraction(str(milliseconds)) * sample_rate / 1000 + Fraction(1, 2))
