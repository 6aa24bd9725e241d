"""Noise that depends only on a clip's id and a sample's position. Must match kernels/dither.cuh."""

import zlib

import numpy as np
from numpy.typing import NDArray

_UNIFORM_BITS = 24


def seed_of(clip_id: bytes) -> int:
    """Sample i takes draw number seed + i."""
    return zlib.crc32(clip_id) << 30


def gaussian_noise(first_draw: int, count: int) -> NDArray[np.float32]:
    """SplitMix64 of each draw's number, then Box and Muller's transform."""
    bits = np.arange(first_draw + 1, first_draw + 1 + count, dtype=np.uint64) * 0x9E3779B97F4A7C15
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB
    bits ^= bits >> 31
    step = np.float32(2.0**-_UNIFORM_BITS)
    radius = ((bits >> 64 - _UNIFORM_BITS) + 1).astype(np.float32) * step
    turn = (bits & (1 << _UNIFORM_BITS) - 1).astype(np.float32) * step
    return np.asarray(np.sqrt(-2 * np.log(radius)) * np.cos(np.float32(2 * np.pi) * turn))
