"""How the `features` kernel divides its work, for any FFT size."""

import math
from dataclasses import dataclass

from distmfcc.dsp.recipe import Recipe

Radices = tuple[int, int, int]
"""Of the first, middle and last pass. Their product is half the FFT size."""

_MOST_FRAMES = 16
_SHARED_BYTES = 48 << 10  # for a block, on every card
_THREADS_PER_SM, _REGISTERS_PER_SM = 1024, 65_536  # on the smallest card
_FIRST_RADICES = [3, 4, 5, 6, 8, 9, 10, 12, 15, 16, 18, 20, 24, 25, 27, 30, 32]
_LAST_RADICES = [radix for radix in _FIRST_RADICES if radix <= 16]

_MEASURED: dict[int, tuple[Radices, int]] = {
    64: ((8, 1, 4), 8),
    128: ((8, 1, 8), 8),
    256: ((16, 1, 8), 8),
    400: ((20, 1, 10), 6),
    512: ((16, 1, 16), 5),
    1024: ((32, 1, 16), 5),
    2048: ((16, 8, 8), 4),
    4096: ((16, 8, 16), 4),
    8192: ((16, 16, 16), 4),
}
"""The radices and the blocks per multiprocessor, by FFT size. Other sizes go by an estimate."""


@dataclass(frozen=True)
class Tiling:
    """The shape of a block."""

    radices: Radices
    frames: int
    """In a tile."""
    blocks_per_sm: int
    """The compiler limits registers so that this many blocks fit a multiprocessor."""

    @property
    def threads(self) -> int:
        return self.frames * _threads_per_frame(self.radices)


def tiling_for(recipe: Recipe) -> Tiling:
    radices, blocks = _MEASURED.get(recipe.fft_size) or (radices_for(recipe.fft_size), 0)
    frames, per_frame = _MOST_FRAMES, _threads_per_frame(radices)
    while frames > 1 and (
        frames * per_frame > 256 or _shared_bytes(recipe, radices, frames) > _SHARED_BYTES
    ):
        frames //= 2
    threads = -(-frames * per_frame // 32) * 32
    registers = 48 + 2 * max(_points_per_thread(radices))
    blocks = blocks or _REGISTERS_PER_SM // (threads * registers)
    return Tiling(radices, frames, max(1, min(blocks, 8, _THREADS_PER_SM // threads)))


def radices_for(fft_size: int) -> Radices:
    """Those that leave the threads least to do, idle turns included."""
    points = fft_size // 2
    possible = [
        (first, middle, last)
        for first in _FIRST_RADICES
        for middle in [1, 2, *_FIRST_RADICES]
        for last in _LAST_RADICES
        if first * middle * last == points
    ]

    def work(radices: Radices) -> float:
        held = _points_per_thread(radices)
        passes = (n * (math.log2(r) + 3) for n, r in zip(held, radices, strict=True) if r > 1)
        spills = max(1, max(held) / 32) ** 2
        return _threads_per_frame(radices) * sum(passes) * spills

    return min(possible, key=work)


def _threads_per_frame(radices: Radices) -> int:
    """Must match FRAME_THREADS in kernels/cma_fft.cuh."""
    first, middle, last = radices
    return first * middle // 2 + (first * middle % 2 or last % 2)


def _points_per_thread(radices: Radices) -> list[int]:
    points, threads = math.prod(radices), _threads_per_frame(radices)
    early = [-(-points // (radix * threads)) * radix * (radix > 1) for radix in radices[:2]]
    return [*early, 2 * radices[2]]


def _shared_bytes(recipe: Recipe, radices: Radices, frames: int) -> float:
    """At least the size of `Shared` in kernels/features.cu."""
    points, threads = math.prod(radices), _threads_per_frame(radices)
    samples = 1.25 * ((frames - 1) * recipe.framing.hop + recipe.fft_size + 2)
    between_passes = 2 * frames * (points + points // radices[2] * (frames < _MOST_FRAMES))
    bands = frames * (points + len(recipe.mel) + threads + 16)
    parts = 2 * frames * max(points // radices[0], threads)
    return 4 * (max(samples, between_passes, bands) + parts) + 64
