"""The kernels that look across the frames of a clip, and the launches from raw to stored rows."""

import numpy as np

from distmfcc.dsp import moments
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import FEATURE_BYTES
from distmfcc.engines.gpu.device import Device, DeviceBytes
from distmfcc.engines.gpu.features import Layout, row_constants
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.source import Constant, kernel_source

_THREADS = 256
_SUM_BYTES = np.dtype(np.float64).itemsize
_NAMES = [
    "clamp_bands",
    "clamp_to_cepstra",
    "sum_chunks",
    "sum_clips",
    "normalise_clips",
    "normalise_sliding",
    "add_deltas",
]


def rows_source(recipe: Recipe) -> str:
    deltas, window = recipe.deltas, recipe.cmvn_window
    constants: dict[str, Constant] = {
        "THREADS": _THREADS,
        "CHUNK_FRAMES": moments.CHUNK_FRAMES,
        "DIMS": recipe.dims,
        "CLAMP_RANGE": recipe.clamp_range or 0.0,
        "SCALES_VARIANCE": recipe.scales_variance,
        "VARIANCE_FLOOR": moments.VARIANCE_FLOOR,
        "SLIDING_VARIANCE_FLOOR": moments.SLIDING_VARIANCE_FLOOR,
        "LEAST_SPREAD": moments.LEAST_SPREAD,
        "WINDOW_FRAMES": window.frames,
        "MIN_WINDOW_FRAMES": window.min_frames,
        "WINDOW_IS_CENTRED": window.center,
        "DELTA_TAPS": deltas.taps if deltas else np.zeros(1),
        "DELTA_REACH": deltas.reach if deltas else 0,
        "DELTAS_ARE_CHAINED": bool(deltas and deltas.is_chained),
        "DELTAS_COPY_AT_ENDS": bool(deltas and deltas.copies_at_ends),
    }
    return kernel_source("rows.cu", row_constants(recipe) | constants)


class RowKernels:
    """Compiled once; any number of lanes can share it. Each step may overwrite its input."""

    def __init__(self, device: Device, recipe: Recipe) -> None:
        self._recipe = recipe
        self._kernels = dict(zip(_NAMES, device.compile(rows_source(recipe), _NAMES), strict=True))

    def static(
        self, lane: Lane, raw: DeviceBytes, peaks: DeviceBytes, layout: Layout
    ) -> DeviceBytes:
        if self._recipe.clamp_range is None:
            return raw
        if self._recipe.dct is None:
            self._launch(lane, "clamp_bands", layout, raw, peaks)
            return raw
        out = _take_rows(lane, "static", layout, self._recipe.static_dims)
        self._launch(lane, "clamp_to_cepstra", layout, out, raw, peaks)
        return out

    def stored(
        self, lane: Lane, static: DeviceBytes, layout: Layout, sums: DeviceBytes | None = None
    ) -> DeviceBytes:
        """`sums` are those of the whole clip, if `static` is only a part of one."""
        recipe, dims = self._recipe, self._recipe.static_dims
        if recipe.cmvn_scope == "utterance":
            sums = self.clip_sums(lane, static, dims, layout) if sums is None else sums
            self._launch(lane, "normalise_clips", layout, static, sums)
        elif recipe.cmvn_scope == "sliding":
            source, static = static, _take_rows(lane, "normalised", layout, dims)
            self._launch(lane, "normalise_sliding", layout, static, source, columns=dims)
        if not recipe.deltas:
            return static
        out = _take_rows(lane, "with deltas", layout, recipe.dims)
        for order in range(1, recipe.deltas.orders + 1):
            self._launch(lane, "add_deltas", layout, out, static, order)
        return out

    def chunk_sums(self, lane: Lane, rows: DeviceBytes, dims: int, layout: Layout) -> DeviceBytes:
        size = layout.chunks * moments.sums_width(dims) * _SUM_BYTES
        out = lane.on_device.take(f"chunk sums of {dims}", size)
        if layout.chunks:
            self._launch(lane, "sum_chunks", layout, out, rows, dims)
        return out

    def clip_sums(self, lane: Lane, rows: DeviceBytes, dims: int, layout: Layout) -> DeviceBytes:
        width, of_chunks = moments.sums_width(dims), self.chunk_sums(lane, rows, dims, layout)
        out = lane.on_device.take(f"clip sums of {dims}", layout.clips * width * _SUM_BYTES)
        by_clip = layout._replace(chunks=layout.clips)
        self._launch(lane, "sum_clips", by_clip, out, of_chunks, width, columns=width)
        return out

    def _launch(
        self,
        lane: Lane,
        name: str,
        layout: Layout,
        *arguments: DeviceBytes | int,
        columns: int = _THREADS,
    ) -> None:
        """A block for each chunk, with no more threads than there are columns to take."""
        all_arguments = [*arguments, layout.bounds, layout.clips]
        lane.stream.launch(
            self._kernels[name], layout.chunks, min(columns, _THREADS), all_arguments
        )


def _take_rows(lane: Lane, name: str, layout: Layout, dims: int) -> DeviceBytes:
    return lane.on_device.take(name, layout.rows * dims * FEATURE_BYTES)
