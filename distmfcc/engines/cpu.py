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

# A block of frames this large stays in the L2 cache. Not being a power of two, it keeps the rows of
# the transposed spectrum out of each other's cache sets.
_BLOCK_SAMPLES = 124 * 512
_BLOCKS_PER_STEP = 16  # the other stages touch less memory, and are cheaper in fewer calls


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
        step = self._block_frames * _BLOCKS_PER_STEP
        for first in range(0, len(out), step):
            rows = out[first : first + step]
            columns = self._dct @ self._log_mel(self._frames(clip, first, len(rows)), window)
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
        factor = np.float32(-self._recipe.preemphasis)
        signal[0] = factor * clip[start - 1] if start else 0
        np.multiply(present[:-1], factor, out=signal[1 : len(present)])
        signal[: len(present)] += present
        strides = (hop * signal.itemsize, signal.itemsize)
        return np.ndarray((count, length), np.float32, signal, strides=strides)

    def _log_mel(self, frames: Floats, window: Floats) -> Floats:
        """(bands, frames)."""
        recipe, size = self._recipe, self._block_frames
        blocks = [frames[first : first + size] for first in range(0, len(frames), size)]
        energy = np.concatenate([self._filtered(block, window) for block in blocks], axis=1)
        if not recipe.magnitude:
            energy = energy[:, 0::2] + energy[:, 1::2]
        if energy.min() < recipe.floor:
            energy[energy == 0 if recipe.floor_zeros_only else energy < recipe.floor] = recipe.floor
        return np.asarray(np.log(energy, out=energy))

    def _filtered(self, frames: Floats, window: Floats) -> Any:
        """For power, real and imaginary parts stay apart: there are far fewer to add afterwards."""
        windowed = np.einsum("fn,n->fn", frames, window)
        # Transforming the transpose gives (bins, frames), the layout that CSR multiplies best.
        spectrum = scipy.fft.rfft(windowed.T, self._recipe.fft_size, axis=0)
        if self._recipe.magnitude:
            return self._mel @ np.abs(spectrum)
        parts = np.ascontiguousarray(spectrum).view(np.float32)
        return self._mel @ np.square(parts, out=parts)
