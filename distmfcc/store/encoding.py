"""How float32 rows become a store's values, and come back. kernels/encode.cu gives the same bytes.

A uint8 clip starts with its scaling: each column's offset, and then each column's scale.
"""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from distmfcc.dsp.stored_rows import SCALING_ROWS

Dtype = Literal["float32", "float16", "uint8"]
Rows = NDArray[np.float32]
Stored = NDArray[Any]
"""Rows of the stored type."""
Scaling = NDArray[np.float32]
"""(2, dims): offsets and scales."""
Ranges = NDArray[np.float32]
"""(clips or chunks, 2, dims): the `range_of` each."""


_LONG_ROW = 5000  # NumPy copies an operand that it broadcasts over much shorter rows
_LARGEST_BYTE = np.float32(255)
# A GPU takes subnormal numbers for zero. With nothing kept below this, they decide no byte.
_NEGLIGIBLE = np.float32(2.0**-96)


def lead_rows(dtype: str) -> int:
    """How many rows lie before each clip that has rows."""
    return SCALING_ROWS if dtype == "uint8" else 0


def range_of(rows: Rows) -> Rows:
    """(2, dims): each column's lowest value, and its highest."""
    return np.stack([rows.min(axis=0, initial=np.inf), rows.max(axis=0, initial=-np.inf)])


def scaling_of(lowest: Rows, highest: Rows) -> Scaling:
    """The 256 levels of a column run from its lowest value to its highest."""
    scaling = np.stack([lowest, (highest - lowest) / _LARGEST_BYTE])
    scaling[np.abs(scaling) < _NEGLIGIBLE] = 0
    return scaling


def scaling_as_rows(scaling: Scaling) -> Stored:
    return scaling.astype("<f4").view(np.uint8).reshape(SCALING_ROWS, -1)


def scaling_in(lead: Stored) -> Scaling:
    """A view of the rows before a uint8 clip."""
    return lead.reshape(2, -1).view("<f4")


def encode(rows: Rows, dtype: str, scaling: Scaling | None = None) -> Stored:
    """Any rows of a clip. Only uint8 has a `scaling`. Ties round to even."""
    if scaling is None:
        return rows.astype(np.dtype(dtype).newbyteorder("<"), copy=False)
    offsets, scales = scaling
    levels: Rows = rows - offsets
    levels /= np.where(scales > 0, scales, np.float32(np.inf))
    np.rint(levels, out=levels)
    return levels.clip(0, _LARGEST_BYTE, out=levels).astype(np.uint8)


def encode_clip(rows: Rows, dtype: str, ends: Rows | None = None) -> Stored:
    """With the rows that lie before it. `ends` is its range, if that is known."""
    if not (lead_rows(dtype) and len(rows)):
        return encode(rows, dtype)
    scaling = scaling_of(*(range_of(rows) if ends is None else ends))
    return np.concatenate([scaling_as_rows(scaling), encode(rows, dtype, scaling)])


def decode(stored: Stored, scaling: Scaling | None = None, out: Rows | None = None) -> Rows:
    """Any rows of a clip. Only uint8 has a `scaling`; its product and its sum are each rounded."""
    out = np.empty(stored.shape, np.float32) if out is None else out
    out[...] = stored
    if scaling is None:
        return out
    rest, group = out, -(-_LONG_ROW // out.shape[1])
    if len(out) >= 4 * group and out.flags.c_contiguous:
        end = len(out) // group * group
        wide, rest = out[:end].reshape(end // group, -1), out[end:]
        offsets, scales = scaling[:, None].repeat(group, axis=1).reshape(2, -1)
        wide *= scales
        wide += offsets
    rest *= scaling[1]
    rest += scaling[0]
    return out


def as_read(rows: Rows, dtype: str) -> Rows:
    """What a store gives back for a whole clip."""
    scaling = scaling_of(*range_of(rows)) if lead_rows(dtype) and len(rows) else None
    return decode(encode(rows, dtype, scaling), scaling)


def float16_steps(values: NDArray[np.floating]) -> Rows:
    """The distance between the float16 numbers around each value."""
    exponents = np.frexp(np.maximum(np.abs(values), np.finfo(np.float16).smallest_normal))[1]
    return np.asarray(np.ldexp(np.float32(np.finfo(np.float16).eps / 2), exponents))


def largest_errors(read: Rows, dtype: str) -> Rows:
    """How far each value of a whole clip, as it was read, can lie from the one that was stored."""
    if dtype == "float32" or not len(read):
        return np.broadcast_to(np.float32(0), read.shape)
    if dtype == "float16":
        return float16_steps(read) / np.float32(2)
    lowest, highest = ends = range_of(read)
    rounding = 4 * np.finfo(np.float32).eps * np.abs(ends).max(axis=0) + 256 * _NEGLIGIBLE
    half_steps: Rows = (highest - lowest) / (2 * _LARGEST_BYTE) + rounding
    return np.broadcast_to(half_steps, read.shape)
