"""From samples to the logarithms of their bands, on the CPU. Must match kernels/features.cu.

The frames of several clips are computed in one go: their signals are laid end to end, whole hops
apart, and the few frames that straddle two are thrown away.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.recipe import INT16_SCALE, Recipe
from distmfcc.engines import cpu_kernels
from distmfcc.engines.cpu_vectors import LANES

Floats = NDArray[np.float32]

_LINE = 16  # values in a line of the cache

_spare_memory: list[Floats] = []
"""Kept between calls, as fresh pages would cost as much as the arithmetic in them."""


class Span(NamedTuple):
    """Consecutive frames of a clip."""

    samples: NDArray[Any]
    first: int
    frames: int


class Bands:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._framing = recipe, recipe.framing
        self._window = (recipe.window / 2).astype(np.float32)  # the kernel's spectrum is doubled
        turns = np.exp(-2j * np.pi * np.arange(recipe.fft_size) / recipe.fft_size)
        self._constants = (
            recipe.framing.hop,
            recipe.remove_dc,
            float(recipe.frame_preemphasis),
            float(recipe.energy_gain),
            self._window,
            _radices_of(recipe.fft_size // 2),
            turns.astype(np.complex64).view(np.float32),
            recipe.magnitude,
            *_filters_of(recipe),
        )
        self.gap = (len(self._window) - 1) // recipe.framing.hop
        """The frames between two spans."""

    def logarithms(self, spans: Sequence[Span]) -> tuple[Floats, list[int]]:
        """(energy and bands, frames), and where in it each span starts."""
        recipe, hop = self._recipe, self._framing.hop
        *places, end = accumulate([span.frames + self.gap for span in spans], initial=0)
        frames = whole_vectors(end - self.gap)
        signal_size = (frames + self.gap) * hop + LANES
        # The odd lines keep the two buffers of the FFT out of each other's cache sets.
        points_size = (recipe.fft_size + LANES) * LANES + 5 * _LINE
        memory = _borrow(signal_size + 2 * points_size)
        x, y = memory[: 2 * points_size].reshape(2, -1)
        signal = memory[2 * points_size :][:signal_size]
        signal[:] = 0
        for span, place in zip(spans, places, strict=True):
            self._lay(span, signal[place * hop :])
        energy = np.empty((recipe.has_energy + len(recipe.mel), frames), np.float32)
        cpu_kernels.energies(energy, signal, *self._constants, x, y)
        _spare_memory.append(memory)

        floor, first = (recipe.floor, recipe.floor_zeros_only), int(recipe.has_energy)
        if first:
            cpu_kernels.logarithms(energy[:first], *floor, 1.0, 0.0)
        cpu_kernels.logarithms(energy[first:], *floor, recipe.log_gain, recipe.log_offset)
        return energy, places

    def _lay(self, span: Span, zeros: Floats) -> None:
        """Puts down its samples, pre-emphasised and then padded."""
        samples, framing = span.samples, self._framing
        start = framing.start + span.first * framing.hop
        signal = zeros[: (span.frames - 1) * framing.hop + len(self._window)]
        stop = start + len(signal)
        first, end = min(max(start, 0), stop), min(max(start, len(samples)), stop)
        inside = signal[first - start : end - start]
        if len(inside):
            previous = float(samples[first - 1]) if first else 0.0
            preemphasis = float(self._recipe.signal_preemphasis)
            cpu_kernels.lay(inside, samples[first:end], previous, preemphasis, unit_of(samples))
        if framing.padding != "zero" and len(inside) < len(signal):
            self._mirror(samples, signal, start, first - start, stop - end)

    def _mirror(
        self, samples: NDArray[Any], signal: Floats, start: int, before: int, after: int
    ) -> None:
        """Fills what lies `before` the clip and `after` it."""
        framing, end = self._framing, len(signal) - after
        zeros = max(framing.min_extent - len(samples), 0)
        if max(before, after) < end - before and (not zeros or zeros >= after):  # one reflection
            skip = framing.padding != "symmetric"
            signal[:before] = signal[before + skip : 2 * before + skip][::-1]
            if not zeros:
                signal[end:] = signal[end - after - skip : end - skip][::-1]
            return
        outside = np.concatenate([np.arange(before), np.arange(end, len(signal))])
        sources = framing.sources(outside + start, len(samples))
        outside, sources = outside[sources < len(samples)], sources[sources < len(samples)]
        factor = np.float32(-self._recipe.signal_preemphasis)
        emphasised = samples[sources] + factor * samples[sources - 1] * (sources > 0)
        signal[outside] = emphasised * unit_of(samples)


def whole_vectors(frames: int) -> int:
    """An odd number of them, which keeps the rows of an array out of each other's cache sets."""
    return (-(-frames // LANES) | 1) * LANES


def unit_of(samples: NDArray[Any]) -> float:
    """Scaling by a power of two is exact, so both encodings give the same bits."""
    return 1 / INT16_SCALE if samples.dtype.kind == "i" else 1.0


def _radices_of(points: int) -> NDArray[np.int64]:
    radices = []
    for radix in (4, 2, 3, 5):
        while points % radix == 0:
            radices.append(radix)
            points //= radix
    assert points == 1
    return np.array(radices, np.int64)


def _filters_of(recipe: Recipe) -> tuple[NDArray[np.int64], NDArray[np.int64], Floats]:
    """Each one's first bin, where its weights start, and the weights."""
    mel, bins = recipe.mel, recipe.fft_size // 2 + 1
    firsts, offsets, weights = mel.first_bin, mel.offsets, mel.weights
    if recipe.energy == "spectrum":
        firsts, offsets = np.append(0, firsts), np.append(0, offsets + bins)
        weights = np.append(np.full(bins, recipe.energy_gain), weights)
    assert (firsts + np.diff(offsets)).max() <= bins
    return firsts.astype(np.int64), offsets.astype(np.int64), weights.astype(np.float32)


def _borrow(size: int) -> Floats:
    """It starts on a line of the cache, as a vector that straddles two is slow."""
    with suppress(IndexError):
        if len(memory := _spare_memory.pop()) >= size:
            return memory
    memory = np.empty(size + _LINE, np.float32)
    return memory[-memory.ctypes.data // memory.itemsize % _LINE :]
