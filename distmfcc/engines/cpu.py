"""The CPU engine.

It uses no BLAS, whose results can change with the number of threads.
"""

from typing import Any

import numpy as np
import scipy.fft
import scipy.sparse
from numpy.typing import NDArray

from distmfcc.audio.batch import Batch, Encoding
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Capacity

Floats = NDArray[np.float32]

# A block of frames this large stays in the L2 cache. Its odd size keeps the rows of the transposed
# spectrum out of each other's cache sets.
_BLOCK_SAMPLES = 248 * 512


class CpuEngine:
    def __init__(self, recipe: Recipe, capacity: Capacity) -> None:
        self._recipe = recipe
        self._capacity = capacity
        self._block_frames = _BLOCK_SAMPLES // recipe.fft_size
        # Scaling by a power of two is exact, so both encodings give the same bits.
        window = recipe.window.astype(np.float32)
        self._windows = {Encoding.FLOAT32: window, Encoding.INT16: window / np.float32(32768)}
        mel = recipe.mel
        bins = np.repeat(mel.first_bin - mel.offsets[:-1], np.diff(mel.offsets))
        self._mel = scipy.sparse.csr_array(
            (mel.weights.astype(np.float32), bins + np.arange(len(bins)), mel.offsets),
            shape=(len(mel), recipe.fft_size // 2 + 1),
        )
        mixing = np.eye(len(mel)) if recipe.dct is None else recipe.dct
        self._dct = scipy.sparse.csr_array((mixing * recipe.log_gain).astype(np.float32))

    def new_batch(self) -> Batch:
        capacity = self._capacity
        return Batch(np.empty(capacity.size, np.uint8), capacity.clips, capacity.rows)

    def compute(self, batch: Batch) -> Floats:
        out = np.empty((batch.rows, self._recipe.dims), np.float32)
        data, row = batch.data, 0
        for offset, size, samples, code in batch.clips.tolist():
            encoding, rows = Encoding(code), self._recipe.framing.count(samples)
            clip = data[offset : offset + size].view(encoding.dtype)
            self._clip_features(out[row : row + rows], clip, self._windows[encoding])
            row += rows
        return out

    def _clip_features(self, out: Floats, clip: NDArray[Any], window: Floats) -> None:
        sums = np.zeros(self._recipe.dims)
        for first in range(0, len(out), self._block_frames):
            rows = out[first : first + self._block_frames]
            frames = self._frames(clip, first, len(rows))
            columns = self._dct @ self._log_mel(np.einsum("fn,n->fn", frames, window))
            sums += columns.sum(axis=1, dtype=np.float64)
            rows[:] = columns.T
        if self._recipe.subtract_mean and len(out):
            out -= (sums / len(out)).astype(np.float32)

    def _frames(self, clip: NDArray[Any], first: int, count: int) -> Floats:
        """`count` pre-emphasised frames, as overlapping views of one signal."""
        length, hop = self._recipe.framing.length, self._recipe.framing.hop
        start, span = first * hop, (count - 1) * hop + length
        present = clip[start : start + span].astype(np.float32)
        signal = np.empty(span, np.float32)
        signal[len(present) :] = 0
        if len(present):
            factor = np.float32(-self._recipe.preemphasis)
            signal[0] = factor * clip[start - 1] if start else 0
            np.multiply(present[:-1], factor, out=signal[1 : len(present)])
            signal[: len(present)] += present
        strides = (hop * signal.itemsize, signal.itemsize)
        return np.ndarray((count, length), np.float32, signal, strides=strides)

    def _log_mel(self, frames: Floats) -> Floats:
        """(bands, frames). Transforming the transpose gives the layout that CSR multiplies best."""
        recipe = self._recipe
        spectrum = scipy.fft.rfft(frames.T, recipe.fft_size, axis=0)
        if recipe.magnitude:
            energy = self._mel @ np.abs(spectrum)
        else:
            # Real and imaginary parts are added after the filters, where there are far fewer.
            parts = np.ascontiguousarray(spectrum).view(np.float32)
            halves = self._mel @ np.square(parts, out=parts)
            energy = halves[:, 0::2] + halves[:, 1::2]
        energy[energy == 0 if recipe.floor_zeros_only else energy < recipe.floor] = recipe.floor
        return np.asarray(np.log(energy, out=energy))
