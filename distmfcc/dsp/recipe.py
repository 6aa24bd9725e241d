"""Options and a sample rate, worked out into the numbers that an engine needs."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.cepstra import dct_rows
from distmfcc.dsp.deltas import Deltas, delta_filters
from distmfcc.dsp.framing import Count, Framing
from distmfcc.dsp.geometry import check_band, check_rate, fft_size_of, framing_of
from distmfcc.dsp.mel import MelRows, mel_rows, single_bins
from distmfcc.dsp.resampling import resampled_length
from distmfcc.dsp.windows import window
from distmfcc.options import FeatureOptions, WindowOptions

INT16_SCALE = 32768

_LOG10 = 1 / math.log(10)
_LOG_GAINS = {"ln": 1.0, "log10": _LOG10, "10log10": 10 * _LOG10, "20log10": 20 * _LOG10}


@dataclass(frozen=True)
class Recipe:
    """The pipeline in its order. Tables are float64; an engine rounds them once.

    Raw rows need only their own frame. Static rows have had the clamp and the DCT, and the stored
    ones CMVN and deltas too. Without a clamp, raw rows are static already.
    """

    sample_rate: int
    dither: float
    """A standard deviation, for samples in [-1, 1]."""
    signal_preemphasis: float
    framing: Framing
    remove_dc: bool
    frame_preemphasis: float
    window: NDArray[np.float64]
    """Includes the sample scale. It is cut to the FFT size, if the frame is longer."""
    fft_size: int
    magnitude: bool
    mel: MelRows
    """Includes the division by the FFT size."""
    floor: float
    floor_zeros_only: bool
    log_gain: float
    """Multiplies the natural logarithm."""
    log_offset: float
    clamp_range: float | None
    """How far a band's logarithm may lie below the largest of its clip."""
    dct: NDArray[np.float64] | None
    """(coefficients, bands), without the C0 that an energy replaces."""
    energy: str
    energy_gain: float
    cmvn_scope: str | None
    """`utterance` or `sliding`. The other scopes are left to the store's reader."""
    scales_variance: bool
    cmvn_window: WindowOptions
    deltas: Deltas | None

    @property
    def has_energy(self) -> bool:
        return self.energy != "none"

    @cached_property
    def static_dims(self) -> int:
        return self.has_energy + len(self.mel if self.dct is None else self.dct)

    @cached_property
    def raw_dims(self) -> int:
        return self.static_dims if self.clamp_range is None else self.has_energy + len(self.mel)

    @cached_property
    def dims(self) -> int:
        return self.static_dims * (1 + (self.deltas.orders if self.deltas else 0))

    @property
    def context(self) -> int:
        """The static rows on each side that a stored row can depend on, clip-wide sums apart."""
        window = max(self.cmvn_window.frames, self.cmvn_window.min_frames)
        reach = self.deltas.reach * self.deltas.orders if self.deltas else 0
        return reach + window * (self.cmvn_scope == "sliding")

    def peak_of(self, raw: NDArray[np.float32]) -> float:
        """What the clamp is measured from."""
        return float(raw[:, self.has_energy :].max(initial=-np.inf))

    def frames(self, samples: Count, rate: Count) -> Count:
        """Of a clip at any rate, or of each of many."""
        return self.framing.count(resampled_length(samples, rate, self.sample_rate))


def build_recipe(options: FeatureOptions, sample_rate: int) -> Recipe:
    """Raises JobError if the options cannot work at this rate."""
    check_rate(options, sample_rate)
    frame, log = options.frame, options.log
    framing = framing_of(frame, sample_rate)
    fft_size = fft_size_of(options, framing.length, sample_rate)
    spectrum_gain = 1 / fft_size if options.spectrum.divide_by_fft_size else 1.0
    replaced = int(options.energy != "none")
    if options.kind == "log-spectrogram":
        mel = single_bins(replaced, fft_size // 2 + 1, spectrum_gain)
    else:
        check_band(options.mel, sample_rate)
        mel = mel_rows(options.mel, sample_rate, fft_size, spectrum_gain)
    dct = dct_rows(options.cepstra, len(mel))[replaced:] if options.kind == "mfcc" else None
    magnitude, log_gain = options.spectrum.kind == "magnitude", _LOG_GAINS[log.kind] * log.scale
    log_per_db = log_gain / _LOG_GAINS["20log10" if magnitude else "10log10"]
    is_normalised = options.cmvn != "none" and not options.is_normalised_on_reading
    return Recipe(
        sample_rate=sample_rate,
        dither=options.dither_lsb / INT16_SCALE,
        signal_preemphasis=frame.preemphasis * (frame.preemphasis_scope == "signal"),
        framing=framing,
        remove_dc=frame.remove_dc,
        frame_preemphasis=frame.preemphasis * (frame.preemphasis_scope == "frame"),
        window=window(frame.window, framing.length)[:fft_size] * options.sample_scale,
        fft_size=fft_size,
        magnitude=magnitude,
        mel=mel,
        floor=log.floor,
        floor_zeros_only=log.floor_rule == "zeros",
        log_gain=log_gain,
        log_offset=log.offset,
        clamp_range=None if log.top_db is None else log.top_db * log_per_db,
        dct=dct,
        energy=options.energy,
        energy_gain=options.sample_scale**2 if options.energy == "raw" else spectrum_gain,
        cmvn_scope=options.cmvn_scope if is_normalised else None,
        scales_variance=options.cmvn == "mean-variance",
        cmvn_window=options.cmvn_window,
        deltas=delta_filters(options.deltas),
    )
