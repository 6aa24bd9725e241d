"""The CPU's compiled loops, which take eight frames at a time and never hold the GIL.

The FFT is CMA, as in kernels/cma_fft.cuh, with radices 2 to 5. A frame's even and odd samples form
one complex signal, so a point is a vector of real parts and then one of imaginary parts.
Nothing here checks bounds: `cpu_bands` and `cpu_rows` give the arrays their sizes.
"""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import register_jitable
from numpy.typing import NDArray

from distmfcc.basics.compiled import without_gil
from distmfcc.engines import cpu_vectors
from distmfcc.engines.cpu_vectors import LANES, if_less, load, root, split, spread, store, turn

Floats = NDArray[np.float32]
Numbers = NDArray[np.int64]

_POINT = 2 * LANES
_LEAST_NORMAL, _LN_2 = 2.0**-126, math.log(2)
_SIN_THIRD = math.sin(2 * math.pi / 3)
_COS_FIFTH, _COS_TWO_FIFTHS = math.cos(2 * math.pi / 5), math.cos(4 * math.pi / 5)
_SIN_FIFTH, _SIN_TWO_FIFTHS = math.sin(2 * math.pi / 5), math.sin(4 * math.pi / 5)

_inlined: Any = register_jitable(_nrt=False, forceinline=True)


@_inlined  # type: ignore[untyped-decorator]
def _turned(x: Floats, at: int, turns: Floats, power: int) -> Any:
    """Point `at`, times a power of the frame's root of unity."""
    real, imaginary = load(x, at * _POINT), load(x, at * _POINT + LANES)
    cos, sin = turns[2 * power], turns[2 * power + 1]
    return real * cos - imaginary * sin, real * sin + imaginary * cos


@_inlined  # type: ignore[untyped-decorator]
def _put(y: Floats, at: int, real: Any, imaginary: Any) -> None:
    store(y, at * _POINT, real)
    store(y, at * _POINT + LANES, imaginary)


@_inlined  # type: ignore[untyped-decorator]
def _pass(y: Floats, x: Floats, points: int, radix: int, s: int, turns: Floats) -> None:
    apart = points // radix
    for k in range(apart // s):
        w = 2 * k * s
        for r in range(s):
            at, t = radix * k * s + r, k * s + r
            a, ai = load(x, at * _POINT), load(x, at * _POINT + LANES)
            b, bi = _turned(x, at + s, turns, w)
            if radix == 4:
                c, ci = _turned(x, at + 2 * s, turns, 2 * w)
                d, di = _turned(x, at + 3 * s, turns, 3 * w)
                a, ai, c, ci = a + c, ai + ci, a - c, ai - ci
                b, bi, d, di = b + d, bi + di, b - d, bi - di
                _put(y, t, a + b, ai + bi)
                _put(y, t + apart, c + di, ci - d)
                _put(y, t + 2 * apart, a - b, ai - bi)
                _put(y, t + 3 * apart, c - di, ci + d)
            elif radix == 2:
                _put(y, t, a + b, ai + bi)
                _put(y, t + apart, a - b, ai - bi)
            elif radix == 3:
                c, ci = _turned(x, at + 2 * s, turns, 2 * w)
                b, bi, c, ci = b + c, bi + ci, (b - c) * _SIN_THIRD, (bi - ci) * _SIN_THIRD
                _put(y, t, a + b, ai + bi)
                a, ai = a - b * 0.5, ai - bi * 0.5
                _put(y, t + apart, a + ci, ai - c)
                _put(y, t + 2 * apart, a - ci, ai + c)
            else:
                c, ci = _turned(x, at + 2 * s, turns, 2 * w)
                d, di = _turned(x, at + 3 * s, turns, 3 * w)
                e, ei = _turned(x, at + 4 * s, turns, 4 * w)
                b, bi, e, ei = b + e, bi + ei, b - e, bi - ei
                c, ci, d, di = c + d, ci + di, c - d, ci - di
                _put(y, t, a + b + c, ai + bi + ci)
                for j, near, far, up, down in (
                    (1, _COS_FIFTH, _COS_TWO_FIFTHS, _SIN_FIFTH, _SIN_TWO_FIFTHS),
                    (2, _COS_TWO_FIFTHS, _COS_FIFTH, _SIN_TWO_FIFTHS, -_SIN_FIFTH),
                ):
                    even, even_i = a + b * near + c * far, ai + bi * near + ci * far
                    odd, odd_i = e * up + d * down, ei * up + di * down
                    _put(y, t + j * apart, even + odd_i, even_i - odd)
                    _put(y, t + (5 - j) * apart, even - odd_i, even_i + odd)


@_inlined  # type: ignore[untyped-decorator]
def _real_spectrum(bins: Floats, z: Floats, points: int, turns: Floats, magnitude: bool) -> None:
    """Parts the even samples' transform from the odd ones'. It comes out twice as large."""
    for k in range(points // 2 + 1):
        mirror = (points - k if k else 0) * _POINT
        a, ai = load(z, k * _POINT), load(z, k * _POINT + LANES)
        b, bi = load(z, mirror), load(z, mirror + LANES)
        even, even_i, odd, odd_i = a + b, ai - bi, ai + bi, b - a
        cos, sin = turns[2 * k], turns[2 * k + 1]
        odd, odd_i = odd * cos - odd_i * sin, odd * sin + odd_i * cos
        a, ai, b, bi = even + odd, even_i + odd_i, even - odd, even_i - odd_i
        low, high = a * a + ai * ai, b * b + bi * bi
        store(bins, k * LANES, root(low) if magnitude else low)
        store(bins, (points - k) * LANES, root(high) if magnitude else high)


@_inlined  # type: ignore[untyped-decorator]
def _weigh(
    out: Any, to: int, x: Floats, firsts: Numbers, offsets: Numbers, weights: Floats
) -> None:
    """A row of `out` for each run of weights. Four sums keep the multipliers busy."""
    for row in range(len(firsts)):
        i, end, at = offsets[row], offsets[row + 1], firsts[row] * LANES
        a = b = c = d = spread(0.0)
        while i + 4 <= end:
            a = a + load(x, at) * weights[np.uintp(i)]
            b = b + load(x, at + LANES) * weights[np.uintp(i + 1)]
            c = c + load(x, at + 2 * LANES) * weights[np.uintp(i + 2)]
            d = d + load(x, at + 3 * LANES) * weights[np.uintp(i + 3)]
            i, at = i + 4, at + 4 * LANES
        while i < end:
            a = a + load(x, at) * weights[np.uintp(i)]
            i, at = i + 1, at + LANES
        store(out, to + row * out.shape[1], (a + b) + (c + d))


@_inlined  # type: ignore[untyped-decorator]
def _total(x: Floats, length: int, less: Any, of_squares: bool) -> Any:
    """In runs of 16, which rounds less than one long sum and lets the runs overlap."""
    total = spread(0.0)
    for first in range(0, length, 16):
        part = spread(0.0)
        for n in range(first, min(first + 16, length)):
            value = load(x, n * LANES) - less
            part = part + (value * value if of_squares else value)
        total = total + part
    return total


def _energies(
    out: Floats,
    signal: Floats,
    hop: int,
    remove_dc: bool,
    preemphasis: float,
    energy_gain: float,
    window: Floats,
    radices: Numbers,
    turns: Floats,
    magnitude: bool,
    firsts: Numbers,
    offsets: Numbers,
    weights: Floats,
    x: Floats,
    y: Floats,
) -> None:
    length, points, frames = len(window), len(turns) // 4, out.shape[1]
    has_raw_energy = len(out) - len(firsts)
    for frame in range(0, frames, LANES):
        for n in range(0, length, LANES):
            turn(x, n * LANES, signal, frame * hop + n, hop)
        mean = spread(0.0)
        if remove_dc:
            mean = _total(x, length, mean, False) * (1 / length)
        if has_raw_energy:
            store(out, frame, _total(x, length, mean, True) * energy_gain)
        # Taking the mean off after the pre-emphasis rounds once, and on smaller numbers.
        offset, previous = mean * (1 - preemphasis), load(x, 0)
        for n in range(length):
            sample = load(x, n * LANES)
            store(x, n * LANES, (sample - previous * preemphasis - offset) * window[n])
            previous = sample
        for n in range(length, 2 * points):
            store(x, n * LANES, 0.0)

        s = points
        for radix in radices:
            s //= radix
            _pass(y, x, points, radix, s, turns)
            x, y = y, x
        _real_spectrum(y, x, points, turns, magnitude)
        _weigh(out, has_raw_energy * frames + frame, y, firsts, offsets, weights)


def _logarithms(out: Floats, floor: float, zeros_only: bool, gain: float, offset: float) -> None:
    for at in range(0, out.size, LANES):
        x = load(out, at)
        x = if_less(0.0, x, x, x + floor) if zeros_only else if_less(x, floor, floor, x)
        mantissa, exponent = split(if_less(x, _LEAST_NORMAL, x * 2.0**24, x))
        exponent = exponent - if_less(x, _LEAST_NORMAL, 24.0, 0.0)
        s = (mantissa - 1.0) / (mantissa + 1.0)  # the logarithm is twice its inverse tanh
        z = s * s
        series = (((z * (2 / 9) + 2 / 7) * z + 2 / 5) * z + 2 / 3) * z + 2.0
        log = if_less(0.0, x, s * series + exponent * _LN_2, -np.inf)
        store(out, at, if_less(x, np.inf, log, x) * gain + offset)


def _lay(out: Floats, samples: Any, previous: float, preemphasis: float, unit: float) -> None:
    factor, scale = np.float32(-preemphasis), np.float32(unit)
    out[0] = (samples[0] + factor * np.float32(previous)) * scale
    rest, before, after = out[1:], samples[:-1], samples[1:]
    for i in range(len(rest)):
        rest[i] = (after[i] + factor * before[i]) * scale


def _weigh_columns(
    out: Floats, columns: Floats, firsts: Numbers, offsets: Numbers, weights: Floats, x: Floats
) -> None:
    frames = columns.shape[1]
    for frame in range(0, frames, LANES):
        for row in range(len(columns)):
            store(x, row * LANES, load(columns, row * frames + frame))
        _weigh(out, frame, x, firsts, offsets, weights)


_RUNS = "i8[::1], i8[::1], f4[::1]"
_UNCHECKED: dict[str, Any] = {
    "also_watching": [cpu_vectors.__file__],
    "boundscheck": False,
    "_nrt": False,
}

energies = without_gil(
    "void(f4[:, ::1], f4[::1], i8, b1, f8, f8, f4[::1], i8[::1], f4[::1], b1, "
    f"{_RUNS}, f4[::1], f4[::1])",
    _energies,
    **_UNCHECKED,
)
"""Fills `out`, which is (energy and bands, whole vectors of frames).

It reads up to seven samples past the last frame. `turns` are the cosine and sine of each power of
the frame's root of unity, and `x` and `y` have room for a frame and a vector more in each lane.
"""

logarithms = without_gil("void(f4[:, ::1], f8, b1, f8, f8)", _logarithms, **_UNCHECKED)
"""In place, of whole vectors."""

_SAMPLES = [types.Array(each, 1, "C", readonly=True) for each in (types.int16, types.float32)]
lay = without_gil(
    [types.void(types.float32[::1], each, *[types.float64] * 3) for each in _SAMPLES],
    _lay,
    **_UNCHECKED,
)
"""Fills `out` with as many samples, at least one, pre-emphasised and scaled."""

weigh_columns = without_gil(
    f"void(f4[:, ::1], f4[:, ::1], {_RUNS}, f4[::1])", _weigh_columns, **_UNCHECKED
)
"""Both arrays have whole vectors of frames, and `x` has room for one vector of `columns`."""
