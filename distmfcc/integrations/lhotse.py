"""Lets Lhotse load the features of exported cuts. Importing this module is all that it takes."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from lhotse.features.base import FeatureExtractor, register_extractor
from lhotse.features.io import FeaturesReader, register_reader
from lhotse.utils import LOG_EPSILON
from numpy.typing import NDArray

from distmfcc.integrations.exports.pins import STORAGE_TYPE, UNMIXABLE_TYPE, read_pinned

Rows = NDArray[np.float32]

_ABSENT = -1000.0
"""What Lhotse's mixer puts before and after a track."""


class StoreReader(FeaturesReader):  # type: ignore[misc]
    """Lhotse makes one for every read."""

    name = STORAGE_TYPE

    def __init__(self, storage_path: str, *_: Any, **__: Any) -> None:
        self._path = str(storage_path)

    def read(
        self, key: str, left_offset_frames: int = 0, right_offset_frames: int | None = None
    ) -> Rows:
        return read_pinned(self._path, key, left_offset_frames, right_offset_frames)


@dataclass
class _NoOptions:
    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Unmixable(FeatureExtractor):  # type: ignore[misc]
    """Features whose energies cannot be added. Lhotse also pads and joins cuts by mixing them."""

    name = UNMIXABLE_TYPE
    config_type = _NoOptions

    @staticmethod
    def mix(features_a: Rows, features_b: Rows, energy_scaling_factor_b: float) -> Rows:
        is_a_blank, is_b_blank = (np.ptp(rows, axis=1) == 0 for rows in (features_a, features_b))
        # Rounding may make two tracks that follow each other share a frame, or leave one out.
        if energy_scaling_factor_b != 1 or np.count_nonzero(~is_a_blank & ~is_b_blank) > 1:
            raise _cannot_be_mixed()
        takes_b = (features_b[:, 0] != _ABSENT) & (is_a_blank | ~is_b_blank)
        joined = np.where(takes_b[:, None], features_b, features_a)
        joined[joined[:, 0] == _ABSENT] = LOG_EPSILON
        return joined

    @staticmethod
    def compute_energy(features: Rows) -> float:
        return 1.0

    @staticmethod
    def scale(features: Rows, energy_scaling_factor: float) -> Rows:
        raise _cannot_be_mixed()

    def extract(self, *_: Any, **__: Any) -> Rows:
        raise _not_in_the_cuts()

    def feature_dim(self, sampling_rate: int) -> int:
        raise _not_in_the_cuts()

    @property
    def frame_shift(self) -> float:
        raise _not_in_the_cuts()


def register(worker_id: int | None = None) -> None:
    """A `worker_init_fn`, for spawned DataLoader workers that would not import this module."""
    register_reader(StoreReader)
    register_extractor(Unmixable)


def _cannot_be_mixed() -> ValueError:
    return ValueError(
        "These features are not natural logarithms of power, so one cut cannot be mixed over "
        "another. Make the store with the preset lhotse-fbank, without CMVN or deltas."
    )


def _not_in_the_cuts() -> ValueError:
    return ValueError("The store has the options. Use distmfcc.open(STORE).extractor().")


register()
