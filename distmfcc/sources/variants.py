"""The numbers of an entry's variants: its wanted channels, each at every speed, in that order.

Where a manifest names the channel, it counts as channel -1. Readers import this, so it is light.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

_Numbers = TypeVar("_Numbers", int, NDArray[np.integer[Any]])


def channel_and_speed(variant: _Numbers, speeds: Sequence[float]) -> tuple[_Numbers, _Numbers]:
    """Of one variant or an array of them. The speed is given by its place in `speeds`."""
    return divmod(variant, len(speeds))
