"""Brings a batch of files into a buffer and parses their headers, without the GIL."""

import inspect
import os
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from distmfcc import options
from distmfcc.audio import parsing
from distmfcc.audio.encoded import FILE_COLUMNS, EncodedBatch, slot_sizes
from distmfcc.audio.header import read_header
from distmfcc.basics.compiled import (
    address_of,
    c_close,
    c_fadvise,
    c_memchr,
    c_memcpy,
    c_open,
    c_pread,
    without_gil,
)
from distmfcc.sources.clips import Files
from distmfcc.sources.entries import Blob

_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC  # a named pipe must not be waited for
_WILL_NEED = 3  # POSIX_FADV_WILLNEED


def read_files(
    buffer: NDArray[np.uint8],
    files: Files,
    open_ahead: int,
    is_whole: NDArray[np.bool_] | None = None,
) -> EncodedBatch:
    """Of local files and members of archives. `buffer` must have room for their slots.

    The system is asked for `open_ahead` files at once, which a cold disk or a network needs.
    In `is_whole`, which starts as False, another thread can follow the progress.
    """
    sizes = np.array(files.sizes, np.int64)
    paths = np.frombuffer(files.paths.data, np.uint8).copy()
    places = np.array([_starts(buffer, sizes), files.paths.offsets[:-1], files.offsets])
    descriptors = np.empty(open_ahead, np.int32)
    is_whole = np.zeros(len(files), bool) if is_whole is None else is_whole
    _read_all(is_whole, buffer, paths, places, sizes, descriptors)
    return described(buffer, sizes, is_whole)


def copy_files(buffer: NDArray[np.uint8], blob: Blob) -> None:
    """Into slots from the start of `buffer` on."""
    starts, sizes = np.array([blob.starts, blob.sizes], np.int64)
    assert ((starts >= 0) & (sizes >= 0) & (starts + sizes <= len(blob.data))).all()
    _copy_all(buffer, _starts(buffer, sizes), starts + blob.data.ctypes.data, sizes)


def described(buffer: NDArray[np.uint8], sizes: NDArray[np.int64], is_whole: Any) -> EncodedBatch:
    """A file keeps `Codec.NONE` if it is not whole, or its header is refused.

    The CPU's reader then finds out why.
    """
    starts, table = _starts(buffer, sizes), np.zeros(len(sizes), FILE_COLUMNS)
    _describe_all(table.view(np.int64).reshape(len(sizes), -1), buffer, starts, sizes * is_whole)
    table["start"] += starts
    table["end"] += starts
    return EncodedBatch(buffer, table)


def _starts(buffer: NDArray[np.uint8], sizes: NDArray[np.int64]) -> NDArray[np.int64]:
    slots = slot_sizes(sizes)
    assert slots.sum() <= len(buffer)
    return np.asarray(slots.cumsum() - slots)


@overload(parsing.number_at, strict=False)  # type: ignore[untyped-decorator]
def _number_at(file: Any, offset: Any, size: Any, big_endian: Any = True) -> Any:
    def compiled(file: Any, offset: int, size: int, big_endian: bool = True) -> int:
        if offset < 0 or offset + size > file.size:
            return -1
        value = 0
        for i in range(size):
            value = value << 8 | file[offset + (i if big_endian else size - 1 - i)]
        return value

    return compiled


@overload(parsing.find_tag, strict=False)  # type: ignore[untyped-decorator]
def _find_tag(file: Any, wanted: Any, offset: Any) -> Any:
    def compiled(file: Any, wanted: int, offset: int) -> int:
        while 0 <= offset < file.size:
            found = c_memchr(address_of(file, offset), wanted >> 24, file.size - offset)
            if not found:
                break
            offset = int(np.int64(found - address_of(file, 0)))
            if parsing.number_at(file, offset, parsing.TAG_BYTES) == wanted:
                return offset
            offset += 1
        return -1

    return compiled


def _refuse(*reason: Any) -> Any:
    def compiled(*reason: Any) -> None:
        raise ValueError

    return compiled


overload(parsing.refuse, strict=False)(_refuse)
overload(parsing.pass_on, strict=False)(_refuse)
for _function in parsing.PORTABLE:
    register_jitable(_nrt=False)(_function)


@register_jitable  # type: ignore[untyped-decorator]
def _read_whole(descriptor: int, slot: NDArray[np.uint8], offset: int) -> bool:
    """Whether the file, or the member at `offset`, fills all of `slot` but its spare byte."""
    filled, room = 0, slot.size - (offset >= 0)
    while filled < slot.size - 1:
        count = c_pread(
            descriptor, address_of(slot, filled), room - filled, max(offset, 0) + filled
        )
        if count <= 0:
            break
        filled += count
    return filled == slot.size - 1


def _read_in_turn(
    is_whole: NDArray[np.bool_],
    buffer: NDArray[np.uint8],
    paths: NDArray[np.uint8],
    places: NDArray[np.int64],
    sizes: NDArray[np.int64],
    descriptors: NDArray[np.int32],
) -> None:
    starts, path_starts, offsets = places[0], places[1], places[2]
    ahead, opened = len(descriptors), 0
    for i in range(len(sizes)):
        while opened < min(i + ahead, len(sizes)):
            path = address_of(paths, path_starts[opened])
            descriptor = c_open(path, _OPEN_FLAGS) if sizes[opened] else -1
            if descriptor >= 0:
                c_fadvise(descriptor, max(offsets[opened], 0), sizes[opened], _WILL_NEED)
            descriptors[opened % ahead] = descriptor
            opened += 1
        descriptor = descriptors[i % ahead]
        if descriptor >= 0:
            slot = buffer[starts[i] : starts[i] + sizes[i] + 1]
            is_whole[i] = _read_whole(descriptor, slot, offsets[i])
            c_close(descriptor)


def _copy_in_turn(
    buffer: NDArray[np.uint8],
    starts: NDArray[np.int64],
    addresses: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> None:
    for i in range(len(sizes)):
        c_memcpy(address_of(buffer, starts[i]), np.uintp(addresses[i]), sizes[i])


@register_jitable(_nrt=False)  # type: ignore[untyped-decorator]
def _describe(row: NDArray[np.int64], file: Any) -> None:
    header = read_header(file)
    for column in range(len(header)):
        row[column] = header[column]


@register_jitable(_nrt=False)  # type: ignore[untyped-decorator]
def _try_to_describe(row: NDArray[np.int64], file: Any) -> None:
    try:
        _describe(row, file)
    except Exception:
        row[0] = parsing.Codec.NONE.value


def _describe_in_turn(
    table: NDArray[np.int64],
    buffer: NDArray[np.uint8],
    starts: NDArray[np.int64],
    sizes: NDArray[np.int64],
) -> None:
    for i in range(len(sizes)):
        if sizes[i]:
            _try_to_describe(table[i], buffer[starts[i] : starts[i] + sizes[i]])


_read_all = without_gil(
    "void(b1[::1], u1[::1], u1[::1], i8[:, ::1], i8[::1], i4[::1])", _read_in_turn
)
_copy_all = without_gil("void(u1[::1], i8[::1], i8[::1], i8[::1])", _copy_in_turn)
_describe_all = without_gil(
    "void(i8[:, ::1], u1[::1], i8[::1], i8[::1])",
    _describe_in_turn,
    also_watching=[*map(inspect.getfile, parsing.PORTABLE), parsing.__file__, options.__file__],
)
