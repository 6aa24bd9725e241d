"""Whisper's encoder input, from the frames that a store holds."""

from typing import Any

import numpy as np

from distmfcc.arrays import NUMPY, kind_of
from distmfcc.errors import JobError

_FRAMES = 3000
_RANGE, _SILENCE = 2.0, -1.5  # 80 dB, and the floor of 1e-10, on Whisper's scale


def whisper_input(features: Any) -> Any:
    """A clip's `whisper` or `whisper-128` features as (bands, 3000), in the same kind of array.

    Whisper pads the audio to 30 s with zeros. Their frames are not 0, but as low as its clamp lets
    them be.
    """
    kind = kind_of(features)
    features = np.asarray(features) if kind is NUMPY else features
    if features.ndim != 2 or len(features) > _FRAMES:
        raise JobError(
            f"features: expected one clip of at most {_FRAMES:,} frames (30 s), as (frames, "
            f"bands), not shape {tuple(features.shape)}. Cut longer audio before it is extracted."
        )
    out = kind.empty((features.shape[1], _FRAMES), "float32")
    out[:, len(features) :] = (
        (features.max() - _RANGE).clip(_SILENCE) if len(features) else _SILENCE
    )
    out[:, : len(features)] = features.T
    return out
