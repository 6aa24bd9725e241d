"""From Arrow's strings to packed ones."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distmfcc.basics.packed import Packed

_BYTES = pa.large_binary()
# Made from buffers, since making them from Python's values has Arrow import pandas.
_EMPTY, _ZERO = pa.Array.from_buffers(
    _BYTES, 2, [None, pa.py_buffer(np.array([0, 0, 1], np.int64)), pa.py_buffer(b"\0")]
)


def packed(strings: Any) -> Packed:
    """Of an array of strings or bytes. A null is empty, and a zero byte is spelt out."""
    if isinstance(strings, pa.ChunkedArray):
        strings = strings.cast(_BYTES).combine_chunks()
    if not len(strings):
        return Packed.of([])
    plain = strings.cast(_BYTES).fill_null(_EMPTY)
    result = _ended_by_zeros(plain)
    if result.data.count(0) > len(result):
        result = _ended_by_zeros(pc.replace_substring(plain, "\0", "\\x00"))
    return result


def _ended_by_zeros(strings: Any) -> Packed:
    ended = pc.binary_join_element_wise(strings, _EMPTY, _ZERO)
    _, offsets, data = ended.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(ended) + 1).copy()
    return Packed(data[: bounds[-1]].to_pybytes(), bounds)
