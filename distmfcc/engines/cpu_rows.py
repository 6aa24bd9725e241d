"""What looks across the frames of a clip, on the CPU: the clamp, CMVN and deltas."""

from itertools import accumulate, pairwise

import numpy as np

from distmfcc.dsp import moments
from distmfcc.dsp.deltas import Deltas
from distmfcc.dsp.moments import CHUNK_FRAMES, Sums
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines import cpu_kernels
from distmfcc.engines.base import Rows
from distmfcc.engines.cpu_bands import whole_vectors
from distmfcc.engines.cpu_vectors import LANES


class RowSteps:
    """Each step may overwrite its input. Must match kernels/rows.cu."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        if recipe.dct is not None:  # the energy passes through, as a run of one weight
            kept, (count, bands) = int(recipe.has_energy), recipe.dct.shape
            self._dct_runs = (
                np.array([0] * kept + [kept] * count, np.int64),
                np.cumsum([0] + [1] * kept + [bands] * count, dtype=np.int64),
                np.append(np.ones(kept), recipe.dct).astype(np.float32),
            )

    def cepstra(self, columns: Rows) -> Rows:
        """The DCT, if there is one, of (energy and bands, frames)."""
        recipe, (width, frames) = self._recipe, columns.shape
        if recipe.dct is None:
            return columns
        assert width == recipe.has_energy + len(recipe.mel)
        if frames % LANES or not columns.flags.c_contiguous or columns.dtype != np.float32:
            given, columns = columns, np.zeros((width, whole_vectors(frames)), np.float32)
            columns[:, :frames] = given
        out = np.empty((recipe.static_dims, columns.shape[1]), np.float32)
        scratch = np.empty(width * LANES, np.float32)
        cpu_kernels.weigh_columns(out, columns, *self._dct_runs, scratch)
        return out[:, :frames]

    def static(self, raw: Rows, peak: float | None = None) -> Rows:
        """`peak` is that of the whole clip, if `raw` is only a part."""
        recipe = self._recipe
        if recipe.clamp_range is None:
            return raw
        peak = recipe.peak_of(raw) if peak is None else peak
        bands = raw[:, recipe.has_energy :]
        np.maximum(bands, np.float32(peak) - np.float32(recipe.clamp_range), out=bands)
        return np.ascontiguousarray(self.cepstra(raw.T).T)

    def clamp_clips(self, columns: Rows, places: list[int], frames: list[int]) -> None:
        """Whole clips start at these places in (energy and bands, frames), with gaps between."""
        bands = columns[self._recipe.has_energy :]
        floors = np.maximum.reduce(bands) - np.float32(self._recipe.clamp_range)
        for place, count in zip(places, frames, strict=True):
            own = floors[place : place + count]
            own.fill(np.maximum.reduce(own))
        np.maximum(bands, floors, out=bands)

    def store_clips(self, static: Rows, frames: list[int], out: Rows) -> None:
        """`stored` for whole clips that lie back to back."""
        recipe = self._recipe
        if recipe.cmvn_scope == "utterance":
            sums = moments.clip_sums(static, frames)
            shift, scale = moments.shift_and_scale(sums, recipe.scales_variance)
            static -= shift.repeat(frames, axis=0)
            if recipe.scales_variance:
                static *= scale.repeat(frames, axis=0)
        if recipe.deltas or recipe.cmvn_scope == "sliding":
            for first, end in pairwise(accumulate(frames, initial=0)):
                out[first:end] = self._from_neighbours(static[first:end])
        else:
            out[:] = static

    def stored(self, static: Rows, sums: Sums | None = None) -> Rows:
        """`sums` are those of the whole clip, if `static` is only a part."""
        recipe = self._recipe
        if recipe.cmvn_scope == "utterance":
            sums = moments.clip_sums(static, [len(static)]) if sums is None else sums
            shift, scale = moments.shift_and_scale(sums, recipe.scales_variance)
            static -= shift
            if recipe.scales_variance:
                static *= scale
        return self._from_neighbours(static)

    def _from_neighbours(self, static: Rows) -> Rows:
        """Sliding CMVN and deltas."""
        recipe = self._recipe
        if recipe.cmvn_scope == "sliding":
            starts = range(0, len(static), CHUNK_FRAMES)
            static = np.concatenate([self._slid_chunk(static, first) for first in starts])
        return _with_deltas(static, recipe.deltas) if recipe.deltas else static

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
