"""Options and a sample rate, worked out into the numbers that an engine needs."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.cepstra import dct_rows
from distmfcc.dsp.framing import Framing, ms_to_samples
from distmfcc.dsp.mel import MelRows, mel_rows
from distmfcc.dsp.windows import window
from distmfcc.errors import JobError
from distmfcc.options import FeatureOptions

FFT_SIZES = tuple(2**power for power in range(6, 14))

_LOG10 = 1 / math.log(10)
_LOG_GAINS = {"ln": 1.0, "log10": _LOG10, "10log10": 10 * _LOG10, "20log10": 20 * _LOG10}


@dataclass(frozen=True)
class Recipe:
    """The pipeline in its order. Tables are float64; an engine rounds them once."""

    preemphasis: float
    framing: Framing
    window: NDArray[np.float64]
    """Includes the sample scale."""
    fft_size: int
    magnitude: bool
    mel: MelRows
    """Includes the division by the FFT size."""
    floor: float
    floor_zeros_only: bool
    log_gain: float
    """Multiplies the natural logarithm."""
    dct: NDArray[np.float64] | None
    """(dims, bands), or None for log-mel output."""
    subtract_mean: bool

    @property
    def dims(self) -> int:
        return len(self.mel if self.dct is None else self.dct)


def build_recipe(options: FeatureOptions, sample_rate: int) -> Recipe:
    """Raises JobError if the options cannot work at this rate."""
    framing = _framing(options, sample_rate)
    fft_size = _fft_size(options, framing.length, sample_rate)
    _check_band(options, sample_rate)
    spectrum_gain = 1 / fft_size if options.spectrum.divide_by_fft_size else 1.0
    return Recipe(
        preemphasis=options.frame.preemphasis,
        framing=framing,
        window=window(options.frame.window, framing.length) * options.sample_scale,
        fft_size=fft_size,
        magnitude=options.spectrum.kind == "magnitude",
        mel=mel_rows(options.mel, sample_rate, fft_size, spectrum_gain),
        floor=options.log.floor,
        floor_zeros_only=options.log.floor_rule == "zeros",
        log_gain=_LOG_GAINS[options.log.kind],
        dct=dct_rows(options.cepstra, options.mel.bands) if options.kind == "mfcc" else None,
        subtract_mean=options.cmvn == "mean",
    )


def _framing(options: FeatureOptions, sample_rate: int) -> Framing:
    frame = options.frame
    length = ms_to_samples(frame.length_ms, sample_rate)
    hop = ms_to_samples(frame.hop_ms, sample_rate)
    if not 2 <= length <= FFT_SIZES[-1]:
        raise JobError(
            f"features.frame.length_ms: {frame.length_ms:g} ms is {length:,} samples at "
            f"{sample_rate:,} Hz. Choose a length, in milliseconds, of 2 to 8,192 samples."
        )
    if not 1 <= hop <= length:
        raise JobError(
            f"features.frame.hop_ms: {frame.hop_ms:g} ms is {hop:,} samples at {sample_rate:,} Hz. "
            f"Choose a hop, in milliseconds, from 1 sample to the frame's {length:,}."
        )
    return Framing(length, hop, frame.framing)


def _fft_size(options: FeatureOptions, frame_length: int, sample_rate: int) -> int:
    possible = [size for size in FFT_SIZES if size >= frame_length]
    wanted = options.spectrum.fft_size
    if wanted is not None and wanted not in possible:
        raise JobError(
            f"features.spectrum.fft_size: {wanted} is not a power of two that holds a frame of "
            f"{frame_length:,} samples at {sample_rate:,} Hz. "
            f"Choose from {', '.join(map(str, possible))}."
        )
    return wanted or possible[0]


def _check_band(options: FeatureOptions, sample_rate: int) -> None:
    nyquist = sample_rate / 2
    low, high = options.mel.low_hz, options.mel.high_hz or nyquist
    if high > nyquist:
        raise JobError(
            f"features.mel.high_hz: {high:g} Hz is above half the sample rate. "
            f"Choose {nyquist:g} or less, or leave it out."
        )
    if low + 1 > high:
        raise JobError(
            f"features.mel.low_hz: {low:g} Hz leaves no room below the top of the band, "
            f"{high:g} Hz. Choose a lower value."
        )
