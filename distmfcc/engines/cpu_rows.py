"""What looks across the frames of a clip, on the CPU: the clamp, CMVN and deltas."""

from itertools import accumulate, pairwise

import numpy as np
import scipy.sparse

from distmfcc.dsp import moments
from distmfcc.dsp.deltas import Deltas
from distmfcc.dsp.moments import CHUNK_FRAMES, Sums
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import Rows


class RowSteps:
    """Each step may overwrite its input. Must match kernels/rows.cu."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._dct = None
        if recipe.dct is not None:
            kept = np.eye(int(recipe.has_energy))
            blocks = [scipy.sparse.csr_array(block) for block in (kept, recipe.dct)]
            self._dct = scipy.sparse.block_diag(blocks, "csr", np.float32)

    def cepstra(self, columns: Rows) -> Rows:
        """The DCT, if there is one, of (energy and bands, frames)."""
        return columns if self._dct is None else np.asarray(self._dct @ columns)

    def static(self, raw: Rows, peak: float | None = None) -> Rows:
        """`peak` is that of the whole clip, if `raw` is only a part."""
        recipe = self._recipe
        if recipe.clamp_range is None:
            return raw
        self._clamp(raw, recipe.peak_of(raw) if peak is None else peak)
        return np.ascontiguousarray(self.cepstra(raw.T).T)

    def finish_clips(self, raw: Rows, frames: list[int], out: Rows) -> None:
        """From the raw rows of whole clips, back to back, to their stored ones."""
        recipe, static = self._recipe, raw
        clips = [slice(*ends) for ends in pairwise(accumulate(frames, initial=0))]
        if recipe.clamp_range is not None:
            for clip in clips:
                self._clamp(raw[clip], recipe.peak_of(raw[clip]))
            static = np.ascontiguousarray(self.cepstra(raw.T).T)
        for clip in clips:
            out[clip] = self.stored(static[clip])

    def stored(self, static: Rows, sums: Sums | None = None) -> Rows:
        """`sums` are those of the whole clip, if `static` is only a part."""
        recipe = self._recipe
        if recipe.cmvn_scope == "utterance":
            sums = moments.added_in_order(moments.chunk_sums(static)) if sums is None else sums
            shift, scale = moments.shift_and_scale(sums, recipe.scales_variance)
            static -= shift
            if recipe.scales_variance:
                static *= scale
        elif recipe.cmvn_scope == "sliding":
            starts = range(0, len(static), CHUNK_FRAMES)
            static = np.concatenate([self._slid_chunk(static, first) for first in starts])
        return _with_deltas(static, recipe.deltas) if recipe.deltas else static

    def _clamp(self, raw: Rows, peak: float) -> None:
        bands = raw[:, self._recipe.has_energy :]
        np.maximum(bands, np.float32(peak) - np.float32(self._recipe.clamp_range), out=bands)

    def _slid_chunk(self, static: Rows, first: int) -> Rows:
        """The running sums start afresh in each chunk."""
        frames = np.arange(first, min(first + CHUNK_FRAMES, len(static)))
        starts, ends = moments.windows(frames, len(static), self._recipe.cmvn_window)
        seen = static[starts[0] : ends[-1]].astype(np.float64)
        running = np.zeros((1 + len(seen), moments.sums_width(static.shape[1])))
        np.cumsum(np.column_stack([np.ones(len(seen)), seen, seen * seen]), 0, out=running[1:])
        shift, scale = moments.shift_and_scale(
            running[ends - starts[0]] - running[starts - starts[0]],
            self._recipe.scales_variance,
            moments.SLIDING_VARIANCE_FLOOR,
        )
        return (static[frames] - shift) * scale


def _with_deltas(static: Rows, deltas: Deltas) -> Rows:
    """The taps add up to zero, so they are applied to differences: a constant gives exactly 0."""
    blocks, frames, reach = [static], len(static), deltas.reach
    for taps in deltas.taps.astype(np.float32):
        source = blocks[-1] if deltas.is_chained else static
        padded = source.take(np.arange(-reach, frames + reach), axis=0, mode="clip")
        delta = np.zeros_like(static)
        for shift, tap in enumerate(taps):
            if shift != reach:
                delta += tap * (padded[shift : shift + frames] - source)
        if deltas.copies_at_ends and frames > 2 * reach:
            delta[:reach], delta[-reach:] = delta[reach], delta[-reach - 1]
        blocks.append(delta)
    return np.hstack(blocks)
