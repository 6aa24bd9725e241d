"""What counts as usable samples."""

import numpy as np
from numpy.typing import NDArray

# Floats saved on the scale of 32-bit integers still pass. Beyond it, a power can overflow float32.
LARGEST_SAMPLE = 2.0**31


def find_bad_sample(samples: NDArray[np.floating]) -> int | None:
    """The position of the first sample that is NaN, infinite or absurdly large."""
    limit = np.float32(LARGEST_SAMPLE)
    if samples.min(initial=0) >= -limit and samples.max(initial=0) <= limit:
        return None
    return int(np.argmin(np.abs(samples) <= limit))
