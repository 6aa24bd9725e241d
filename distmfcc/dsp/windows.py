"""Analysis windows."""

import numpy as np
from numpy.typing import NDArray

# Each is (offset - swing * cos) ** exponent.
_SHAPES = {
    "hamming": (0.54, 0.46, 1.0),
    "hann": (0.5, 0.5, 1.0),
    "povey": (0.5, 0.5, 0.85),
    "rectangular": (1.0, 0.0, 1.0),
}


def window(kind: str, length: int) -> NDArray[np.float64]:
    offset, swing, exponent = _SHAPES[kind]
    period = length if kind == "hann" else length - 1
    shape: NDArray[np.float64] = offset - swing * np.cos(2 * np.pi * np.arange(length) / period)
    return shape**exponent
