"""Checks a WAV file's header against its size.

libsndfile reads a truncated file without a word, and an unclosed one as empty.
"""

import re
import struct
from typing import Literal, NamedTuple

from distmfcc.audio.file import AudioFile, Header, Repair
from distmfcc.errors import ClipError

_PCM, _FLOAT, _A_LAW, _MU_LAW, _EXTENSIBLE = 1, 3, 6, 7, 0xFFFE
_SAMPLE_CODECS = (_PCM, _FLOAT, _A_LAW, _MU_LAW)
_BLOCK_CODECS = (0x02, 0x11, 0x31)  # Microsoft ADPCM, IMA ADPCM, GSM 6.10

_CHUNK_HEADER_BYTES = 8
_MAX_CHUNKS = 1_000
_MAX_FORMAT_BYTES = 1_024
_MAX_TRAILING_ZEROS = 65_536
_TAG = re.compile(rb"[ -~]{4}")
_USUAL_TAGS = (b"fmt ", b"data", b"fact", b"LIST", b"id3 ", b"ID3 ")


class _Chunk(NamedTuple):
    tag: bytes
    start: int
    """Of its body."""
    size: int


class _Riff:
    """The chunks of a RIFF, RIFX or RF64 file."""

    def __init__(self, file: AudioFile, start: int) -> None:
        self.file = file
        self.magic = file.read(start, 4)
        self.byte_order: Literal["big", "little"] = "big" if self.magic == b"RIFX" else "little"
        self.order = ">" if self.magic == b"RIFX" else "<"
        self.lacks_padding = False

    def chunk_at(self, offset: int) -> _Chunk | None:
        header = self.file.read(offset, _CHUNK_HEADER_BYTES)
        if len(header) < _CHUNK_HEADER_BYTES or not _TAG.match(header):
            return None
        size = int.from_bytes(header[4:], self.byte_order)
        return _Chunk(header[:4], offset + _CHUNK_HEADER_BYTES, size)

    def after(self, start: int, size: int) -> int:
        """A body of odd size is followed by a pad byte, which some writers forget."""
        end = start + size
        if size % 2 and self.file.read(end, 4) in _USUAL_TAGS:
            self.lacks_padding = True
            return end
        return end + size % 2

    def header_for(self, fmt: bytes, data_size: int) -> bytes:
        def chunk_header(tag: bytes, size: int) -> bytes:
            return tag + min(size, 0xFFFFFFFF).to_bytes(4, self.byte_order)

        body = b"WAVE" + chunk_header(b"fmt ", len(fmt)) + fmt + bytes(len(fmt) % 2)
        body += chunk_header(b"data", data_size)
        magic = b"RIFX" if self.magic == b"RIFX" else b"RIFF"
        return chunk_header(magic, len(body) + data_size) + body


def read_header(file: AudioFile, start: int) -> Header:
    riff = _Riff(file, start)
    fmt, data = _format_and_data(riff, start + 12)
    codec, channels, sample_rate, _, block_size, bits = struct.unpack_from(
        riff.order + "HHIIHH", fmt
    )
    if codec == _EXTENSIBLE and len(fmt) >= 28:
        codec = int.from_bytes(fmt[24:28], riff.byte_order)
    if codec not in _SAMPLE_CODECS + _BLOCK_CODECS:
        raise ClipError(f"WAV codec 0x{codec:04X} is not supported. Convert it to FLAC or PCM WAV")
    sizes_agree = codec in _BLOCK_CODECS or block_size == channels * -(-bits // 8)
    if not (channels and sample_rate and block_size and sizes_agree):
        raise ClipError(
            f"damaged WAV header: {channels} channels of {bits} bits at {sample_rate} Hz, in "
            f"blocks of {block_size} bytes. Restore the file"
        )

    size = _data_size(riff, data)
    is_raw = (codec, channels, bits, riff.byte_order) == (_PCM, 1, 16, "little")
    repair = None
    if start or size != data.size or riff.lacks_padding or riff.magic == b"BW64":
        repair = Repair(riff.header_for(fmt, size), data.start, data.start + size)
    return Header(
        sample_rate=sample_rate,
        channels=channels,
        samples=size // block_size if codec in _SAMPLE_CODECS else None,
        fits_int16=codec != _FLOAT and bits <= 16,
        raw_int16_offset=data.start if is_raw else None,
        repair=repair,
    )


def _format_and_data(riff: _Riff, offset: int) -> tuple[bytes, _Chunk]:
    fmt, long_size = b"", None
    for _ in range(_MAX_CHUNKS):
        chunk = riff.chunk_at(offset)
        if chunk is None:
            break
        if chunk.tag == b"fmt ":
            fmt = riff.file.read(chunk.start, min(chunk.size, _MAX_FORMAT_BYTES))
        elif chunk.tag == b"ds64":
            long_size = int.from_bytes(riff.file.read(chunk.start + 8, 8), "little")
        elif chunk.tag == b"data" and len(fmt) >= 16:
            if long_size is not None and chunk.size == 0xFFFFFFFF:
                chunk = _Chunk(chunk.tag, chunk.start, long_size)
            return fmt, chunk
        offset = riff.after(chunk.start, chunk.size)
    raise ClipError("damaged WAV header: no format chunk followed by data. Restore the file")


def _data_size(riff: _Riff, data: _Chunk) -> int:
    available = riff.file.size - data.start
    riff.file.refuse_second_file(data.start + (0 if _is_placeholder(data.size) else data.size))
    if data.size <= available and _is_end_of_audio(riff, data):
        return data.size
    if _is_placeholder(data.size):
        return available
    if data.size > available:
        raise ClipError(
            f"truncated: the WAV header declares {data.size:,} bytes of audio, but the file holds "
            f"{available:,}. Copy or download it again"
        )
    raise ClipError(
        f"the WAV header declares {data.size:,} bytes of audio, but {available - data.size:,} more "
        "follow that are not metadata. Save it again with a right header"
    )


def _is_placeholder(size: int) -> bool:
    """A writer that cannot seek back leaves 0, or about 2 or 4 GiB rounded to its block size."""
    return size == 0 or 0x7FFF0000 <= size <= 0x80000000 or 0xFFFF0000 <= size <= 0xFFFFFFFF


def _is_end_of_audio(riff: _Riff, data: _Chunk) -> bool:
    """Whether what follows the declared data looks like metadata or padding."""
    offset = riff.after(data.start, data.size)
    chunk = riff.chunk_at(offset)
    if chunk and (chunk.start + chunk.size <= riff.file.size or chunk.tag in _USUAL_TAGS):
        return True
    rest = riff.file.read(offset, _MAX_TRAILING_ZEROS + 1)
    if len(rest) < _CHUNK_HEADER_BYTES or rest.startswith((b"TAG", b"ID3", b"APET")):
        return True
    return data.size > 0 and len(rest) <= _MAX_TRAILING_ZEROS and not rest.strip(b"\0")
