"""The kernels that resample and dither, and the launches that bring clips to the recipe's rate."""

import math
import threading
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Clips, Encoding, aligned, rows_of
from distmfcc.dsp.recipe import Recipe
from distmfcc.dsp.resampling import Ratio, impulse_response, resampled_length
from distmfcc.engines.base import FEATURE_BYTES
from distmfcc.engines.gpu.device import Device, DeviceBytes, Kernel, placed
from distmfcc.engines.gpu.features import bounds_of
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.source import Constant, kernel_source

TILE_PERIODS, TILE_PHASES = 128, 32

_INPUTS_AT_A_TIME = 32
_MANY_PHASES = 8 * TILE_PHASES  # from here on, a part-filled tile wastes little
_MOST_TAP_BYTES = 256 << 20
_DITHER_PIECE, _DITHER_THREADS = 4096, 256


def prepare_source(recipe: Recipe) -> str:
    constants: dict[str, Constant] = {
        "TILE_PERIODS": TILE_PERIODS,
        "TILE_PHASES": TILE_PHASES,
        "DITHER": recipe.dither,
        "DITHER_PIECE": _DITHER_PIECE,
    }
    return kernel_source("prepare.cu", constants)


class Filter(NamedTuple):
    """The last arguments of `resample` in kernels/resample.cuh."""

    taps: DeviceBytes
    inputs: int
    outputs: int
    lead: int
    width: int


def _tiled_filter(device: Device, ratio: Ratio) -> Filter:
    response, up, down = impulse_response(ratio).astype(np.float32), ratio.up, ratio.down
    repeats = 1 if up >= _MANY_PHASES else TILE_PHASES // math.gcd(up, TILE_PHASES)
    centre = len(response) // 2
    lead = centre // up
    needed = lead + (centre + (TILE_PHASES - 1) * down) // up + 2
    width = -(-needed // _INPUTS_AT_A_TIME) * _INPUTS_AT_A_TIME
    steps = np.arange(TILE_PHASES) * down - (np.arange(width)[:, None] - lead) * up
    padded = np.pad(response, 1)
    tiles = [
        padded.take(1 + centre + phase * down % up + steps, mode="clip")
        for phase in range(0, up * repeats, TILE_PHASES)
    ]
    return Filter(placed(device, [np.array(tiles)])[0], down * repeats, up * repeats, lead, width)


class PrepareKernels:
    """Compiled when first needed; any number of lanes can share it."""

    def __init__(self, device: Device, recipe: Recipe) -> None:
        self._device, self._recipe = device, recipe
        self._filters: dict[int, Filter] = {}
        self._lock = threading.Lock()

    def launch(self, lane: Lane, data: DeviceBytes, clips: Clips) -> tuple[DeviceBytes, Clips]:
        """Where the prepared samples will be, and the clips as they then are."""
        recipe = self._recipe
        is_resampled = clips["rate"] != recipe.sample_rate
        if not (recipe.dither or np.count_nonzero(is_resampled)):
            return data, clips
        is_prepared = is_resampled | bool(recipe.dither)
        targets = clips.copy()
        targets["samples"] = resampled_length(clips["samples"], clips["rate"], recipe.sample_rate)
        slots = aligned(targets["samples"] * FEATURE_BYTES) * is_prepared
        targets["offset"][is_prepared] = (slots.cumsum() - slots)[is_prepared]
        targets["encoding"][is_prepared] = Encoding.PREPARED
        out = lane.on_device.take("prepared", int(slots.sum()))

        resampling = np.flatnonzero(is_resampled & (targets["samples"] > 0))
        if len(resampling):
            self._resample(
                lane, out, data, rows_of(clips, resampling), rows_of(targets, resampling)
            )
        if recipe.dither and len(out):
            sources = np.where(is_resampled, targets, clips)
            [bounds] = bounds_of(targets["samples"], _DITHER_PIECE)
            arguments = [out, data, *lane.send("dither", sources, targets, bounds), len(clips)]
            lane.stream.launch(self._kernels[1], bounds.item(-1), _DITHER_THREADS, arguments)
        return out, targets

    def _resample(
        self, lane: Lane, out: DeviceBytes, data: DeviceBytes, sources: Clips, targets: Clips
    ) -> None:
        """A launch for each rate and encoding."""
        kinds = sources["rate"] * len(Encoding) + sources["encoding"]
        order = np.argsort(kinds, kind="stable")
        for number, chosen in enumerate(np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)):
            taps = self._filter_for(sources["rate"].item(chosen[0]))
            [bounds] = bounds_of(targets["samples"][chosen], taps.outputs)
            tables: list[NDArray[np.generic]] = [rows_of(sources, chosen), rows_of(targets, chosen)]
            arguments = [out, data, *lane.send(f"resample {number}", *tables, bounds), len(chosen)]
            blocks = -(-bounds.item(-1) // TILE_PERIODS) * -(-taps.outputs // TILE_PHASES)
            lane.stream.launch(self._kernels[0], blocks, TILE_PERIODS, [*arguments, *taps])

    @cached_property
    def _kernels(self) -> list[Kernel]:
        with self._lock:
            return self._device.compile(prepare_source(self._recipe), ["resample", "dither"])

    def _filter_for(self, rate: int) -> Filter:
        """Freeing a table waits for the kernels that read it."""
        with self._lock:
            if rate not in self._filters:
                if sum(len(each.taps) for each in self._filters.values()) > _MOST_TAP_BYTES:
                    self._filters.clear()
                ratio = Ratio.of(rate, self._recipe.sample_rate)
                self._filters[rate] = _tiled_filter(self._device, ratio)
            return self._filters[rate]
