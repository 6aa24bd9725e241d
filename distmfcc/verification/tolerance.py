"""Whether two sets of rows differ by no more than rounding, as those of a GPU and a CPU do.

No fixed limit would do. A band that is all but empty holds only rounding noise, whose logarithm
can be anything, and the DCT, CMVN and deltas spread that over other values. So each band gets a
range, which widens as it sinks below the loudest near it. Random values from those ranges go
through the engine's own last steps, and show how far each stored value can move.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Rows
from distmfcc.engines.cpu_rows import RowSteps
from distmfcc.options import DeltaOptions, FeatureOptions
from distmfcc.store.encoding import largest_errors

ONLY_NOISE = "rounding noise fills so much of it that a wrong clip could pass"

_NOISE = 3e-6
"""Of a band's amplitude, as a share of the loudest near it: 110 dB below."""
_UNSEEN = 0.2
"""Of full scale: the loudest is taken to be at least this. No band may show DC or ultrasound."""
_NEAR_SECONDS = 1.0
"""The CPU's resampler works in blocks, and spreads its rounding over each."""
_FAINTEST = 1e-6
"""Of the noise: what is left of it at the edge of a silence, where no floor raises that."""
_LEAST_RANGE = 0.002
"""Up and down, of the natural logarithm of any band."""
_LATER_ROUNDING = 4e-6
"""Of the largest value, in the DCT and the steps after it."""
_VALUES_AT_A_TIME = 1 << 20
_TRIALS = 20
_MARGIN = 8.0
"""How many times the trials' root mean square is allowed."""
_CLEARLY_SEEN, _BEYOND_ANY_NOISE = 1.5, 5.0
"""Multiples of that. If a shift by one frame stays below the first, only the second counts."""


def bands_of(options: FeatureOptions) -> FeatureOptions:
    """The options that stop before the clamp, the DCT, CMVN and deltas."""
    return options.model_copy(
        update={
            "kind": "log-mel" if options.kind == "mfcc" else options.kind,
            "log": options.log.model_copy(update={"top_db": None}),
            "cmvn": "none",
            "cmvn_scope": "utterance",
            "deltas": DeltaOptions(),
        }
    )


def difference(
    recipe: Recipe, stored: Rows, fresh: Rows, bands: Rows, dtype: str = "float32"
) -> str | None:
    """In words, if it is more than rounding. Or ONLY_NOISE, if that cannot be told."""
    if not len(stored) == len(fresh) == len(bands):
        return f"it has {len(stored):,} frames, not {len(fresh):,}"
    if not np.isfinite(fresh).all():
        return ONLY_NOISE
    if len(odd := np.flatnonzero(~np.isfinite(stored).all(axis=1))):
        return f"frame {odd[0]:,} is not finite"
    excess, of_a_shift = np.hstack(list(_excesses(recipe, stored, fresh, bands, dtype)))
    if of_a_shift.max() <= _CLEARLY_SEEN and excess.max() <= _BEYOND_ANY_NOISE:
        return ONLY_NOISE
    if len(off := np.flatnonzero(~(excess <= 1))):
        largest = np.abs(stored[off] - fresh[off]).max()
        return f"by up to {largest:.3g}, first in frame {off[0]:,}"
    return None


def _excesses(recipe: Recipe, stored: Rows, fresh: Rows, bands: Rows, dtype: str) -> Iterator[Rows]:
    """Of each frame as it is stored, and as it would be if shifted by one.

    A long clip is taken in parts. Each has its neighbours, and frames from all over the clip, which
    stand in for the rest in the clamp and in CMVN.
    """
    size = max(1, _VALUES_AT_A_TIME // max(recipe.dims, bands.shape[1]))
    others = bands[:: -(-len(bands) // size)] if len(bands) > size else bands[:0]
    context = recipe.context + _frames_near(recipe) + 1
    errors = largest_errors(stored, dtype)
    for start in range(0, len(bands), size):
        first = max(start - context, 0)
        part = slice(first, start + size + context)
        tolerance = Tolerance(recipe, np.vstack([bands[part], others]))
        with np.errstate(over="ignore", invalid="ignore"):  # garbage can be of any size
            tolerance.allow(errors[part])
            changes = stored[part] - fresh[part], np.roll(fresh[part], 1, axis=0) - fresh[part]
            excesses = np.stack([tolerance.excess(change) for change in changes])
        yield excesses[:, start - first :][:, :size]


class Tolerance:
    def __init__(self, recipe: Recipe, bands: Rows) -> None:
        """`bands` are a clip's features with the options of `bands_of`."""
        self._recipe, self._steps, self._bands = recipe, RowSteps(recipe), bands
        self._down, self._up = _ranges(recipe, bands)
        static = self._static(bands.copy())
        self._rounding = _LATER_ROUNDING * max(np.abs(each).max() for each in (static, bands))
        self._rows = self._steps.stored(static)
        self._axes = None if recipe.dct is None else self._principal_axes()
        squares = sum(np.square(self._views(change)) for change in self._changes(seed=0))
        squares = maximum_filter1d(squares, 3, axis=1)  # so few trials can all fall short
        least = _MARGIN * _LATER_ROUNDING * (1 + np.abs(self._rows).max())
        self._limits = _MARGIN * np.sqrt(squares / _TRIALS) + least

    def allow(self, errors: Rows) -> None:
        """The first frames' values may also be off by this much, as the store has rounded them."""
        turned = errors if self._axes is None else errors @ np.abs(self._axes)
        self._limits[:, : len(errors)] += np.stack([turned, turned + np.roll(turned, 1, axis=0)])

    def excess(self, difference: Rows) -> NDArray[np.float32]:
        """Of each of the first frames, as a multiple of what is allowed."""
        limits = self._limits[:, : len(difference)]
        return np.asarray((np.abs(self._views(difference)) / limits).max(axis=(0, 2)))

    def _views(self, difference: Rows) -> Rows:
        """As it is, and from frame to frame, which is free of what CMVN has spread over all."""
        turned = difference if self._axes is None else difference @ self._axes
        return np.stack([turned, np.diff(turned, axis=0, prepend=turned[:1])])

    def _principal_axes(self) -> Rows:
        """Empty bands move every cepstrum, but only along a few of these."""
        moments = np.zeros((self._recipe.dims, self._recipe.dims))
        for change in self._changes(seed=1):  # the same trials would show none along the last axes
            directions = change / (np.linalg.norm(change, axis=1, keepdims=True) + 1e-30)
            moments += directions.T.astype(np.float64) @ directions
        return np.linalg.eigh(moments).eigenvectors.astype(np.float32)

    def _changes(self, seed: int) -> Iterator[Rows]:
        random = np.random.default_rng(seed)
        for share in _shares(random, *self._bands.shape):
            static = self._static(self._bands + share * np.where(share < 0, self._down, self._up))
            static += self._rounding * random.standard_normal(static.shape, np.float32)
            yield self._steps.stored(static) - self._rows

    def _static(self, bands: Rows) -> Rows:
        has_clamp = self._recipe.clamp_range is not None
        return self._steps.static(bands) if has_clamp else self._steps.cepstra(bands.T).T


def _shares(random: np.random.Generator, frames: int, width: int) -> Iterator[Rows]:
    """How far each trial moves each value towards an end of its range, from -1 to 1."""
    # Chance alone might miss the ends, and only they may get past a clamp.
    for signs in ([1, 1], [-1, -1], [1, -1], [-1, 1]):
        yield np.resize(np.array(signs, np.float32), (frames, 1))
    # Noise may be a value's own, or be shared by a frame, a band or the whole clip.
    shapes = (frames, width), (frames, 1), (1, width), (1, 1)
    for _ in range(_TRIALS - 4):
        noise = np.asarray(sum(random.standard_normal(shape, np.float32) for shape in shapes))
        yield np.clip(noise / 2, -1, 1)


def _ranges(recipe: Recipe, bands: Rows) -> Rows:
    """How far noise can lower each value, and how far it can raise it."""
    first, power = int(recipe.has_energy), 1 if recipe.magnitude else 2
    tone = recipe.window.sum() / 2  # the amplitude of its bin, at full scale
    logs = (bands[:, first:] - recipe.log_offset) / recipe.log_gain
    full_scale = tone * recipe.mel.weights.max(initial=0) ** (1 / power)
    ranges = [_log_ranges(recipe, logs, power, full_scale) * recipe.log_gain]
    if recipe.energy == "raw":
        full_scale = (recipe.energy_gain * len(recipe.window)) ** 0.5
        ranges.insert(0, _log_ranges(recipe, bands[:, :1], 2, full_scale))
    elif recipe.energy == "spectrum":  # it adds up the noise of all bins
        full_scale = tone * (recipe.energy_gain * recipe.fft_size / 2) ** (1 / power)
        ranges.insert(0, _log_ranges(recipe, bands[:, :1], power, full_scale))
    return np.concatenate(ranges, axis=2, dtype=np.float32)


def _log_ranges(recipe: Recipe, logs: Rows, power: int, full_scale: float) -> NDArray[np.float64]:
    """Of natural logarithms of amplitude**power."""
    amplitudes, floor = np.exp(logs.astype(np.float64) / power), recipe.floor ** (1 / power)
    loudest = maximum_filter1d(amplitudes.max(axis=1), 2 * _frames_near(recipe) + 1)[:, None]
    noise = _NOISE * np.maximum(loudest, _UNSEEN * full_scale)
    lowest, highest = amplitudes - noise, amplitudes + noise
    if recipe.floor_zeros_only:  # a zero becomes the floor, even if that is far above the noise
        may_be_zero = (lowest <= 0) | np.isclose(amplitudes, floor, atol=0)
        lowest = np.where(may_be_zero, np.minimum(floor, _FAINTEST * noise), lowest)
        highest = np.where(may_be_zero, np.maximum(highest, floor), highest)
    else:
        lowest = np.maximum(lowest, floor)
    ratios = np.stack([amplitudes / lowest, highest / amplitudes])
    return np.asarray(power * np.log(np.maximum(ratios, 1)) + _LEAST_RANGE)


def _frames_near(recipe: Recipe) -> int:
    return round(_NEAR_SECONDS * recipe.sample_rate / recipe.framing.hop)
