"""From samples to the logarithms of their bands, on the CPU. Must match kernels/features.cu.

The frames of several clips are computed in one go: their signals are laid end to end, whole hops
apart, and the few frames that straddle two are thrown away.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import NDArray

from distmfcc.dsp.recipe import INT16_SCALE, Recipe

Floats = NDArray[np.float32]

_LANES = 4  # the FFT takes this many frames at once, and any that are left over far more slowly
_UFUNC_BUFFER = 16  # with a larger one, NumPy copies a broadcast operand before it is used
_INT16_UNIT = np.float32(1 / INT16_SCALE)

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
        # Unless it divides by the size, NumPy's FFT works in float64. The window makes up for that.
        self._window = (recipe.window * recipe.fft_size).astype(np.float32)
        self._filters = _filters_of(recipe)
        self.gap = (len(self._window) - 1) // recipe.framing.hop
        """The frames between two spans."""

    def logarithms(self, spans: Sequence[Span], block_samples: int) -> tuple[Floats, list[int]]:
        """(energy and bands, frames), and where in it each span starts."""
        recipe, hop = self._recipe, self._framing.hop
        *places, end = accumulate([span.frames + self.gap for span in spans], initial=0)
        frames = -(-(end - self.gap) // _LANES) * _LANES
        # An odd multiple keeps the rows of the transposed spectrum out of each other's cache sets.
        block = min(frames, (block_samples // recipe.fft_size // _LANES - 1 | 1) * _LANES)
        signal_size = (frames + self.gap) * hop
        block_size = block * (recipe.fft_size + 2)
        memory = _borrow(2 * (signal_size + block_size))
        signal, spare = memory[: 2 * signal_size].reshape(2, -1)
        signal[:] = 0
        for span, place in zip(spans, places, strict=True):
            self._lay(span, signal[place * hop :], spare)
        with np.errstate():
            np.setbufsize(_UFUNC_BUFFER)
            energy = self._energies(signal, spare, memory[2 * signal_size :], frames, block)
        _spare_memory.append(memory)

        if not recipe.floor_zeros_only:
            np.maximum(energy, np.float32(recipe.floor), out=energy)
        elif energy.min() == 0:
            energy[energy == 0] = recipe.floor
        bands = np.log(energy, out=energy)[recipe.has_energy :]
        if recipe.log_gain != 1:
            bands *= np.float32(recipe.log_gain)
        if recipe.log_offset:
            bands += np.float32(recipe.log_offset)
        return energy, places

    def _lay(self, span: Span, zeros: Floats, spare: Floats) -> None:
        """Puts down its samples, pre-emphasised and then padded."""
        samples, framing = span.samples, self._framing
        start = framing.start + span.first * framing.hop
        signal = zeros[: (span.frames - 1) * framing.hop + len(self._window)]
        stop = start + len(signal)
        first, end = min(max(start, 0), stop), min(max(start, len(samples)), stop)
        inside = signal[first - start : end - start]
        inside[:] = samples[first:end]
        if self._recipe.signal_preemphasis and len(inside):
            factor = np.float32(-self._recipe.signal_preemphasis)
            inside[1:] += np.multiply(inside[:-1], factor, out=spare[1 : len(inside)])
            if first:
                inside[0] += factor * samples[first - 1]
        if framing.padding != "zero" and len(inside) < len(signal):
            self._mirror(samples, signal, start, first - start, stop - end)
        if samples.dtype.kind == "i":
            signal *= _INT16_UNIT  # exact, so both encodings give the same bits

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
        signal[outside] = samples[sources] + factor * samples[sources - 1] * (sources > 0)

    def _energies(
        self, signal: Floats, spare: Floats, memory: Floats, count: int, block: int
    ) -> Floats:
        recipe, window, size = self._recipe, self._window, self._recipe.fft_size
        padded = memory[: block * size].reshape(block, size)
        padded[:, len(window) :] = 0
        frames = emphasised = self._frames(signal, count)
        means = np.zeros(count, np.float32)
        if recipe.remove_dc:
            np.divide(np.einsum("fn->f", frames), len(window), out=means)
        if is_altered := recipe.frame_preemphasis or recipe.remove_dc:
            # A frame's pre-emphasis is the signal's, but for its first sample.
            factor = np.float32(recipe.frame_preemphasis)
            np.multiply(signal[:-1], -factor, out=spare[1:])
            spare[0] = 0
            spare += signal
            emphasised = self._frames(spare, count)
            shifts, firsts = (1 - factor) * means, (1 - factor) * (frames[:, 0] - means)

        out = np.empty((recipe.has_energy + len(recipe.mel), count), np.float32)
        has_raw_energy = recipe.energy == "raw"
        for first in range(0, count, block):
            some, whole = slice(first, first + block), padded[: count - first]
            windowed = whole[:, : len(window)]
            if has_raw_energy:
                np.subtract(frames[some], means[some, None], out=windowed)
                np.einsum("fn,fn->f", windowed, windowed, out=out[0, some])
            if is_altered:
                np.subtract(emphasised[some], shifts[some, None], out=windowed)
                windowed[:, 0] = firsts[some]
                windowed *= window
            else:
                np.multiply(frames[some], window, out=windowed)
            out[has_raw_energy:, some] = self._filtered(whole, memory[block * size :])
        if has_raw_energy:
            out[0] *= np.float32(recipe.energy_gain)
        return out

    def _frames(self, signal: Floats, count: int) -> Floats:
        """Overlapping views of one signal."""
        strides = (self._framing.hop * signal.itemsize, signal.itemsize)
        return np.ndarray((count, len(self._window)), np.float32, signal, strides=strides)

    def _filtered(self, windowed: Floats, memory: Floats) -> Any:
        bins, count = self._recipe.fft_size // 2 + 1, len(windowed)
        parts = memory[: bins * 2 * count].reshape(bins, -1)  # the layout that CSR multiplies best
        spectrum: NDArray[Any] = parts.view(np.complex64)
        np.fft.rfft(windowed, norm="forward", out=spectrum.T)
        if self._recipe.magnitude:
            return self._filters @ np.abs(spectrum)
        np.square(parts, out=parts)
        # Real and imaginary parts are slow to add, so that waits if the filters leave far fewer.
        if 2 * len(self._recipe.mel) < bins:
            return _pairs_added(self._filters @ parts)
        return self._filters @ _pairs_added(parts)


def _pairs_added(rows: Floats) -> Floats:
    flat = rows.ravel()
    return (flat[0::2] + flat[1::2]).reshape(len(rows), -1)


def _filters_of(recipe: Recipe) -> Any:
    mel, bins = recipe.mel, recipe.fft_size // 2 + 1
    columns = np.repeat(mel.first_bin - mel.offsets[:-1], np.diff(mel.offsets))
    filters = scipy.sparse.csr_array(
        (mel.weights.astype(np.float32), columns + np.arange(len(columns)), mel.offsets),
        shape=(len(mel), bins),
    )
    if recipe.energy != "spectrum":
        return filters
    all_bins = scipy.sparse.csr_array(np.full((1, bins), recipe.energy_gain, np.float32))
    return scipy.sparse.vstack([all_bins, filters], "csr")


def _borrow(size: int) -> Floats:
    try:
        memory = _spare_memory.pop()
    except IndexError:
        return np.empty(size, np.float32)
    return memory if len(memory) >= size else np.empty(size, np.float32)
