"""The features of samples that are already in memory."""

import functools
import json
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from distmfcc import presets
from distmfcc.audio.samples import find_bad_sample
from distmfcc.basics.arrays import Kind, kind_of
from distmfcc.dsp import moments
from distmfcc.dsp.dither import seed_of
from distmfcc.dsp.recipe import build_recipe
from distmfcc.dsp.resampling import rate_at_speed
from distmfcc.engines.base import Capacity, Engine
from distmfcc.engines.factory import new_engine
from distmfcc.engines.gpu.detect import choose_device
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.engines.host_arrays import HostArrays
from distmfcc.errors import JobError
from distmfcc.options import FeatureOptions, SampleRate, Speed
from distmfcc.validation import Options, problems

Normaliser = tuple[NDArray[np.float32], NDArray[np.float32]]
"""A shift and a scale."""

_Model = TypeVar("_Model", bound=Options)

_CAPACITY = Capacity(32 << 20)
_STREAMS = 2


class _Features(Options):
    features: presets.ResolvedFeatures


class _Setup(_Features):
    sample_rate: SampleRate
    device: Literal["auto", "gpu", "cpu"]


class _Playback(Options):
    sample_rate: SampleRate
    speed: Speed


class Extractor:
    """One pipeline at one sample rate. It can be pickled, and shared by threads."""

    def __init__(
        self,
        features: presets.Features,
        sample_rate: int,
        device: str = "auto",
        statistics: Mapping[str, Normaliser] | None = None,
    ) -> None:
        """Clips are resampled to `sample_rate`. `statistics` come from a store, by speaker."""
        self._setup = _valid(_Setup, sample_rate=sample_rate, features=features, device=device)
        self._recipe = build_recipe(self._setup.features, self._setup.sample_rate)
        self._statistics = statistics
        self._engines: dict[int | None, Engine] = {}
        if self._setup.features.is_normalised_on_reading and statistics is None:
            raise JobError(
                f"features.cmvn_scope: {self._setup.features.cmvn_scope} CMVN needs the statistics "
                "of a store. Use store.extractor()."
            )

    def __reduce__(self) -> tuple[Any, ...]:
        setup = self._setup
        return Extractor, (setup.features, setup.sample_rate, setup.device, self._statistics)

    def __call__(
        self,
        samples: Any,
        sample_rate: int,
        *,
        ids: str | Sequence[str] | None = None,
        speaker: str | None = None,
        speed: float = 1.0,
        check: bool = True,
    ) -> Any:
        """The features of one clip or of a list of clips, as for `extract`.

        `sample_rate` is that of the samples, and `speed` plays them faster or slower. Speaker CMVN
        needs the `speaker` of all these clips; a new one gets their statistics, as in a job.
        """
        is_list = _is_list_of_clips(samples)
        given = samples if is_list else [samples]
        rate = _remembered(_rate_of, sample_rate, speed)
        if not given:
            return []
        kind, seeds = _kind_of_all(given), _seeds_of(ids, len(given))
        arrays = [kind.samples(each) for each in given]
        normaliser = self._stored_normaliser(speaker)
        needs_sums = normaliser is None and self._setup.features.is_normalised_on_reading

        if kind.gpu is None or self._setup.device == "cpu":
            on_host = [kind.to_numpy(each) for each in arrays]
            refuse = functools.partial(_refuse_bad_samples, on_host, is_list)
            rows, sums = self._for_host_arrays.compute(on_host, rate, seeds, needs_sums, refuse)
            out = kind.from_numpy(rows)
        else:
            needs_check = check and any(each.itemsize > 2 for each in arrays)
            out, sums = self._compute_in_place(kind, arrays, rate, seeds, needs_sums or needs_check)
            if sums is not None and not np.isfinite(sums).all():
                _refuse_bad_samples([kind.to_numpy(each) for each in arrays], is_list)

        out = self._as_stored(out, kind, arrays, rate)
        if needs_sums and sums is not None:
            normaliser = self._normaliser_of(moments.added_in_order(sums))
        if normaliser:
            out -= kind.from_numpy(normaliser[0].copy())
            out *= kind.from_numpy(normaliser[1].copy())
        return kind.split(out, self._frames_of(arrays, rate)) if is_list else out

    def _frames_of(self, arrays: list[Any], rate: int) -> list[int]:
        lengths = np.array([each.shape[0] for each in arrays])
        return list(self._recipe.frames(lengths, np.array(rate)).tolist())

    def _as_stored(self, rows: Any, kind: Kind, arrays: list[Any], rate: int) -> Any:
        """A store of float16 or uint8 replaces this and the next."""
        return rows

    def _normaliser_of(self, sums: moments.Sums) -> Normaliser:
        return moments.shift_and_scale_with_deltas(sums, self._setup.features)

    def _stored_normaliser(self, speaker: str | None) -> Normaliser | None:
        scope = self._setup.features.cmvn_scope
        if scope == "speaker" and not isinstance(speaker, str):
            raise JobError(
                f"speaker: these features are normalised for each speaker, but it is {speaker!r}. "
                "Pass one of store.speakers, or a new name."
            )
        return (self._statistics or {}).get(speaker or "" if scope == "speaker" else "")

    @functools.cached_property
    def _for_host_arrays(self) -> HostArrays:
        return HostArrays(self._engine_on(None), self._recipe)

    def _compute_in_place(
        self, kind: Kind, arrays: list[Any], rate: int, seeds: list[int], with_sums: bool
    ) -> tuple[Any, moments.Sums | None]:
        engine = self._engine_on(kind.gpu)
        assert isinstance(engine, GpuEngine)
        from distmfcc.engines.gpu.resident import compute_in_place

        values, sums = compute_in_place(engine, kind, arrays, rate, seeds, with_sums)
        return values.reshape(len(values) // self._recipe.dims, self._recipe.dims), sums

    def _engine_on(self, gpu: int | None) -> Engine:
        """The one for samples on this GPU, or on the host."""
        if gpu not in self._engines:
            device, unused_gpu = choose_device(self._setup.device if gpu is None else "gpu")
            if unused_gpu:
                warnings.warn(f"Using the CPU. {unused_gpu}", stacklevel=6)
            self._engines[gpu] = new_engine(
                device, self._recipe, _CAPACITY, _STREAMS, device_id=gpu, sleeps=False
            )
        return self._engines[gpu]


def extract(
    samples: Any,
    sample_rate: int,
    features: presets.Features = presets.DEFAULT_PRESET,
    device: str = "auto",
    *,
    resample_to: int | None = None,
    ids: str | Sequence[str] | None = None,
    check: bool = True,
) -> Any:
    """The (frames, dims) features of one mono clip, or a list of them for a list of clips.

    `samples` are int16, or floats in [-1, 1], from NumPy, CuPy or PyTorch; the result is of the
    same kind. `features` is a preset's name, or a mapping `{"preset": name, ...overrides}`. They
    are computed at the rate given, unless `resample_to` names another. `ids` seed the dither.

    Arrays on a GPU are read where they lie, on the caller's stream. Checking floats there for NaN
    waits for that stream; `check=False` does not.

    On one kind of device, a job stores the same bits.
    """
    if isinstance(features, Mapping):
        features = _options_of(features)
    extractor = _remembered(_extractor_for, features, resample_to or sample_rate, device)
    return extractor(samples, sample_rate, ids=ids, check=check)


def _options_of(features: Mapping[str, Any]) -> FeatureOptions:
    """Checking a mapping takes longer than a clip's features, so it is remembered as JSON."""
    try:
        text = json.dumps(features)
    except (TypeError, ValueError):
        return _valid(_Features, features=features).features
    return _options_in(text)


@functools.lru_cache(maxsize=16)
def _options_in(text: str) -> FeatureOptions:
    return _valid(_Features, features=json.loads(text)).features


@functools.lru_cache(maxsize=16)
def _extractor_for(features: presets.Features, sample_rate: int, device: str) -> Extractor:
    setup = _valid(_Setup, sample_rate=sample_rate, features=features, device=device)
    if (required := setup.features.required_rate_hz) not in (None, setup.sample_rate):
        raise JobError(
            f"sample_rate: these features are defined at {required:,} Hz only, not at "
            f"{setup.sample_rate:,}. Add resample_to={required}."
        )
    return Extractor(setup.features, setup.sample_rate, setup.device)


@functools.lru_cache(maxsize=64)
def _rate_of(sample_rate: int, speed: float) -> int:
    playback = _valid(_Playback, sample_rate=sample_rate, speed=speed)
    return rate_at_speed(playback.sample_rate, playback.speed)


def _remembered(function: Any, *arguments: Any) -> Any:
    """Arguments that cannot be hashed go past the cache, to be judged like any others."""
    try:
        return function(*arguments)
    except TypeError:
        return function.__wrapped__(*arguments)


def _valid(model: type[_Model], **values: Any) -> _Model:
    try:
        return model(**values)
    except ValidationError as error:
        raise JobError("\n".join(text for _, text in problems(error, model))) from None


def _is_list_of_clips(samples: Any) -> bool:
    """A list of numbers is one clip."""
    if not isinstance(samples, list | tuple):
        return False
    return not samples or isinstance(samples[0], list | tuple) or getattr(samples[0], "ndim", 0) > 0


def _kind_of_all(clips: Sequence[Any]) -> Kind:
    kind = kind_of(clips[0])
    for number, clip in enumerate(clips[1:], 1):
        if not kind.holds(clip):
            raise JobError(
                f"samples: clip {number} is of another library or device than clip 0. "
                "Pass clips of one kind."
            )
    return kind


def _seeds_of(ids: str | Sequence[str] | None, count: int) -> list[int]:
    if ids is None:
        return [0] * count
    names = list(ids) if isinstance(ids, list | tuple | np.ndarray) else [ids]
    if len(names) != count or not all(isinstance(name, str) for name in names):
        raise JobError(f"ids: expected a string for each of the {count:,} clips, not {ids!r:.60}.")
    return [seed_of(str(name).encode(errors="surrogatepass")) for name in names]


def _refuse_bad_samples(arrays: list[NDArray[Any]], is_list: bool) -> None:
    for number, array in enumerate(arrays):
        if array.dtype.kind == "f" and (bad := find_bad_sample(array)) is not None:
            raise JobError(
                f"samples: {f'in clip {number}, ' * is_list}sample {bad:,} is {array[bad]}. "
                "Pass finite values in [-1, 1]."
            )
