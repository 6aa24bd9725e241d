"""A recipe's tables, in the layouts that the `features` kernel reads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.mel import MelRows
from distmfcc.dsp.recipe import INT16_SCALE, Recipe
from distmfcc.engines.gpu.tiling import Tiling


def kernel_tables(recipe: Recipe, tiling: Tiling) -> list[NDArray[Any]]:
    """In the order of the kernel's arguments."""
    first, middle, last = tiling.radices
    # Untangling a real frame's bins doubles them, so the window is halved.
    window = np.pad(recipe.window / 2, (0, recipe.fft_size - len(recipe.window)))
    angles = 2 * np.pi * np.arange(recipe.fft_size // 2) / recipe.fft_size
    turns = np.cos(angles) + 1j * np.tan(angles)
    return [
        _by_pairs_of_rows(window.view(np.complex128).reshape(first, -1)),
        _by_pairs_of_rows(window.view(np.complex128).reshape(first, -1) / INT16_SCALE),
        _by_pairs_of_rows(_twiddles(middle, first)),
        _by_pairs_of_rows(_twiddles(last, first * middle)),
        _by_pairs_of_rows(turns.reshape(last, -1)),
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
    spare = np.zeros(4)  # so that there is a table even if all filters are empty
    return np.array(runs, np.int32), np.concatenate([*weights, spare]).astype(np.float32)


def _twiddles(radix: int, earlier_radices: int) -> NDArray[np.complex128]:
    """exp(-2 pi i j k s / points) by j and k, where points / s is the product of the radices."""
    turns = np.outer(np.arange(radix), np.arange(earlier_radices)) / (radix * earlier_radices)
    return np.asarray(np.exp(-2j * np.pi * turns))


def _by_pairs_of_rows(table: NDArray[np.complex128]) -> NDArray[np.complex64]:
    """[rows][columns] as [rows / 2][columns][2], so that one load fetches two rows."""
    padded = np.pad(table, ((0, len(table) % 2), (0, 0)))
    return padded.reshape(-1, 2, table.shape[1]).transpose(0, 2, 1).astype(np.complex64, order="C")
