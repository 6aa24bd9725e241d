"""Resampling as soxr's HQ setting does it, with silence assumed before and after a clip."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
import soxr
from numpy.typing import NDArray

from distmfcc.dsp.framing import Count

SEGMENT_SAMPLES = 1 << 17
"""About how many samples soxr makes in one call."""

_REACH = 128  # of the filter at most, in samples of the lower rate
_SMALLEST_TAP = 1e-6  # of the largest


class Ratio(NamedTuple):
    """`down` samples become `up`. Output m lies at input m down / up."""

    source_rate: int
    target_rate: int
    up: int
    down: int

    @classmethod
    def of(cls, source_rate: int, target_rate: int) -> "Ratio":
        common = math.gcd(source_rate, target_rate)
        return cls(source_rate, target_rate, target_rate // common, source_rate // common)

    @property
    def reach(self) -> int:
        """The outputs on each side that an input can affect."""
        return -(-_REACH * max(self.up, self.down) // self.down)

    def periods_for(self, outputs: int) -> int:
        return -(-outputs // self.up)

    def segment(self, hop: int) -> int:
        """The outputs that soxr makes at a time: whole periods and whole hops, beyond its reach."""
        unit = math.lcm(self.up, hop)
        return -(-max(SEGMENT_SAMPLES, self.reach) // unit) * unit


def rate_at_speed(rate: Count, speed: float) -> Count:
    """Playing faster is declaring a higher rate. It is rounded to whole hertz."""
    if speed == 1:
        return rate
    exact: Any = rate * speed + 0.5
    return cast(Count, exact.astype(np.int64) if isinstance(exact, np.ndarray) else int(exact))


def resampled_length(samples: Count, rate: Count, target_rate: int) -> Count:
    """Rounded half up, as by soxr."""
    return (samples * (2 * target_rate) + rate) // (2 * rate)


def resample(
    samples: NDArray[Any],
    ratio: Ratio,
    hop: int,
    for_each: Callable[[Callable[[int], None], range], object] = lambda fill, firsts: [
        *map(fill, firsts)
    ],
) -> NDArray[np.float32]:
    """Works a segment at a time, so a piece of a recording gives the bits that all of it does.

    `for_each` may share the segments among threads.
    """
    total = resampled_length(len(samples), ratio.source_rate, ratio.target_rate)
    out, segment = np.empty(total, np.float32), ratio.segment(hop)
    lead = ratio.periods_for(ratio.reach)

    def fill(first: int) -> None:
        part = out[first : first + segment]
        start = (first // ratio.up - lead) * ratio.down
        window = np.zeros((ratio.periods_for(len(part)) + 2 * lead) * ratio.down, np.float32)
        present = samples[max(start, 0) : start + len(window)]
        window[max(-start, 0) :][: len(present)] = present
        part[:] = _soxr(window, ratio)[lead * ratio.up :][: len(part)]

    for_each(fill, range(0, total, segment))
    return out


def impulse_response(ratio: Ratio) -> NDArray[np.float64]:
    """soxr's filter, of odd length: entry c + m down - n up weighs input n in output m.

    The filter passes nothing above half the output rate, so its response to a single impulse
    determines it, and interpolation gives the other phases.
    """
    reach, lead = ratio.reach, ratio.periods_for(ratio.reach)
    impulse = np.zeros(2 * lead * ratio.down, np.float32)
    impulse[lead * ratio.down] = 1
    response = _soxr(impulse, ratio)[lead * ratio.up - reach :][: 2 * reach].astype(np.float64)
    fine = np.fft.irfft(np.fft.rfft(response), len(response) * ratio.down) * ratio.down
    centre = reach * ratio.down
    half = np.flatnonzero(np.abs(fine[centre:]) > _SMALLEST_TAP * fine[centre])[-1]
    return np.asarray(fine[centre - half : centre + half + 1])


def _soxr(samples: NDArray[np.float32], ratio: Ratio) -> NDArray[np.float32]:
    return np.asarray(soxr.resample(samples, ratio.source_rate, ratio.target_rate, "HQ"))
