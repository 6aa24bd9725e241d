"""Mel filters, as compressed sparse rows."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distmfcc.options import MelOptions

Floats = NDArray[np.float64]

# Slaney's scale is linear up to 1 kHz (15 mel), and gains 27 mel with each factor of 6.4 above.
_BREAK_HZ, _BREAK_MEL, _LOG_STEP = 1000.0, 15.0, np.log(6.4) / 27


@dataclass(frozen=True)
class MelRows:
    """Filter b weighs one run of bins: `weights[offsets[b]:offsets[b + 1]]`, from `first_bin[b]`.

    A filter that falls between two bins has an empty run.
    """

    first_bin: NDArray[np.int64]
    offsets: NDArray[np.int64]
    weights: Floats

    def __len__(self) -> int:
        return len(self.first_bin)

    def run(self, band: int) -> Floats:
        return self.weights[self.offsets[band] : self.offsets[band + 1]]


def absolute_hz(hz: float | None, sample_rate: int) -> float:
    """As in Kaldi, 0 or less counts from half the sample rate."""
    return hz if hz and hz > 0 else sample_rate / 2 + (hz or 0)


def vtln_knots(options: MelOptions, sample_rate: int) -> Floats:
    """Where the warp bends. It moves the inner two, and neither passes its cut-off."""
    warp, low, high = options.vtln_warp, options.vtln_low_hz, options.vtln_high_hz
    inner = low * max(1, warp), absolute_hz(high, sample_rate) * min(1, warp)
    return np.array([options.low_hz, *inner, absolute_hz(options.high_hz, sample_rate)])


def single_bins(first: int, end: int, gain: float) -> MelRows:
    """A filter for each bin, which makes a spectrogram of the bands."""
    return MelRows(np.arange(first, end), np.arange(end - first + 1), np.full(end - first, gain))


def mel_rows(options: MelOptions, sample_rate: int, fft_size: int, gain: float) -> MelRows:
    """The filters of `options`, each multiplied by `gain`."""
    limits = np.array([options.low_hz, absolute_hz(options.high_hz, sample_rate)])
    low_mel, high_mel = _hz_to_mel(limits, options.scale)
    corners_mel = np.linspace(low_mel, high_mel, options.bands + 2)
    corners_hz = _mel_to_hz(corners_mel, options.scale)
    if options.vtln_warp != 1:
        knots = vtln_knots(options, sample_rate)
        moved = knots / [1, options.vtln_warp, options.vtln_warp, 1]
        corners_hz = np.interp(corners_hz, knots, moved)
        corners_mel = _hz_to_mel(corners_hz, options.scale)

    axis = np.arange(fft_size // 2 + 1, dtype=np.float64)
    if options.triangles == "bins":
        corners = np.floor((fft_size + 1) * corners_hz / sample_rate)
    elif options.triangles == "hz":
        axis, corners = axis * sample_rate / fft_size, corners_hz
    else:
        axis, corners = _hz_to_mel(axis * sample_rate / fft_size, options.scale), corners_mel

    edges = np.searchsorted(axis, corners)
    first_bins, runs = [], []
    for band in range(options.bands):
        left, peak, right = corners[band : band + 3]
        rising = (axis[edges[band] : edges[band + 1]] - left) / (peak - left)
        falling = (right - axis[edges[band + 1] : edges[band + 2]]) / (right - peak)
        height = 2 / (corners_hz[band + 2] - corners_hz[band]) if options.unit_area else 1.0
        triangle = np.concatenate([rising, falling]) * height * gain
        run = np.trim_zeros(triangle, "f")
        first_bins.append(edges[band] + len(triangle) - len(run) if len(run) else 0)
        runs.append(run)
    offsets = np.cumsum([0, *map(len, runs)])
    return MelRows(np.array(first_bins, np.int64), offsets, np.concatenate(runs))


def _hz_to_mel(hz: Floats, scale: str) -> Floats:
    if scale == "htk":
        return 2595 * np.log10(1 + hz / 700)
    above = _BREAK_MEL + np.log(np.maximum(hz, _BREAK_HZ) / _BREAK_HZ) / _LOG_STEP
    return np.where(hz < _BREAK_HZ, hz * _BREAK_MEL / _BREAK_HZ, above)


def _mel_to_hz(mel: Floats, scale: str) -> Floats:
    if scale == "htk":
        return 700 * (10 ** (mel / 2595) - 1)
    above = _BREAK_HZ * np.exp((mel - _BREAK_MEL) * _LOG_STEP)
    return np.where(mel < _BREAK_MEL, mel * _BREAK_HZ / _BREAK_MEL, above)
