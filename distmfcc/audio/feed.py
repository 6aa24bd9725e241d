"""Reads a batch of files and parses their headers in one call, which never takes the GIL."""

import hashlib
import inspect
import os
from pathlib import Path
from typing import Any

import numpy as np
from numba.extending import overload, register_jitable
from numpy.typing import NDArray

from distmfcc import options
from distmfcc.audio import parsing
from distmfcc.audio.encoded import FILE_COLUMNS, EncodedBatch, slot_sizes
from distmfcc.audio.header import read_header
from distmfcc.compiled import (
    address_of,
    c_close,
    c_fadvise,
    c_memchr,
    c_open,
    c_read,
    without_gil,
)
from distmfcc.sources.clips import Files

_OPEN_FLAGS = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC  # a named pipe must not be waited for
_WILL_NEED = 3  # POSIX_FADV_WILLNEED


def read_files(
    buffer: NDArray[np.uint8], files: Files, channel: int, open_ahead: int
) -> EncodedBatch:
    """`buffer` must have room for the files' slots.

    The system is asked for `open_ahead` files at once, which a cold disk or a network needs.
    A file keeps `Codec.NONE` if it cannot be read, has changed in size or has a header that is
    refused. The CPU's reader then finds out why.
    """
    sizes, slots = np.array(files.sizes, np.int64), slot_sizes(files.sizes)
    starts = slots.cumsum() - slots
    assert slots.sum() <= len(buffer)
    table = np.zeros(len(files), FILE_COLUMNS)
    _read_all(
        table.view(np.int64).reshape(len(files), -1),
        buffer,
        np.frombuffer(files.paths.data, np.uint8).copy(),
        np.array(files.paths.offsets, np.int64),
        starts,
        sizes,
        np.empty(open_ahead, np.int32),
        channel,
    )
    table["start"] += starts
    table["end"] += starts
    table["channel"] = channel
    return EncodedBatch(buffer, table)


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
overload(parsing.refuse_format, strict=False)(_refuse)
for _function in parsing.PORTABLE:
    register_jitable(_nrt=False)(_function)


@register_jitable  # type: ignore[untyped-decorator]
def _read_whole(descriptor: int, slot: NDArray[np.uint8]) -> bool:
    """Whether the file fills all of `slot` but its spare byte."""
    filled = 0
    while filled < slot.size - 1:
        count = c_read(descriptor, address_of(slot, filled), slot.size - filled)
        if count <= 0:
            break
        filled += count
    return filled == slot.size - 1


@register_jitable(_nrt=False)  # type: ignore[untyped-decorator]
def _describe(row: NDArray[np.int64], file: Any, channel: int) -> None:
    header = read_header(file, channel)
    for column in range(len(header)):
        row[column] = header[column]


def _compile(parsers: str) -> Any:
    """Numba's cache watches only this file, and the values that a function closes over."""

    def read_all(
        table: NDArray[np.int64],
        buffer: NDArray[np.uint8],
        paths: NDArray[np.uint8],
        path_offsets: NDArray[np.int64],
        starts: NDArray[np.int64],
        sizes: NDArray[np.int64],
        descriptors: NDArray[np.int32],
        channel: int,
    ) -> None:
        _ = parsers
        ahead, opened = len(descriptors), 0
        for i in range(len(sizes)):
            while opened < min(i + ahead, len(sizes)):
                path = address_of(paths, path_offsets[opened])
                descriptor = c_open(path, _OPEN_FLAGS) if sizes[opened] else -1
                if descriptor >= 0:
                    c_fadvise(descriptor, 0, sizes[opened], _WILL_NEED)
                descriptors[opened % ahead] = descriptor
                opened += 1
            descriptor = descriptors[i % ahead]
            if descriptor < 0:
                continue
            slot = buffer[starts[i] : starts[i] + sizes[i] + 1]
            is_whole = _read_whole(descriptor, slot)
            c_close(descriptor)
            if is_whole:
                _try_to_describe(table[i], slot[:-1], channel)

    arrays = "i8[:, ::1], u1[::1], u1[::1], i8[::1], i8[::1], i8[::1], i4[::1]"
    return without_gil(f"void({arrays}, i8)", read_all)


@register_jitable(_nrt=False)  # type: ignore[untyped-decorator]
def _try_to_describe(row: NDArray[np.int64], file: Any, channel: int) -> None:
    try:
        _describe(row, file, channel)
    except Exception:
        row[0] = parsing.Codec.NONE.value


def _digest_of_parsers() -> str:
    sources = {inspect.getfile(each) for each in [*parsing.PORTABLE, without_gil]}
    sources |= {parsing.__file__, options.__file__}
    return hashlib.sha256(b"".join(Path(each).read_bytes() for each in sorted(sources))).hexdigest()


_read_all = _compile(_digest_of_parsers())
