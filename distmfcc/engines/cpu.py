"""The CPU engine.

It uses no BLAS, whose results can change with the number of threads.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips, Encoding
from distmfcc.dsp.dither import gaussian_noise
from distmfcc.dsp.moments import (
    CHUNK_FRAMES,
    Sums,
    added_in_order,
    chunk_sums,
    clip_sums,
    sums_width,
)
from distmfcc.dsp.recipe import Recipe
from distmfcc.dsp.resampling import Ratio, resample
from distmfcc.engines.base import Features, Rows, Want
from distmfcc.engines.cpu_bands import Bands, Span, unit_of
from distmfcc.engines.cpu_rows import RowSteps
from distmfcc.engines.cpu_threads import default_threads, shared_map

_STEP_SAMPLES = 1 << 19  # of frames: few calls, whose arrays still fit the cache
_FINISHED_VALUES = 1 << 17
_CLAMPED_FRAMES = 1000  # they are transposed, which a power of two would make slow
_CHECKED_SAMPLES = 1 << 19
_DITHER_STEP = 1 << 15

Check = Callable[[NDArray[Any]], None]
"""Raises if these samples are bad."""
Clip = tuple[NDArray[Any], int, int]
"""Samples, their rate, and the seed of their dither."""


class _Call(NamedTuple):
    want: Want
    check: Check


class _Run(NamedTuple):
    """Clips that fit one step, or a single longer one."""

    clips: Sequence[Clip]
    frames: list[int]
    rows: Rows
    sums: Sums


class CpuEngine:
    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self._bands, self._steps = recipe, Bands(recipe), RowSteps(recipe)
        self._step_frames = max(2, _STEP_SAMPLES // max(recipe.fft_size, recipe.framing.hop))
        self._has_clamp = recipe.clamp_range is not None

    def pin(self, shared: NDArray[np.uint8]) -> None:
        """All memory is alike here."""

    def compute(self, data: NDArray[np.uint8], clips: Clips, want: Want) -> Features:
        each = [
            (data[offset : offset + size].view(Encoding(encoding).dtype), rate, seed)
            for offset, size, _, encoding, rate, seed in clips.tolist()
        ]
        return self.compute_clips(each, want, lambda samples: None, may_share=False)

    def compute_clips(
        self, clips: Sequence[Clip], want: Want, check: Check, may_share: bool
    ) -> Features:
        """All samples pass `check` before use. With `may_share`, other threads may help."""
        recipe = self._recipe
        frames = [recipe.frames(len(samples), rate) for samples, rate, _ in clips]
        dims = recipe.raw_dims if want is Want.RAW_ROWS else recipe.dims
        rows = np.empty((sum(frames), dims), np.float32)
        sums = np.zeros((len(clips), sums_width(dims)))
        threads = default_threads() if may_share and len(rows) > self._step_frames else 1
        call = _Call(want, check)
        runs, most = [], max(self._step_frames, len(rows) // (2 * threads))
        for run in self._runs(_Run(clips, frames, rows, sums)):
            if len(run.rows) > most:  # one thread would still be at it when the others are done
                self._long_clip(run, call, threads)
            else:
                runs.append(run)
        shared_map(lambda run: self._compute_run(run, call), runs, threads)
        return Features(rows, sums if want is Want.ROWS_AND_SUMS else None)

    def static_sums(self, raw: Rows, peak: float) -> Sums:
        return chunk_sums(self._steps.static(raw, peak))

    def finish(self, raw: Rows, peak: float, static_sums: Sums) -> tuple[Rows, Sums]:
        rows = self._steps.stored(self._steps.static(raw, peak), static_sums)
        return rows, chunk_sums(rows)

    def _runs(self, whole: _Run) -> Iterator[_Run]:
        clips, frames, rows, sums = whole
        first = row = laid = 0
        for end, count in enumerate(frames, 1):
            laid += count + self._bands.gap
            if end == len(frames) or laid + frames[end] > self._step_frames:
                some = slice(first, end)
                own_rows = rows[row : row + sum(frames[some])]
                yield _Run(clips[some], frames[some], own_rows, sums[some])
                first, row, laid = end, row + len(own_rows), 0

    def _compute_run(self, run: _Run, call: _Call) -> None:
        if len(run.rows) > self._step_frames:
            self._long_clip(run, call, 1)
            return
        for samples, _, _ in run.clips:
            call.check(samples)
        spans = [
            Span(self._prepared(clip, 1), 0, count)
            for clip, count in zip(run.clips, run.frames, strict=True)
            if count
        ]
        if not spans:
            return
        steps, frames = self._steps, [span.frames for span in spans]
        columns, places = self._bands.logarithms(spans)
        if call.want is Want.RAW_ROWS:
            _gather(self._raw(columns), places, frames, run.rows)
            return
        if self._has_clamp:
            steps.clamp_clips(columns, places, frames)
        static = self._room_for_static(run.rows)
        _gather(steps.cepstra(columns), places, frames, static)
        if static is not run.rows:
            steps.store_clips(static, frames, run.rows)
        if call.want is Want.ROWS_AND_SUMS:
            run.sums[:] = clip_sums(run.rows, run.frames)

    def _long_clip(self, run: _Run, call: _Call, threads: int) -> None:
        recipe, [clip], rows = self._recipe, run.clips, run.rows
        shared_map(call.check, _cut(clip[0], _CHECKED_SAMPLES), threads)
        samples = self._prepared(clip, threads)
        if call.want is Want.RAW_ROWS:
            self._fill_raw(rows, samples, threads)
            return
        static = self._room_for_static(rows)
        if self._has_clamp:
            shape = len(rows), recipe.raw_dims
            raw = static if recipe.dct is None else np.empty(shape, np.float32)
            peak, piece = self._fill_raw(raw, samples, threads), _CLAMPED_FRAMES

            def clamp(first: int) -> None:
                static[first : first + piece] = self._steps.static(raw[first : first + piece], peak)

            shared_map(clamp, range(0, len(raw), piece), threads)
        else:
            self._fill_raw(static, samples, threads)
        if static is not rows:
            self._store_long_clip(static, rows, threads)
        if call.want is Want.ROWS_AND_SUMS:
            run.sums[0] = _sums_of(rows, threads)

    def _fill_raw(self, raw: Rows, samples: NDArray[Any], threads: int) -> float:
        """Returns their peak, if there is a clamp. Each thread gets as many steps, none tiny."""
        steps = -(-len(raw) // (self._step_frames * threads)) * threads
        step = max(-(-len(raw) // steps), self._step_frames // 2)

        def fill(first: int) -> float:
            part = raw[first : first + step]
            span = Span(samples, first, len(part))
            columns, _ = self._bands.logarithms([span])
            part[:] = self._raw(columns).T[: len(part)]
            return self._recipe.peak_of(part) if self._has_clamp else 0

        return max(shared_map(fill, range(0, len(raw), step), threads))

    def _store_long_clip(self, static: Rows, out: Rows, threads: int) -> None:
        """A piece and its margins are whole chunks, so they give the bits that the clip would."""
        recipe, steps = self._recipe, self._steps
        sums = _sums_of(static, threads) if recipe.cmvn_scope == "utterance" else None
        margin = -(-recipe.context // CHUNK_FRAMES) * CHUNK_FRAMES
        piece = max(_piece_frames(out), 2 * margin)

        def store(first: int) -> None:
            start, part = max(first - margin, 0), out[first : first + piece]
            stored = steps.stored(static[start : first + piece + margin].copy(), sums)
            part[:] = stored[first - start :][: len(part)]

        shared_map(store, range(0, len(out), piece), threads)

    def _raw(self, columns: Rows) -> Rows:
        return columns if self._has_clamp else self._steps.cepstra(columns)

    def _room_for_static(self, rows: Rows) -> Rows:
        if self._recipe.cmvn_scope or self._recipe.deltas:
            return np.empty((len(rows), self._recipe.static_dims), np.float32)
        return rows

    def _prepared(self, clip: Clip, threads: int) -> NDArray[Any]:
        """Resampled and dithered."""
        recipe, (samples, rate, seed) = self._recipe, clip
        if rate == recipe.sample_rate and not recipe.dither:
            return samples
        unit = np.float32(unit_of(samples))
        if rate == recipe.sample_rate:
            samples = samples * unit
        else:
            ratio, hop = Ratio.of(rate, recipe.sample_rate), recipe.framing.hop
            samples = resample(samples, ratio, hop, partial(shared_map, threads=threads))
            samples *= unit

        def dither(first: int) -> None:
            part = samples[first : first + _DITHER_STEP]
            part += np.float32(recipe.dither) * gaussian_noise(seed + first, len(part))

        shared_map(dither, range(0, len(samples) * bool(recipe.dither), _DITHER_STEP), threads)
        return samples


def _gather(columns: Rows, places: list[int], frames: list[int], out: Rows) -> None:
    laid, row = columns.T, 0
    for place, count in zip(places, frames, strict=True):
        out[row : row + count], row = laid[place : place + count], row + count


def _cut(array: NDArray[Any], length: int) -> list[NDArray[Any]]:
    return [array[first : first + length] for first in range(0, len(array), length)]


def _piece_frames(rows: Rows) -> int:
    """Whole chunks."""
    return max(1, _FINISHED_VALUES // (rows.shape[1] * CHUNK_FRAMES)) * CHUNK_FRAMES


def _sums_of(rows: Rows, threads: int) -> Sums:
    pieces = _cut(rows, _piece_frames(rows))
    return added_in_order(np.concatenate(shared_map(chunk_sums, pieces, threads)))
