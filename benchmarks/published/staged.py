"""The launches of the published form, in which every stage is a kernel."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.moments import CHUNK_FRAMES
from distmfcc.dsp.recipe import INT16_SCALE, Recipe
from distmfcc.engines.gpu.device import Device, DeviceBytes, placed
from distmfcc.engines.gpu.features import Layout, bounds_of, row_constants
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.rows import RowKernels
from distmfcc.engines.gpu.source import Constant, kernel_source

FFTS = COOLEY_TUKEY_GLOBAL, CMA_GLOBAL, COOLEY_TUKEY_SHARED, CMA_SHARED = (
    "Cooley-Tukey in global memory",
    "CMA in global memory",
    "Cooley-Tukey in shared memory",
    "CMA in shared memory",
)

_TILE_FRAMES = 32


class Kernels:
    """Those of one file in this folder."""

    def __init__(
        self, device: Device, file: str, names: str, threads: int, constants: dict[str, Constant]
    ) -> None:
        source = kernel_source(str(Path(__file__).with_name(file)), constants)
        self._kernels = dict(zip(names.split(), device.compile(source, names.split()), strict=True))
        self._threads = threads

    def blocks(
        self, lane: Lane, name: str, blocks: int, *arguments: DeviceBytes, threads: int = 0
    ) -> None:
        lane.stream.launch(self._kernels[name], blocks, threads or self._threads, arguments)

    def each(self, lane: Lane, name: str, count: int, *arguments: DeviceBytes) -> None:
        """A thread for each of `count` items."""
        assert count < 2**31, "the kernels number their threads in 32 bits"
        self.blocks(lane, name, -(-count // self._threads), *arguments, count)


class Radix2(Kernels):
    """Transforms of `points` complex numbers, which may be the pairs of a real frame's samples."""

    def __init__(self, device: Device, points: int) -> None:
        self._points, self._passes = points, points.bit_length() - 1
        names = (
            "reverse_bits cooley_tukey_pass cma_pass cooley_tukey_shared cma_shared "
            "cma_shared_powers real_powers powers"
        )
        super().__init__(device, "radix2.cu", names, 256, {"PASSES": self._passes})
        turns = np.concatenate([[0], *(np.arange(2**p) / 2**p for p in range(self._passes + 1))])
        [self.twiddles] = placed(device, [np.exp(-1j * np.pi * turns).astype(np.complex64)])

    def transform(self, lane: Lane, kind: str, out: DeviceBytes, source: DeviceBytes) -> None:
        butterflies = len(source) // 16
        if kind == COOLEY_TUKEY_GLOBAL:
            self.each(lane, "reverse_bits", butterflies, out, source)
            for number in range(self._passes):
                self.each(lane, "cooley_tukey_pass", butterflies, out, self.twiddles, number)
        elif kind == CMA_GLOBAL:
            spare = lane.on_device.take("between passes", len(out))
            for number in range(self._passes):
                target = out if (self._passes - number) % 2 else spare
                self.each(lane, "cma_pass", butterflies, target, source, self.twiddles, number)
                source = target
        else:
            name = {COOLEY_TUKEY_SHARED: "cooley_tukey_shared", CMA_SHARED: "cma_shared"}[kind]
            self.in_shared(lane, name, out, source)

    def in_shared(self, lane: Lane, name: str, out: DeviceBytes, source: DeviceBytes) -> None:
        count = len(source) // (8 * self._points)
        self.blocks(lane, name, count, out, source, self.twiddles, threads=self._points // 2)


class Form(NamedTuple):
    fft: str = CMA_SHARED
    is_optimised: bool = True
    """CSR filters and the tuned DCT, or dense filters and the plain one."""

    def __str__(self) -> str:
        rest = "CSR filters, tuned DCT" if self.is_optimised else "dense filters, plain DCT"
        return f"{self.fft}, {rest}"


OPTIMISED = Form()


class Staged(Kernels):
    """`mfcc-12` of int16 clips of one length. The mean is taken off by the package's kernels."""

    def __init__(self, device: Device, recipe: Recipe) -> None:
        mel, threads = recipe.mel, _TILE_FRAMES * len(recipe.mel) // 4
        constants = row_constants(recipe) | {
            "THREADS": threads,
            "TILE_FRAMES": _TILE_FRAMES,
            "FFT_SIZE": recipe.fft_size,
            "HOP": recipe.framing.hop,
            "PREEMPHASIS": recipe.signal_preemphasis,
            "FLOOR": recipe.floor,
            "LOG_GAIN": recipe.log_gain,
        }
        names = "preemphasise cut_frames dense_mel csr_mel logarithm plain_dct tuned_dct"
        super().__init__(device, "stages.cu", names, threads, constants)
        self._device, self._recipe = device, recipe
        self._fft, self._rows = Radix2(device, recipe.fft_size // 2), RowKernels(device, recipe)
        assert recipe.dct is not None
        floats = recipe.window / INT16_SCALE, recipe.dct.T, dense_filters(recipe).T, mel.weights
        tables = [table.astype(np.float32, order="C") for table in floats]
        self._window, self._cosines, self.dense_filters, *self._csr = placed(
            device, [*tables, mel.offsets.astype(np.int32), mel.first_bin.astype(np.int32)]
        )

    def cepstra(
        self,
        lane: Lane,
        out: DeviceBytes,
        samples: DeviceBytes,
        clips: int = 1,
        form: Form = OPTIMISED,
        skipped_frames: int = 0,
    ) -> None:
        """As many frames of each clip as `out` has room for, with their mean still in them."""
        recipe, take, count = self._recipe, lane.on_device.take, len(samples) // 2
        frames, pairs = len(out) // (4 * recipe.dims), recipe.fft_size // 2
        signal, bands = take("signal", 4 * count), take("bands", 4 * frames * len(recipe.mel))
        windowed, points = take("frames", 8 * frames * pairs), take("points", 8 * frames * pairs)
        powers = take("powers", 4 * frames * (pairs + 1))

        self.each(lane, "preemphasise", count, signal, samples, count // clips)
        geometry = count // clips, frames // clips, skipped_frames
        self.each(lane, "cut_frames", frames * pairs, windowed, signal, self._window, *geometry)
        self._fft.transform(lane, form.fft, points, windowed)
        self._fft.each(lane, "real_powers", len(powers) // 4, powers, points, self._fft.twiddles)
        self.filter(lane, form.is_optimised, bands, powers)
        self.each(lane, "logarithm", len(bands) // 4, bands)
        if form.is_optimised:
            self._tiles(lane, "tuned_dct", frames, out, bands)
        else:
            self.each(lane, "plain_dct", len(out) // 4, out, bands, self._cosines)

    def filter(self, lane: Lane, is_csr: bool, out: DeviceBytes, powers: DeviceBytes) -> None:
        name, tables = ("csr_mel", self._csr) if is_csr else ("dense_mel", [self.dense_filters])
        self._tiles(lane, name, len(out) // (4 * len(self._recipe.mel)), out, powers, *tables)

    def layout(self, clips: int, frames: int) -> Layout:
        bounds = bounds_of(np.full(clips, frames), 1, CHUNK_FRAMES)
        return Layout(clips, clips * frames, bounds.item(-1), *placed(self._device, [bounds]))

    def remove_mean(self, lane: Lane, rows: DeviceBytes, layout: Layout) -> None:
        self._rows.stored(lane, rows, layout)

    def _tiles(self, lane: Lane, name: str, frames: int, *arguments: DeviceBytes) -> None:
        self.blocks(lane, name, -(-frames // _TILE_FRAMES), *arguments, frames)


def dense_filters(recipe: Recipe) -> NDArray[np.float64]:
    """(bands, bins)"""
    matrix = np.zeros((len(recipe.mel), recipe.fft_size // 2 + 1))
    for band, first in enumerate(recipe.mel.first_bin):
        run = recipe.mel.run(band)
        matrix[band, first : first + len(run)] = run
    return matrix
