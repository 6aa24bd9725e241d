"""A recipe's kernels, and the launches that take a batch on the device to its features."""

import math

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import FEATURE_BYTES
from distmfcc.engines.gpu.device import Device, DeviceBytes, as_bytes
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.source import Constant, kernel_source
from distmfcc.engines.gpu.tables import TILINGS, kernel_tables

TILE_BYTES = 32
"""The size of `Tile` in kernels/tiles.cuh."""

_PLAN_THREADS = 32
_NORMALISE_THREADS = 512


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

    def launch(self, lane: Lane, data: DeviceBytes, clips: NDArray[np.void]) -> DeviceBytes:
        """Queues the kernels for `clips`, which lie in `data`. Returns where the rows will be."""
        count = len(clips)
        row_bounds, tile_bounds = bounds = np.zeros((2, count + 1), np.int64)
        rows = self._recipe.framing.count(clips["samples"])
        rows.cumsum(out=row_bounds[1:])
        ((rows + (self._tiling.frames - 1)) // self._tiling.frames).cumsum(out=tile_bounds[1:])

        row_count, tile_count = bounds[:, -1].tolist()
        out = lane.on_device.take("rows", row_count * self._recipe.dims * FEATURE_BYTES)
        if tile_count == 0:
            return out
        tiles = lane.on_device.take("tiles", tile_count * TILE_BYTES)
        parts = lane.send("clips", clips, row_bounds, tile_bounds)
        launch = lane.stream.launch
        launch(self._plan_tiles, count, _PLAN_THREADS, [tiles, *parts])
        launch(self._features, tile_count, self._tiling.threads, [out, data, tiles, *self._tables])
        if self._recipe.subtract_mean:
            launch(self._subtract_mean, count, _normalise_threads(self._recipe), [out, parts[1]])
        return out
