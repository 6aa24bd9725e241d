"""The features of samples that are already in memory."""

import functools
import warnings
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from distmfcc import presets
from distmfcc.audio.batch import Batch
from distmfcc.audio.samples import find_bad_sample
from distmfcc.dsp.framing import Framing
from distmfcc.dsp.recipe import build_recipe
from distmfcc.engines.base import Engine
from distmfcc.engines.factory import new_engine
from distmfcc.engines.gpu.detect import choose_device
from distmfcc.errors import JobError
from distmfcc.options import FeatureOptions, SampleRate
from distmfcc.validation import Options, problems

_BATCH_BYTES = 8 << 20
_STREAMS = 2


class _Request(Options):
    sample_rate: SampleRate
    features: presets.ResolvedFeatures
    device: Literal["auto", "gpu", "cpu"]


def extract(
    samples: ArrayLike,
    sample_rate: int,
    features: presets.Features = presets.DEFAULT_PRESET,
    device: str = "auto",
) -> NDArray[np.float32]:
    """The (frames, dims) features of one mono clip, at the rate given.

    `samples` are int16, or floats in [-1, 1]. `features` is a preset's name, or a mapping
    `{"preset": name, ...overrides}`. On one kind of device, a job stores the same bits.
    """
    is_hashable = isinstance(features, str | FeatureOptions) and isinstance(sample_rate, int)
    request = (_remembered_request if is_hashable else _request)(sample_rate, features, device)
    mono = _checked(samples)
    engine, framing = _engine_for(request)
    return engine.compute(Batch.of_samples(mono, framing.count(len(mono))))


def _request(sample_rate: Any, features: Any, device: Any) -> _Request:
    try:
        return _Request(sample_rate=sample_rate, features=features, device=device)
    except ValidationError as error:
        raise JobError("\n".join(text for _, text in problems(error, _Request))) from None


_remembered_request = functools.lru_cache(maxsize=64)(_request)


@functools.lru_cache(maxsize=8)
def _engine_for(request: _Request) -> tuple[Engine, Framing]:
    recipe = build_recipe(request.features, request.sample_rate)
    device, unused_gpu = choose_device(request.device)
    if unused_gpu:
        warnings.warn(f"Using the CPU. {unused_gpu}", stacklevel=3)
    return new_engine(device, recipe, _BATCH_BYTES, _STREAMS), recipe.framing


def _checked(samples: ArrayLike) -> NDArray[Any]:
    try:
        array = np.asarray(samples)
    except (ValueError, TypeError, RuntimeError) as error:
        raise JobError(f"samples: expected one clip as an array in host memory. {error}") from None
    if array.ndim != 1:
        raise JobError(
            f"samples: expected one mono clip, not shape {array.shape}. "
            "Pick a channel, or average them."
        )
    if array.dtype.kind == "i" and array.itemsize == 2:
        return np.require(array, "<i2", ["C", "A"])
    if array.dtype.kind != "f":
        raise JobError(
            f"samples: the scale of {array.dtype} is not known. Pass int16, or floats in [-1, 1]."
        )
    if (bad := find_bad_sample(array)) is not None:
        raise JobError(f"samples: sample {bad:,} is {array[bad]}. Pass finite values in [-1, 1].")
    return np.require(array, "<f4", ["C", "A"])
