"""What the header parsers are made of.

A `portable` function runs as plain Python on an `AudioFile`, and, compiled by `routes.feed`, on a
file's bytes in memory. So it keeps to integers, and sees the file only through `file.size`,
`number_at` and `find_tag`, none of which can reach outside it.
"""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple, NoReturn, TypeVar

from distmfcc.audio.file import AudioFile
from distmfcc.errors import ClipError

_Function = TypeVar("_Function", bound=Callable[..., Any])

PORTABLE: list[Callable[..., Any]] = []
TAG_BYTES = 4
NO_SAMPLES = "the file has a header but no samples. Remove it, or make it again"


class Codec(IntEnum):
    """The values must match kernels/files.cuh."""

    NONE = 0
    FLAC = 1
    INTEGERS = 2
    FLOATS = 3
    OTHER_WAV = 4
    """A-law, ADPCM and the like, which only libsndfile decodes."""


class Header(NamedTuple):
    """What a file says of itself. The order must match `File` in kernels/files.cuh."""

    codec: int
    sample_rate: int
    channels: int
    depth: int
    """Bits that a sample takes."""
    samples: int
    """In each channel. 0 if only a decoder can count them."""
    start: int
    end: int
    """Of the samples or the FLAC frames."""
    format_start: int
    format_end: int
    """Of the body of WAV's format chunk, or of FLAC's marker and STREAMINFO."""
    big_endian: int
    smallest_block: int
    largest_block: int
    """Samples in a FLAC frame."""
    first_sample: int
    """0, unless this describes only a section of a file."""


class OtherFormat(Exception):
    """Neither FLAC nor a kind of WAV that these parsers know. `audio.codecs` may."""


def portable(function: _Function) -> _Function:
    PORTABLE.append(function)
    return function


def tag(letters: bytes) -> int:
    """What `number_at` gives for these bytes."""
    return int.from_bytes(letters, "big")


def number_at(file: AudioFile, offset: int, size: int, big_endian: bool = True) -> int:
    """An unsigned integer of up to 7 bytes, or -1 if they are not all in the file."""
    data = file.read(offset, size) if offset >= 0 else b""
    return int.from_bytes(data, "big" if big_endian else "little") if len(data) == size else -1


def find_tag(file: AudioFile, wanted: int, offset: int) -> int:
    """The first place from `offset` on that holds this four-byte tag, or -1."""
    return file.find(wanted.to_bytes(TAG_BYTES, "big"), offset)


def refuse(reason: str, *values: int) -> NoReturn:
    raise ClipError(reason.format(*values))


def pass_on() -> NoReturn:
    raise OtherFormat
