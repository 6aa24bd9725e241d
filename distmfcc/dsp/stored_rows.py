"""Where clips lie among a store's rows. A GPU lays them out so before they are downloaded."""

import numpy as np
from numpy.typing import NDArray

SCALING_ROWS = 8
"""Before a uint8 clip: a float32 offset and a float32 scale for each column of bytes."""


def starts_of(frames: NDArray[np.int64], lead_rows: int) -> NDArray[np.int64]:
    """Of clips that lie back to back. Each that has frames comes after `lead_rows` others."""
    return np.asarray(np.cumsum(frames + lead_rows * (frames > 0)) - frames)
