"""The experiments on kernels alone, whose input and output stay on the GPU."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.published.rig import Result, Rig, Table, check_features, noise
from benchmarks.published.staged import (
    CMA_GLOBAL,
    CMA_SHARED,
    COOLEY_TUKEY_GLOBAL,
    COOLEY_TUKEY_SHARED,
    FFTS,
    Form,
    Kernels,
    Radix2,
)
from distmfcc.audio.batch import clip_table
from distmfcc.engines.gpu.device import DeviceBytes, placed
from distmfcc.engines.gpu.lane import Lane
from distmfcc.engines.gpu.source import Constant
from distmfcc.engines.gpu.tables import kernel_tables
from distmfcc.engines.gpu.tiling import tiling_for
from tests import oracle
from tests.bench import recipe_of
from tests.support import RATE

_REPEATS = 21
_CHECKED_ROWS = 251
_FLOAT32_ERROR = 5e-6  # TF32 would be off by 3e-4


class _Task:
    """A function of each row of an array, which several variants compute into `out`."""

    def __init__(
        self, rig: Rig, lane: Lane, rows: NDArray[Any], reference: Callable[[Any], Any]
    ) -> None:
        self._card, self._lane, self._count = rig.card, lane, len(rows)
        self._checked = np.linspace(0, len(rows) - 1, _CHECKED_ROWS).astype(int)
        precise = rows[self._checked].astype(np.result_type(rows, np.float64))
        self._expected = np.ascontiguousarray(reference(precise)).view(np.float64)
        self.out = rig.card.allocate(4 * len(rows) * self._expected.shape[1])

    def seconds(self, queue: Callable[..., object], *arguments: Any) -> float:
        """Every value must have been written, and a sample of the rows must be right."""
        stream, queue = self._lane.stream, partial(queue, *arguments)
        self._card.poison(self.out)
        with stream.active():
            queue()
            actual = self._lane.start_fetch(self.out).view(np.float32).reshape(self._count, -1)
            stream.wait()
            assert np.isfinite(actual.max()), "some output was not written"
            limits = _FLOAT32_ERROR * np.abs(self._expected).max(), _FLOAT32_ERROR
            oracle.assert_close(actual[self._checked], self._expected, limits)
            return self._card.seconds(stream, queue, _REPEATS)

    def library_seconds(self, prepare: Callable[..., Any], *arguments: Any) -> float:
        return self.seconds(prepare(self.out, *arguments))


def fft(rig: Rig) -> Result:
    batch = f"{rig.fft_points:,} points in all"
    complex_ = Table(f"Complex transforms, out of place; {batch}.", "us")
    real = Table(f"Real frames to their power spectra; {batch}.", "us")
    values, lane = rig.random.random(2 * rig.fft_points, np.float32) - 0.5, rig.lane()
    [source] = placed(rig.card, [values])
    for size in rig.fft_sizes:
        rows, radix2 = values.view(np.complex64).reshape(-1, size), Radix2(rig.card, size)
        task, column = _Task(rig, lane, rows, np.fft.fft), f"{size:,} points"
        for kind in FFTS:
            launch = partial(radix2.transform, lane, kind, task.out, source)
            complex_.measure(kind, column, task.seconds, launch)
        plan = rig.card.cufft, source, size, len(rows), False
        complex_.measure("cuFFT", column, task.library_seconds, *plan)
        frames = values[: rig.fft_points].reshape(-1, size)
        _real_transforms(rig, real, lane, frames, source[: frames.nbytes])
    return [complex_, real], (
        f"CMA {complex_.gain(CMA_GLOBAL, COOLEY_TUKEY_GLOBAL)} in global memory, "
        f"{complex_.gain(CMA_SHARED, COOLEY_TUKEY_SHARED)} in shared; distmfcc "
        f"{real.gain('distmfcc', f'Radix-2 {CMA_SHARED}')} the latter"
    )


def _real_transforms(
    rig: Rig, table: Table, lane: Lane, frames: NDArray[Any], source: DeviceBytes
) -> None:
    (count, size), card = frames.shape, rig.card
    powers = _Task(rig, lane, frames, lambda rows: np.abs(np.fft.rfft(rows)) ** 2)
    bins, radix2 = _Task(rig, lane, frames, np.fft.rfft), Radix2(card, size // 2)

    def cufft_and_powers() -> float:
        transform = card.cufft(bins.out, source, size, count, True)
        square = partial(radix2.each, lane, "powers", len(powers.out) // 4, powers.out, bins.out)
        return powers.seconds(lambda: (transform(), square()))

    def ours() -> float:
        kernels, tile_frames, tables = our_fft(rig, size)
        arguments = count // tile_frames, powers.out, source, *tables
        return powers.seconds(kernels.blocks, lane, "spectra", *arguments)

    column = f"{size:,} points"
    launch = partial(radix2.in_shared, lane, "cma_shared_powers", powers.out, source)
    table.measure(f"Radix-2 {CMA_SHARED}", column, powers.seconds, launch)
    table.measure("cuFFT, and a kernel for the powers", column, cufft_and_powers)
    plan = card.cufft, source, size, count, True
    table.measure("cuFFT alone, which leaves complex bins", column, bins.library_seconds, *plan)
    table.measure("distmfcc", column, ours)


def our_fft(rig: Rig, size: int) -> tuple[Kernels, int, list[DeviceBytes]]:
    """With the block and the tables that the fused kernel has at this size."""
    recipe = recipe_of({"frame.length_ms": 1000 * size / RATE})
    tiling = tiling_for(recipe)
    constants: dict[str, Constant] = {
        **dict(zip(("FIRST_RADIX", "MIDDLE_RADIX", "LAST_RADIX"), tiling.radices, strict=True)),
        "FFT_SIZE": size,
        "MAGNITUDE": False,
        "TILE_FRAMES": tiling.frames,
        "THREADS": tiling.threads,
        "BLOCKS_PER_SM": tiling.blocks_per_sm,
    }
    kernels = Kernels(rig.card, "spectra.cu", "spectra", tiling.threads, constants)
    return kernels, tiling.frames, placed(rig.card, kernel_tables(recipe, tiling)[2:5])


def mel(rig: Rig) -> Result:
    size, frames, lane = rig.recipe.fft_size, rig.clips * rig.clip_frames, rig.lane()
    spectra = rig.random.random((frames, size // 2 + 1), np.float32)
    filters = oracle.mel_matrix(oracle.MFCC_12, RATE, size) / size
    task = _Task(rig, lane, spectra, lambda rows: rows @ filters.T)
    [source], column = placed(rig.card, [spectra]), f"{frames:,} frames"
    table = Table(f"{len(filters)} mel filters on {spectra.shape[1]} bins.", "us")
    for row, is_csr in ("Dense", False), ("CSR", True):
        table.measure(row, column, task.seconds, rig.staged.filter, lane, is_csr, task.out, source)
    product = rig.card.cublas, source, rig.staged.dense_filters, frames
    table.measure("Dense, by cuBLAS in float32", column, task.library_seconds, *product)
    over_cublas = table.gain("CSR", "Dense, by cuBLAS in float32")
    return [table], f"{table.gain('CSR', 'Dense')}; {over_cublas} against cuBLAS"


def pipeline(rig: Rig) -> Result:
    samples, expected = noise(rig.clips, rig.clip_samples)
    [source], layout = placed(rig.card, [samples]), rig.staged.layout(rig.clips, rig.clip_frames)

    def seconds(lane: Lane, queue: Callable[[], object], out: DeviceBytes) -> float:
        replay = rig.card.graph(lane.stream, queue)
        rig.card.poison(out)
        replay()
        check_features(lane.fetch(out), expected)
        return rig.card.seconds(lane.stream, replay, _REPEATS)

    def staged(form: Form) -> float:
        def queue() -> None:
            rig.staged.cepstra(lane, out, source, rig.clips, form)
            rig.staged.remove_mean(lane, out, layout)

        lane, out = rig.lane(), rig.card.allocate(4 * expected.size)
        with lane.stream.active():
            return seconds(lane, queue, out)

    def fused() -> float:
        clips = clip_table(list(samples), RATE, [0] * rig.clips)
        with rig.engine.lane() as lane:
            out, _ = rig.engine.launch(lane, source, clips)
            lane.stream.wait()
            return seconds(lane, partial(rig.engine.launch, lane, source, clips), out)

    table, column = Table("From int16 samples to `mfcc-12`.", "us"), f"{rig.clips:,} clips at once"
    forms = [Form(kind, is_optimised=kind in (CMA_GLOBAL, CMA_SHARED)) for kind in FFTS]
    for form in forms:
        table.measure(str(form), column, staged, form)
    table.measure("distmfcc, fused", column, fused)
    plain_global, best_global, plain_shared, best_shared = map(str, forms)
    return [table], (
        f"{table.gain(best_shared, plain_shared)} with both FFTs in shared memory, "
        f"{table.gain(best_global, plain_global)} in global; "
        f"distmfcc {table.gain('distmfcc, fused', best_shared)} the optimised form in shared"
    )
