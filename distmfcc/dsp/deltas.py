"""The filters that give time derivatives."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distmfcc.options import DeltaOptions


@dataclass(frozen=True)
class Deltas:
    """Each order is a weighted sum of the rows around a frame. End rows repeat past the ends."""

    taps: NDArray[np.float64]
    """(orders, 2 reach + 1). Each row adds up to zero."""
    is_chained: bool
    """Whether an order filters the order before it, rather than the static rows."""
    copies_at_ends: bool
    """Whether frames within reach of an end copy the nearest that is not, if there is one."""

    @property
    def orders(self) -> int:
        return len(self.taps)

    @property
    def reach(self) -> int:
        return int(self.taps.shape[1] // 2)


def delta_filters(options: DeltaOptions) -> Deltas | None:
    if not options.order:
        return None
    reach, orders = options.reach, range(1, options.order + 1)
    steps = np.arange(-reach, reach + 1.0)
    slope = steps / (steps @ steps)
    if options.rule == "repeat":
        taps = [slope for _ in orders]
    elif options.rule == "kaldi":
        powers = (np.polynomial.polynomial.polypow(slope, order) for order in orders)
        taps = [np.pad(each, reach * options.order - len(each) // 2) for each in powers]
    else:
        fits = (np.linalg.pinv(np.vander(steps, order + 1))[0] for order in orders)
        taps = [math.factorial(order) * fit for order, fit in zip(orders, fits, strict=True)]
    return Deltas(np.array(taps), options.rule == "repeat", options.rule == "savgol")
