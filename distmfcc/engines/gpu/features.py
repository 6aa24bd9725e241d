"""A recipe's kernels, and the launches that take a batch on the device to its features."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import CLIP_COLUMNS
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import FEATURE_BYTES, Capacity
from distmfcc.engines.gpu.device import Device, DeviceBytes, HostBytes, Stream, as_bytes
from distmfcc.engines.gpu.source import Constant, kernel_source
from distmfcc.engines.gpu.tables import TILINGS, kernel_tables

TILE_BYTES = 32
"""The size of `Tile` in kernels/tiles.cuh."""

_BOUND_BYTES = 8
_PLAN_THREADS = 32
_NORMALISE_THREADS = 512


@dataclass(frozen=True)
class Workspace:
    """The buffers that the kernels need for one batch at a time."""

    pinned_table: HostBytes
    table: DeviceBytes
    tiles: DeviceBytes
    rows: DeviceBytes


def features_source(recipe: Recipe) -> str:
    tiling = TILINGS[recipe.fft_size]
    first, middle, last = tiling.radices
    constants: dict[str, Constant] = {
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
        "DCT": np.zeros(1) if recipe.dct is None else recipe.dct,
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
        table_size = _table_size(capacity.clips)
        tiles = capacity.rows // self._tiling.frames + capacity.clips
        return Workspace(
            pinned_table=self._device.allocate_pinned(table_size),
            table=self._device.allocate(table_size),
            tiles=self._device.allocate(tiles * TILE_BYTES),
            rows=self._device.allocate(capacity.rows * self._recipe.dims * FEATURE_BYTES),
        )

    def launch(
        self, stream: Stream, workspace: Workspace, data: DeviceBytes, clips: NDArray[np.void]
    ) -> DeviceBytes:
        """Queues the kernels for `clips`, which lie in `data`, and returns where the rows will be.

        The workspace is in use until the stream is done.
        """
        count = len(clips)
        host_table = workspace.pinned_table[: _table_size(count)]
        host_clips, *host_bounds = _split_table(host_table, count)
        row_bounds, tile_bounds = (bounds.view(np.int64) for bounds in host_bounds)
        host_clips[:] = as_bytes(clips)
        rows = self._recipe.framing.count(clips["samples"])
        row_bounds[0] = tile_bounds[0] = 0
        rows.cumsum(out=row_bounds[1:])
        ((rows + (self._tiling.frames - 1)) // self._tiling.frames).cumsum(out=tile_bounds[1:])

        tile_count = int(tile_bounds[-1])
        out = workspace.rows[: int(row_bounds[-1]) * self._recipe.dims * FEATURE_BYTES]
        if tile_count == 0:
            return out
        table, tiles = (
            workspace.table[: len(host_table)],
            workspace.tiles[: tile_count * TILE_BYTES],
        )
        parts = _split_table(table, count)
        stream.upload(table, host_table)
        stream.launch(self._plan_tiles, count, _PLAN_THREADS, [tiles, *parts])
        arguments = [out, data, tiles, *self._tables]
        stream.launch(self._features, tile_count, self._tiling.threads, arguments)
        if self._recipe.subtract_mean:
            threads = _normalise_threads(self._recipe)
            stream.launch(self._subtract_mean, count, threads, [out, parts[1]])
        return out


def _table_size(clips: int) -> int:
    return clips * CLIP_COLUMNS.itemsize + 2 * (clips + 1) * _BOUND_BYTES


def _split_table(table: DeviceBytes, clips: int) -> list[DeviceBytes]:
    """The clips, their row bounds and their tile bounds, which go up in one copy."""
    rows_at = clips * CLIP_COLUMNS.itemsize
    tiles_at = rows_at + (clips + 1) * _BOUND_BYTES
    return [table[:rows_at], table[rows_at:tiles_at], table[tiles_at:]]
