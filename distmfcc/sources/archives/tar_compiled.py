"""The walk through a tar's headers, compiled: it reads a descriptor and never takes the GIL."""

from typing import Any

from numba.extending import overload, register_jitable

from distmfcc.basics.compiled import address_of, c_pread, without_gil
from distmfcc.sources.archives import tar_headers


def _read_at(source: Any, into: Any, offset: Any) -> Any:
    filled = 0
    while filled < len(into):  # some file systems give less than was asked
        count = c_pread(source, address_of(into, filled), len(into) - filled, offset + filled)
        if count <= 0:
            break
        filled += count
    return filled


def _find(data: Any, byte: Any) -> Any:
    for i in range(len(data)):
        if data[i] == byte:
            return i
    return len(data)


def _begins(data: Any, prefix: Any) -> Any:
    matched = 0
    while matched < min(len(data), len(prefix)) and data[matched] == prefix[matched]:
        matched += 1
    return matched == len(prefix)


overload(tar_headers.read_at, strict=False)(lambda source, into, offset: _read_at)
overload(tar_headers.find, strict=False)(lambda data, byte: _find)
overload(tar_headers.begins, strict=False)(lambda data, prefix: _begins)
for _helper in tar_headers.HELPERS:
    register_jitable(_helper)

walk = without_gil(
    "UniTuple(i8, 4)(i4, i8, i8, u1[::1], i8[:, ::1], u1[:, ::1], u1[::1])",
    tar_headers.walk,
    also_watching=[__file__],
)
