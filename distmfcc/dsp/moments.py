"""Float64 sums over frames, from which means and variances come.

A row of sums is the number of frames, each column's sum, and each column's sum of squares. A clip's
sums are those of its chunks added in order, so they do not depend on how its work was divided.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import NDArray

from distmfcc.options import FeatureOptions, WindowOptions

Sums = NDArray[np.float64]

CHUNK_FRAMES = 256
VARIANCE_FLOOR, SLIDING_VARIANCE_FLOOR = 1e-20, 1e-10
"""Kaldi's."""
LEAST_SPREAD = 2.0**-20
"""As a share of the mean. Less is float32's rounding, and is lost when the squares cancel."""


def sums_width(dims: int) -> int:
    return 1 + 2 * dims


def chunk_sums(rows: NDArray[np.float32]) -> Sums:
    return _sums_between(rows, [*range(0, len(rows), CHUNK_FRAMES), len(rows)])


def clip_sums(rows: NDArray[np.float32], frames: Sequence[int]) -> Sums:
    """Of each of some clips that lie back to back."""
    edges: list[int] = []
    owners = []
    for clip, (first, end) in enumerate(pairwise(accumulate(frames, initial=0))):
        edges += (starts := range(first, end, CHUNK_FRAMES))
        owners += [clip] * len(starts)
    sums = np.zeros((len(frames), sums_width(rows.shape[1])))
    np.add.at(sums, np.array(owners, np.intp), _sums_between(rows, [*edges, len(rows)]))  # in order
    return sums


def _sums_between(rows: NDArray[np.float32], edges: list[int]) -> Sums:
    places, wide, dims = np.array(edges), rows.astype(np.float64), rows.shape[1]
    starts, sums = places[:-1], np.empty((len(edges) - 1, sums_width(dims)))
    sums[:, 0] = places[1:] - starts
    sums[:, 1 : 1 + dims] = np.add.reduceat(wide, starts)
    sums[:, 1 + dims :] = np.add.reduceat(np.square(wide, out=wide), starts)
    return sums


def added_in_order(rows: Sums, total: Sums | None = None) -> Sums:
    """`total` plus one row after the other, which `sum` does not promise."""
    first = np.zeros(rows.shape[1]) if total is None else total
    return np.array(np.concatenate([first[None], rows]).cumsum(axis=0)[-1])


def mean_and_variance(sums: Sums) -> tuple[Sums, Sums]:
    """Of one row of sums, or of each. Both are zero where there are no frames."""
    averages, dims = sums[..., 1:] / np.maximum(sums[..., :1], 1), sums.shape[-1] // 2
    mean = averages[..., :dims]
    return mean, np.maximum(averages[..., dims:] - mean * mean, 0)


def shift_and_scale(
    sums: Sums, scales_variance: bool, variance_floor: float = VARIANCE_FLOOR
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """`(rows - shift) * scale` is CMVN. Must match `Normaliser` in kernels/normalise.cuh."""
    mean, variance = mean_and_variance(sums)
    if not scales_variance:
        return mean.astype(np.float32), np.ones(mean.shape, np.float32)
    floor = np.maximum(np.square(LEAST_SPREAD * mean), variance_floor)
    spread = np.sqrt(np.maximum(variance, floor))
    return mean.astype(np.float32), (1 / spread).astype(np.float32)


def shift_and_scale_with_deltas(
    sums: Sums, options: FeatureOptions
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """For rows that have their deltas already, though CMVN comes first.

    A delta is then scaled as its static column is, and not shifted.
    """
    shift, scale = shift_and_scale(sums, options.cmvn == "mean-variance")
    blocks = 1 + options.deltas.order
    static_dims = shift.shape[-1] // blocks
    shift[..., static_dims:] = 0
    return shift, np.tile(scale[..., :static_dims], blocks)


def windows(
    frames: NDArray[np.int64], total: int, options: WindowOptions
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The start and end of the window that normalises each of these frames of a clip."""
    starts = np.maximum(frames - (options.frames // 2 if options.center else options.frames), 0)
    ends = starts + options.frames if options.center else np.maximum(frames + 1, options.min_frames)
    return np.maximum(starts - np.maximum(ends - total, 0), 0), np.minimum(ends, total)
