"""The kernels that take samples on the device to raw rows, and how a batch is divided for them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import CLIP_COLUMNS, Clips
from distmfcc.dsp.moments import CHUNK_FRAMES
from distmfcc.dsp.recipe import Recipe
from distmfcc.engines.base import FEATURE_BYTES
from distmfcc.engines.gpu.device import Device, DeviceBytes, placed
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.source import Constant, kernel_source
from distmfcc.engines.gpu.tables import kernel_tables
from distmfcc.engines.gpu.tiling import tiling_for

TILE_BYTES = 32
"""The size of `Tile` in kernels/tiles.cuh."""

_PLAN_THREADS = 32


class Layout(NamedTuple):
    """How the rows of a batch divide into clips, and those into chunks."""

    clips: int
    rows: int
    chunks: int
    bounds: DeviceBytes
    """As `Chunk` in kernels/rows.cu reads them."""


def bounds_of(frames: NDArray[np.int64], *units: int) -> NDArray[np.int64]:
    """For each unit of frames: how many such pieces come before each clip, and how many in all."""
    bounds = np.zeros((len(units), len(frames) + 1), np.int64)
    for row, unit in enumerate(units):
        bounds[row, 1:] = (frames + (unit - 1)) // unit if unit > 1 else frames
    return np.add.accumulate(bounds, axis=1, out=bounds)


def row_constants(recipe: Recipe) -> dict[str, Constant]:
    """Those of kernels/output.cuh."""
    return {
        "BANDS": len(recipe.mel),
        "CLAMPS": recipe.clamp_range is not None,
        "HAS_DCT": recipe.dct is not None,
        "DCT": np.append(recipe.dct if recipe.dct is not None else [], 0.0),
        "HAS_ENERGY": recipe.has_energy,
        "RAW_DIMS": recipe.raw_dims,
        "STATIC_DIMS": recipe.static_dims,
    }


def features_source(recipe: Recipe) -> str:
    tiling, framing = tiling_for(recipe), recipe.framing
    first, middle, last = tiling.radices
    constants: dict[str, Constant] = {
        "SIGNAL_PREEMPHASIS": float(recipe.signal_preemphasis),
        "FRAME_START": framing.start,
        "FRAME_LENGTH": len(recipe.window),
        "HOP": framing.hop,
        "MIRRORS": framing.padding != "zero",
        "MIRRORS_END_SAMPLE": framing.padding == "symmetric",
        "MIN_EXTENT": framing.min_extent,
        "REMOVE_DC": recipe.remove_dc,
        "RAW_ENERGY": recipe.energy == "raw",
        "ENERGY_GAIN": float(recipe.energy_gain),
        "FRAME_PREEMPHASIS": float(recipe.frame_preemphasis),
        "FFT_SIZE": recipe.fft_size,
        "MAGNITUDE": recipe.magnitude,
        "FLOOR": recipe.floor,
        "FLOOR_ZEROS_ONLY": recipe.floor_zeros_only,
        "LOG2_GAIN": recipe.log_gain * math.log(2),
        "LOG_OFFSET": recipe.log_offset,
        "FIRST_RADIX": first,
        "MIDDLE_RADIX": middle,
        "LAST_RADIX": last,
        "TILE_FRAMES": tiling.frames,
        "THREADS": tiling.threads,
        "BLOCKS_PER_SM": tiling.blocks_per_sm,
    }
    return kernel_source("features.cu", row_constants(recipe) | constants)


class FeatureKernels:
    """Compiled once, with the tables on the device; any number of streams can share it."""

    def __init__(self, device: Device, recipe: Recipe) -> None:
        self._recipe = recipe
        self._tiling = tiling_for(recipe)
        self._plan_tiles, self._features = device.compile(
            features_source(recipe), ["plan_tiles", "features"]
        )
        self._tables = placed(device, kernel_tables(recipe, self._tiling))

    def launch(
        self, lane: Lane, data: DeviceBytes, prepared: DeviceBytes, clips: Clips
    ) -> tuple[DeviceBytes, DeviceBytes, Layout]:
        """Where the raw rows and each clip's peak will be. The clips are at the recipe's rate."""
        count, frames = len(clips), self._recipe.framing.count(clips["samples"])
        bounds = bounds_of(frames, 1, CHUNK_FRAMES, self._tiling.frames)
        rows, chunks, tile_count = bounds[:, -1].tolist()
        table, row_bounds, tile_bounds = lane.send("clips", clips, bounds[:2], bounds[2])
        take, launch = lane.on_device.take, lane.stream.launch
        out = take("raw", rows * self._recipe.raw_dims * FEATURE_BYTES)
        peaks = take("peaks", count * FEATURE_BYTES)
        if tile_count:
            tiles = take("tiles", tile_count * TILE_BYTES)
            arguments = [tiles, peaks, table, row_bounds, tile_bounds]
            launch(self._plan_tiles, count, _PLAN_THREADS, arguments)
            arguments = [out, peaks, data, prepared, tiles, *self._tables]
            launch(self._features, tile_count, self._tiling.threads, arguments)
        return out, peaks, Layout(count, rows, chunks, row_bounds)


def resizer(lane: Lane) -> Callable[[int, int], None]:
    """Puts back the table that a lane has just sent for one clip, with fewer samples and frames.

    If its launches are then replayed, the tiles and chunks that are left over stay idle.
    """
    columns = CLIP_COLUMNS.itemsize // 8
    table = lane.on_host.take("clips", 8 * (columns + 6)).view(np.int64)  # three pairs of bounds
    recorded, samples_at = table.copy(), list(CLIP_COLUMNS.names or ()).index("samples")

    def resize(samples: int, frames: int) -> None:
        table[:] = recorded
        table[samples_at], table[columns + 1] = samples, frames

    return resize
