"""How the `features` kernel divides its work, and a recipe's tables in the layouts it reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.mel import MelRows
from distmfcc.dsp.recipe import Recipe


@dataclass(frozen=True)
class Tiling:
    """The shape of a block of the `features` kernel."""

    radices: tuple[int, int, int]
    """Of the first, middle and last pass. Their product is half the FFT size."""
    frames: int
    """Frames in a tile. Their points must fit 32 KiB of shared memory."""
    blocks_per_sm: int
    """The compiler limits registers so that this many blocks fit a multiprocessor."""

    @property
    def threads(self) -> int:
        first, middle, _ = self.radices
        return self.frames * first * middle // 2


TILINGS = {
    64: Tiling((8, 1, 4), 16, 8),
    128: Tiling((8, 1, 8), 16, 8),
    256: Tiling((16, 1, 8), 16, 8),
    512: Tiling((16, 1, 16), 16, 5),
    1024: Tiling((32, 1, 16), 8, 5),
    2048: Tiling((16, 8, 8), 4, 4),
    4096: Tiling((16, 8, 16), 2, 4),
    8192: Tiling((16, 16, 16), 1, 4),
}
"""By FFT size."""


def kernel_tables(recipe: Recipe, tiling: Tiling) -> list[NDArray[Any]]:
    """In the order of the kernel's arguments."""
    first, middle, last = tiling.radices
    # Untangling a real frame's bins doubles them, so the window is halved.
    window = np.pad(recipe.window / 2, (0, recipe.fft_size - len(recipe.window)))
    turns = -1j * np.exp(-2j * np.pi * np.arange(recipe.fft_size // 4) / recipe.fft_size)
    return [
        _by_pairs_of_rows(window.view(np.complex128).reshape(first, -1)),
        _by_pairs_of_rows(_twiddles(middle, first)),
        _by_pairs_of_rows(_twiddles(last, first * middle)),
        _by_pairs_of_rows(turns.reshape(last // 2, -1)),
        *mel_tables(recipe.mel),
    ]


def mel_tables(mel: MelRows) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """A `MelRun` for each filter, longest first, and their weights in groups of four."""
    runs, weights, quads = [], [], 0
    for rank, band in enumerate(np.argsort(-np.diff(mel.offsets), kind="stable")):
        # Neighbouring filters that start on an odd and an even bin read different banks.
        lead = min(mel.first_bin[band], (mel.first_bin[band] + rank) % 2)
        run = mel.run(band)
        padded = np.pad(run, (lead, -(lead + len(run)) % 4))
        runs.append((mel.first_bin[band] - lead, quads, quads + len(padded) // 4, band))
        weights.append(padded)
        quads += len(padded) // 4
    return np.array(runs, np.int32), np.concatenate(weights).astype(np.float32)


def _twiddles(radix: int, earlier_radices: int) -> NDArray[np.complex128]:
    """exp(-2 pi i j k s / points) by j and k, where points / s is the product of the radices."""
    turns = np.outer(np.arange(radix), np.arange(earlier_radices)) / (radix * earlier_radices)
    return np.asarray(np.exp(-2j * np.pi * turns))


def _by_pairs_of_rows(table: NDArray[np.complex128]) -> NDArray[np.complex64]:
    """[rows][columns] as [rows / 2][columns][2], so that one load fetches two rows."""
    padded = np.pad(table, ((0, len(table) % 2), (0, 0)))
    return padded.reshape(-1, 2, table.shape[1]).transpose(0, 2, 1).astype(np.complex64, order="C")
