"""`mfcc-12` as a textbook has it, compiled for one core: a radix-2 FFT and dense filters."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from benchmarks.published.staged import dense_filters
from distmfcc.dsp.recipe import INT16_SCALE, Recipe


def textbook_mfcc(recipe: Recipe) -> Callable[[NDArray[np.int16]], NDArray[np.float32]]:
    """The tables are made once, outside the function that is returned."""
    assert recipe.dct is not None
    size, hop, factor = recipe.fft_size, recipe.framing.hop, recipe.signal_preemphasis
    window, filters, dct = recipe.window / INT16_SCALE, dense_filters(recipe), recipe.dct.copy()
    floor, log_gain, bits = recipe.floor, recipe.log_gain, size.bit_length() - 1
    reversed_bits = np.array([int(f"{n:0{bits}b}"[::-1], 2) for n in range(size)])
    twiddles = np.exp(-2j * np.pi * np.arange(size // 2) / size)

    def fill(out: Any, samples: Any, x: Any, powers: Any, bands: Any) -> None:
        for frame in range(len(out)):
            for n in range(size):
                at = frame * hop + n
                value = 0.0
                if at < len(samples):
                    value = samples[at] - (factor * samples[at - 1] if at else 0.0)
                x[reversed_bits[n]] = value * window[n]
            for number in range(bits):
                span = 1 << number
                for k in range(span):
                    twiddle = twiddles[k << (bits - 1 - number)]
                    for first in range(k, size, 2 * span):
                        a, b = x[first], x[first + span] * twiddle
                        x[first], x[first + span] = a + b, a - b
            for n in range(len(powers)):
                powers[n] = x[n].real * x[n].real + x[n].imag * x[n].imag
            for band in range(len(bands)):
                total = 0.0
                for n in range(len(powers)):
                    total += filters[band, n] * powers[n]
                bands[band] = log_gain * np.log(total if total else floor)
            for coefficient in range(len(dct)):
                total = 0.0
                for band in range(len(bands)):
                    total += dct[coefficient, band] * bands[band]
                out[frame, coefficient] = total

    compiled = numba.njit(fastmath=True)(fill)

    def features(samples: NDArray[np.int16]) -> NDArray[np.float32]:
        out = np.full((recipe.framing.count(len(samples)), len(dct)), np.nan)
        compiled(out, samples, np.empty(size, complex), *map(np.empty, filters.shape[::-1]))
        return np.asarray(out - out.mean(axis=0), np.float32)

    return features
