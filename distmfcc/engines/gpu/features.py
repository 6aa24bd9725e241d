"""A recipe's kernels, and the launches that take a batch on the device to its features."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import FEATURE_BYTES, Capacity
from distmfcc.engines.gpu.device import Device, DeviceBytes, Stream, as_bytes
from distmfcc.engines.gpu.source import kernel_source
from distmfcc.engines.gpu.tables import TILINGS, kernel_tables

CLIP_TABLE = np.dtype(
    [(name, "<i8") for name in ("offset", "samples", "encoding", "first_row", "rows", "first_tile")]
)
"""Must match `Clip` in kernels/batch.cuh."""

TILE_BYTES = 32
"""The size of `Tile` in kernels/tiles.cuh."""

_PLAN_THREADS = 64
_NORMALISE_THREADS = 512


@dataclass(frozen=True)
class Workspace:
    """The buffers that the kernels need for one batch at a time."""

    pinned_clips: NDArray[np.void]
    clips: DeviceBytes
    tiles: DeviceBytes
    rows: DeviceBytes


def features_source(recipe: Recipe) -> str:
    tiling = TILINGS[recipe.fft_size]
    first, middle, last = tiling.radices
    constants: dict[str, bool | int | float] = {
        "PREEMPHASIS": recipe.preemphasis,
        "FRAME_LENGTH": recipe.framing.length,
        "HOP": recipe.framing.hop,
        "FFT_SIZE": recipe.fft_size,
        "MAGNITUDE": recipe.magnitude,
        "BANDS": len(recipe.mel),
        "FLOOR": recipe.floor,
        "FLOOR_ZEROS_ONLY": recipe.floor_zeros_only,
        "LOG2_GAIN": recipe.log_gain * math.log(2),
        "HAS_DCT": recipe.dct is not None,
        "DIMS": recipe.dims,
        "FIRST_RADIX": first,
        "MIDDLE_RADIX": middle,
        "LAST_RADIX": last,
        "TILE_FRAMES": tiling.frames,
        "THREADS": tiling.threads,
        "BLOCKS_PER_SM": tiling.blocks_per_sm,
    }
    return kernel_source("features.cu", constants)


def normalise_source(recipe: Recipe) -> str:
    constants = {"DIMS": recipe.dims, "THREADS": _normalise_threads(recipe)}
    return kernel_source("normalise.cu", constants)


def _normalise_threads(recipe: Recipe) -> int:
    return _NORMALISE_THREADS // recipe.dims * recipe.dims


class FeatureKernels:
    """Compiled once, with the tables on the device; any number of streams can share it."""

    def __init__(self, device: Device, recipe: Recipe) -> None:
        self._device = device
        self._recipe = recipe
        self._tiling = TILINGS[recipe.fft_size]
        self._plan_tiles, self._features = device.compile(
            features_source(recipe), ["plan_tiles", "features"]
        )
        [self._subtract_mean] = device.compile(normalise_source(recipe), ["subtract_mean"])
        tables = [as_bytes(table) for table in kernel_tables(recipe, self._tiling)]
        self._tables = [device.allocate(len(table)) for table in tables]
        stream = device.new_stream()
        for target, table in zip(self._tables, tables, strict=True):
            stream.upload(target, table)
        stream.wait()

    def new_workspace(self, capacity: Capacity) -> Workspace:
        table_size = capacity.clips * CLIP_TABLE.itemsize
        tiles = capacity.rows // self._tiling.frames + capacity.clips
        return Workspace(
            pinned_clips=self._device.allocate_pinned(table_size).view(CLIP_TABLE),
            clips=self._device.allocate(table_size),
            tiles=self._device.allocate(tiles * TILE_BYTES),
            rows=self._device.allocate(capacity.rows * self._recipe.dims * FEATURE_BYTES),
        )

    def launch(
        self, stream: Stream, workspace: Workspace, data: DeviceBytes, clips: NDArray[np.void]
    ) -> DeviceBytes:
        """Queues the kernels for `clips`, which lie in `data`, and returns where the rows will be.

        The workspace is in use until the stream is done.
        """
        rows = self._recipe.framing.count(clips["samples"])
        tiles = -(-rows // self._tiling.frames)
        table = workspace.pinned_clips[: len(clips)]
        for column in ("offset", "samples", "encoding"):
            table[column] = clips[column]
        table["rows"] = rows
        table["first_row"] = rows.cumsum() - rows
        table["first_tile"] = tiles.cumsum() - tiles

        tile_count = int(tiles.sum())
        out = workspace.rows[: int(rows.sum()) * self._recipe.dims * FEATURE_BYTES]
        if tile_count == 0:
            return out
        device_clips = workspace.clips[: table.nbytes]
        device_tiles = workspace.tiles[: tile_count * TILE_BYTES]
        stream.upload(device_clips, as_bytes(table))
        stream.launch(self._plan_tiles, len(clips), _PLAN_THREADS, [device_tiles, device_clips])
        arguments = [out, data, device_tiles, *self._tables]
        stream.launch(self._features, tile_count, self._tiling.threads, arguments)
        if self._recipe.subtract_mean:
            threads = _normalise_threads(self._recipe)
            stream.launch(self._subtract_mean, len(clips), threads, [out, device_clips])
        return out
