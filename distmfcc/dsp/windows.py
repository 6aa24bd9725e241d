"""Analysis windows."""

import numpy as np
from numpy.typing import NDArray

from distmfcc.options import Window

# Each is (a - b cos x + c cos 2x) ** exponent.
_SHAPES = {
    "hamming": (0.54, 0.46, 0.0, 1.0),
    "hann": (0.5, 0.5, 0.0, 1.0),
    "povey": (0.5, 0.5, 0.0, 0.85),
    "blackman": (0.42, 0.5, 0.08, 1.0),
    "rectangular": (1.0, 0.0, 0.0, 1.0),
}
_PERIODIC = ("hann", "hamming-periodic")


def window(kind: Window, length: int) -> NDArray[np.float64]:
    a, b, c, exponent = _SHAPES[kind.partition("-")[0]]
    angle = 2 * np.pi * np.arange(length) / (length if kind in _PERIODIC else length - 1)
    return np.asarray((a - b * np.cos(angle) + c * np.cos(2 * angle)) ** exponent)
