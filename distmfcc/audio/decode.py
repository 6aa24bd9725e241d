"""Reads a FLAC or WAV file as mono samples: all of them, or none."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from distmfcc.audio import flac, wav
from distmfcc.audio.batch import Batch, Encoding
from distmfcc.audio.file import AudioFile, Header, RepairedFile
from distmfcc.audio.formats import SIGNATURE_BYTES, container_of
from distmfcc.audio.samples import find_bad_sample
from distmfcc.errors import ClipError
from distmfcc.options import AudioOptions

_HEADER_READERS = {"FLAC": flac.read_header, "WAV": wav.read_header}
_MIXING_BLOCK_VALUES = 1 << 18


class _ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks around every read if it can, which makes FLAC decode frames twice."""

    def seekable(self) -> bool:
        return False


@dataclass(frozen=True)
class Clip:
    """A checked, open file that is ready to give its bytes to a batch."""

    samples: int
    encoding: Encoding
    _file: AudioFile
    _header: Header
    _decoder: Any
    _channel: str | int

    @property
    def size(self) -> int:
        """The bytes that it takes in a batch."""
        return self.samples * self.encoding.dtype.itemsize

    def add_to(self, batch: Batch, rows: int) -> None:
        """The batch must have room. It is unchanged if this raises ClipError."""
        out = batch.free_space(self.size).view(self.encoding.dtype)
        with _as_clip_errors():
            count = self._decode(out)
        if count < self.samples:
            raise ClipError(
                f"damaged: decoding stopped after {count:,} of {self.samples:,} samples. "
                "Copy or download it again"
            )
        if self.encoding is Encoding.FLOAT32 and (bad := find_bad_sample(out)) is not None:
            raise ClipError(
                f"sample {bad:,} is {out[bad]}, which is not audio. Make the file again"
            )
        batch.add(self.size, self.samples, self.encoding, rows)

    def _decode(self, out: NDArray[Any]) -> int:
        if self._header.raw_int16_offset is not None:
            return self._file.read_into(out, self._header.raw_int16_offset) // out.itemsize
        channels = self._header.channels
        if channels == 1:
            return int(self._decoder.buffer_read_into(out, out.dtype.name))
        block_samples, done = _MIXING_BLOCK_VALUES // channels, 0
        while done < len(out):
            block = self._decoder.read(min(block_samples, len(out) - done), out.dtype.name)
            if not len(block):
                break
            with np.errstate(all="ignore"):  # an overflow is reported as a bad sample
                mono = (
                    sum(block.T) / channels if self._channel == "mix" else block[:, self._channel]
                )
            out[done : done + len(block)] = mono
            done += len(block)
        return done


@contextmanager
def open_clip(path: bytes, options: AudioOptions) -> Iterator[Clip]:
    """Raises ClipError for whatever is wrong with the file."""
    with ExitStack() as stack:
        with _as_clip_errors():
            file = stack.enter_context(closing(AudioFile(path)))
            header = _read_header(file)
            _check_wanted(header, options)
            samples, decoder = header.samples, None
            if header.raw_int16_offset is None and samples != 0:
                decoder = stack.enter_context(_open_decoder(file, header))
                samples = decoder.frames if samples is None else samples
        if not samples:
            raise ClipError("the file has a header but no samples. Remove it, or make it again")
        unmixed = header.channels == 1 or options.channel != "mix"
        encoding = Encoding.INT16 if header.fits_int16 and unmixed else Encoding.FLOAT32
        yield Clip(samples, encoding, file, header, decoder, options.channel)


def _read_header(file: AudioFile) -> Header:
    start = file.start_after_tags()
    head = file.read(start, SIGNATURE_BYTES)
    container = container_of(head)
    if container in _HEADER_READERS:
        return _HEADER_READERS[container](file, start)
    if container:
        raise ClipError(f"{container} audio is not supported. Convert it to FLAC or WAV")
    if file.size == 0:
        raise ClipError("the file is empty. Copy or download it again")
    raise ClipError(f"not FLAC or WAV: it starts with {head!r}. Download it again, or convert it")


def _check_wanted(header: Header, options: AudioOptions) -> None:
    if header.sample_rate != options.sample_rate:
        raise ClipError(
            f"sampled at {header.sample_rate} Hz, but the job is at {options.sample_rate} Hz. "
            f"Set audio.sample_rate to {header.sample_rate}, or resample the file"
        )
    if options.channel != "mix" and options.channel >= header.channels:
        raise ClipError(
            f"audio.channel is {options.channel}, but the file's last channel is "
            f"{header.channels - 1}. Channels count from 0; mix takes them all"
        )


def _open_decoder(file: AudioFile, header: Header) -> Any:
    if header.repair:
        return _ForwardOnly(RepairedFile(file, header.repair))
    # libsndfile reads a descriptor without the GIL. It gets its own, since it closes it on errors.
    return _ForwardOnly(os.dup(file.descriptor), closefd=True)


@contextmanager
def _as_clip_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ClipError(f"cannot be read: {error.strerror}. Check the file or link") from error
    except soundfile.LibsndfileError as error:
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        raise ClipError(f"cannot be decoded: {reason}. Copy or download it again") from error
