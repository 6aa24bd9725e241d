"""How long the clips are."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_ROUND = [digit * 10.0**power for power in range(-3, 10) for digit in (1, 2, 5)]
_LONG_TAIL = 10
"""With clips this many times as long as the median, bins of one width would show nothing."""


@dataclass(frozen=True)
class Durations:
    """In seconds. Bin i is from `edges[i]` up to, but not including, `edges[i + 1]`."""

    shortest: float
    median: float
    mean: float
    longest: float
    edges: list[float]
    counts: list[int]

    @classmethod
    def of(cls, samples: NDArray[np.int64], rate: int, most_bins: int = 14) -> "Durations":
        samples = np.sort(samples)
        shortest, longest = samples.item(0) / rate, samples.item(-1) / rate
        median = (
            (samples.item((len(samples) - 1) // 2) + samples.item(len(samples) // 2)) / 2 / rate
        )
        if longest > _LONG_TAIL * median:
            ladder = [0.0, *(round(edge, 3) for edge in _ROUND if edge >= 0.1)]
        else:
            span = longest - shortest or longest
            step = next(step for step in _ROUND if span / step <= most_bins - 1)
            steps = range(math.floor(shortest / step) - 1, math.floor(longest / step) + 3)
            ladder = [round(number * step, 3) for number in steps]
        first, last = np.searchsorted(ladder, [shortest, longest], "right")
        edges = ladder[first - 1 : last + 1]
        bounds = samples.searchsorted(np.ceil(np.round(np.array(edges) * rate, 6)).astype(np.int64))
        mean = int(samples.sum()) / len(samples) / rate
        return cls(shortest, median, mean, longest, edges, np.diff(bounds).tolist())
