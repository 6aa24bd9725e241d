"""Whether two sets of rows differ by no more than rounding, as those of a GPU and a CPU do.

No fixed limit would do. A band that is all but empty holds only rounding noise, whose logarithm
can be anything, and the DCT, CMVN and deltas spread that over other values. So each band gets a
doubt, which grows as it sinks below the loudest near it. Random changes of that size go through the
engine's own last steps, and show how far each stored value can move.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d

from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Rows
from distmfcc.engines.cpu_rows import RowSteps
from distmfcc.options import DeltaOptions, FeatureOptions

ONLY_NOISE = "rounding noise fills so much of it that a wrong clip could pass"

_NOISE = 3e-6
"""Of a band's amplitude, as a share of the loudest near it: 110 dB below."""
_UNSEEN = 0.2
"""Of full scale: the loudest is taken to be at least this. No band may show DC or ultrasound."""
_NEAR_SECONDS = 1.0
"""The CPU's resampler works in blocks, and spreads its rounding over each."""
_LEAST_DOUBT = 0.002
"""Of the natural logarithm of any band."""
_TRIALS = 16
_TRIAL_SIZE = 0.1
_MARGIN = 5.0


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


def difference(recipe: Recipe, stored: Rows, fresh: Rows, bands: Rows) -> str | None:
    """In words, if it is more than rounding. Or ONLY_NOISE, if that cannot be told."""
    if not len(stored) == len(fresh) == len(bands):
        return f"it has {len(stored):,} frames, not {len(fresh):,}"
    if not np.isfinite(fresh).all():
        return ONLY_NOISE
    if len(odd := np.flatnonzero(~np.isfinite(stored).all(axis=1))):
        return f"frame {odd[0]:,} is not finite"
    tolerance = Tolerance(recipe, bands)
    with np.errstate(over="ignore", invalid="ignore"):  # garbage can be of any size
        off = np.flatnonzero(~(tolerance.excess(stored - fresh) <= 1))
    if len(off):
        return f"by up to {np.abs(stored - fresh)[off].max():.3g}, first in frame {off[0]:,}"
    shift = np.roll(fresh, 1, axis=0) - fresh
    return ONLY_NOISE if shift.any() and tolerance.excess(shift).max() <= 1 else None


class Tolerance:
    def __init__(self, recipe: Recipe, bands: Rows) -> None:
        """`bands` are a clip's features with the options of `bands_of`."""
        self._recipe, self._steps, self._bands = recipe, RowSteps(recipe), bands
        self._doubts, self._rows = _doubts(recipe, bands), self._finished(bands.copy())
        self._axes = None if recipe.dct is None else self._principal_axes()
        squares = sum(np.square(self._views(change)) for change in self._changes())
        rounding = 4 * np.spacing(np.abs(self._rows).max())
        self._limits = np.sqrt(squares / _TRIALS) * (_MARGIN / _TRIAL_SIZE) + rounding

    def excess(self, difference: Rows) -> NDArray[np.float32]:
        """Of each frame, as a multiple of what is allowed."""
        return np.asarray((np.abs(self._views(difference)) / self._limits).max(axis=(0, 2)))

    def _views(self, difference: Rows) -> Rows:
        """As it is, and from frame to frame, which is free of what CMVN has spread over all."""
        turned = difference if self._axes is None else difference @ self._axes
        return np.stack([turned, np.diff(turned, axis=0, prepend=turned[:1])])

    def _principal_axes(self) -> Rows:
        """Empty bands move every cepstrum, but only along a few of these."""
        moments = np.zeros((self._recipe.dims, self._recipe.dims))
        for change in self._changes():
            directions = change / (np.linalg.norm(change, axis=1, keepdims=True) + 1e-30)
            moments += directions.T.astype(np.float64) @ directions
        return np.linalg.eigh(moments).eigenvectors.astype(np.float32)

    def _changes(self) -> Iterator[Rows]:
        """Noise may be a value's own, or be shared by a frame, a band or the whole clip."""
        random, (frames, width) = np.random.default_rng(0), self._bands.shape
        for _ in range(_TRIALS):
            shapes = (frames, width), (frames, 1), (1, width), (1, 1)
            noise = sum(random.standard_normal(shape, np.float32) for shape in shapes)
            yield self._finished(self._bands + _TRIAL_SIZE / 2 * noise * self._doubts) - self._rows

    def _finished(self, bands: Rows) -> Rows:
        steps, has_clamp = self._steps, self._recipe.clamp_range is not None
        return steps.stored(steps.static(bands) if has_clamp else steps.cepstra(bands.T).T)


def _doubts(recipe: Recipe, bands: Rows) -> Rows:
    first, power = int(recipe.has_energy), 1 if recipe.magnitude else 2
    tone = recipe.window.sum() / 2  # the amplitude of its bin, at full scale
    logs = (bands[:, first:] - recipe.log_offset) / recipe.log_gain
    full_scale = tone * recipe.mel.weights.max(initial=0) ** (1 / power)
    doubts = [_log_doubts(recipe, logs, power, full_scale) * recipe.log_gain]
    if recipe.has_energy:
        energy = recipe.energy_gain * (len(recipe.window) if recipe.energy == "raw" else tone**2)
        doubts.insert(0, _log_doubts(recipe, bands[:, :1], 2, energy**0.5))
    return np.hstack(doubts, dtype=np.float32)


def _log_doubts(recipe: Recipe, logs: Rows, power: int, full_scale: float) -> NDArray[np.float64]:
    """The width of the range that noise leaves to each natural logarithm of amplitude**power."""
    near = 2 * round(_NEAR_SECONDS * recipe.sample_rate / recipe.framing.hop) + 1
    amplitudes = np.exp(logs.astype(np.float64) / power)
    loudest = maximum_filter1d(amplitudes.max(axis=1), near)[:, None]
    noise = _NOISE * np.maximum(loudest, _UNSEEN * full_scale)
    lowest = np.maximum(amplitudes - noise, np.minimum(amplitudes, recipe.floor ** (1 / power)))
    return np.asarray(power * np.log((amplitudes + noise) / lowest) + _LEAST_DOUBT)
