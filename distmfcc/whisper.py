"""Whisper's encoder input, from the frames that a store holds."""

from typing import Any

from distmfcc.basics.arrays import kind_of
from distmfcc.errors import JobError

_FRAMES, _BANDS = 3000, (80, 128)
_RANGE, _SILENCE = 2.0, -1.5  # 80 dB, and the floor of 1e-10, on Whisper's scale


def whisper_input(features: Any) -> Any:
    """A clip's `whisper` or `whisper-128` features as (bands, 3000), in the same kind of array.

    Whisper pads the audio to 30 s with zeros. Their frames are not 0, but as low as its clamp lets
    them be.
    """
    kind, shape = kind_of(features), tuple(getattr(features, "shape", ()))
    if len(shape) != 2 or shape[1] not in _BANDS:
        raise JobError(
            "features: expected one clip's array of (frames, 80) or (frames, 128), not "
            f"{shape or type(features).__name__}. Pass it as `extract` or a store gives it."
        )
    if len(features) > _FRAMES:
        raise JobError(
            f"features: expected at most {_FRAMES:,} frames (30 s), not {len(features):,}. "
            "Cut longer audio before it is extracted."
        )
    out = kind.empty((features.shape[1], _FRAMES), "float32")
    out[:, len(features) :] = (
        (features.max() - _RANGE).clip(_SILENCE) if len(features) else _SILENCE
    )
    out[:, : len(features)] = features.T
    return out
