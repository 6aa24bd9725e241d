"""The extractor of a store whose type rounds its values."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from distmfcc import presets
from distmfcc.basics.arrays import NUMPY, Kind
from distmfcc.dsp.moments import Sums
from distmfcc.errors import JobError
from distmfcc.extraction import Extractor, Normaliser
from distmfcc.store import encoding, precision


class RoundingExtractor(Extractor):
    """Gives the float32 values that the store would. Arrays on a GPU are rounded on the host."""

    def __init__(
        self,
        features: presets.Features,
        sample_rate: int,
        device: str,
        statistics: Mapping[str, Normaliser],
        dtype: str,
    ) -> None:
        super().__init__(features, sample_rate, device, statistics)
        self._dtype = dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return RoundingExtractor, (*super().__reduce__()[1], self._dtype)

    def _as_stored(self, rows: Any, kind: Kind, arrays: list[Any], rate: int) -> Any:
        clips = NUMPY.split(kind.to_numpy(rows), self._frames_of(arrays, rate))
        ranges = np.stack([*map(encoding.range_of, clips)])
        if reasons := precision.misfits(ranges, self._dtype):
            raise JobError(f"samples: clip {min(reasons)} fails, as {reasons[min(reasons)]}.")
        rounded = [encoding.as_read(clip, self._dtype) for clip in clips]
        return kind.from_numpy(np.concatenate(rounded))

    def _normaliser_of(self, sums: Sums) -> Normaliser:
        return precision.shift_and_scale(sums, self._setup.features, self._dtype)
