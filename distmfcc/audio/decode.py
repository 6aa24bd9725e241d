"""Reads a FLAC or WAV file as mono samples: all of them, or none."""

import errno
import os
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from distmfcc.audio import flac, wav
from distmfcc.audio.batch import Batch, Encoding
from distmfcc.audio.file import AudioFile, Header, RepairedFile
from distmfcc.audio.formats import SIGNATURE_BYTES, container_of
from distmfcc.audio.samples import find_bad_sample
from distmfcc.errors import ClipError, DistmfccError, RunError
from distmfcc.options import AudioOptions

_HEADER_READERS = {"FLAC": flac.read_header, "WAV": wav.read_header}
_MIXING_BLOCK_VALUES = 1 << 18
_READ_ERRORS = (OSError, soundfile.LibsndfileError)
_SYSTEM_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOTCONN, errno.ETIMEDOUT)
_TYPE_NAMES = {Encoding.INT16: "int16", Encoding.FLOAT32: "float32"}


class _ForwardOnly(soundfile.SoundFile):  # type: ignore[misc]
    """soundfile seeks around every read if it can, which makes FLAC decode frames twice."""

    def seekable(self) -> bool:
        return False

    def flush(self) -> None:
        """There is nothing to write, and each call into libsndfile gives up the GIL."""


class Clip:
    """An open file, to be checked, added to a batch and closed.

    Whatever is wrong with the file raises ClipError.
    """

    samples: int
    encoding: Encoding
    size: int
    """The bytes that it takes in a batch. `check` sets these three."""

    def __init__(self, path: bytes, options: AudioOptions, listed_size: int = 0) -> None:
        self._path = path
        self._options = options
        self._decoder: Any = None
        try:
            self._file = AudioFile(path, listed_size)
        except OSError as error:
            raise _explained(error, path) from error

    def close(self) -> None:
        if self._decoder is not None:
            self._decoder.close()
        self._file.close()

    def check(self) -> None:
        """This is most of the Python that a clip needs. For a small file it waits for no disk."""
        try:
            header = self._header = _read_header(self._file)
            _check_wanted(header, self._options)
            if header.raw_int16_offset is None and header.samples != 0:
                # libsndfile reads a descriptor without the GIL, and closes it even on errors.
                repaired = header.repair and RepairedFile(self._file, header.repair)
                self._decoder = _ForwardOnly(repaired or self._file.give_up_descriptor())
        except _READ_ERRORS as error:
            raise _explained(error, self._path) from error
        self.samples = self._decoder.frames if header.samples is None else header.samples
        if not self.samples:
            raise ClipError("the file has a header but no samples. Remove it, or make it again")
        unmixed = header.channels == 1 or self._options.channel != "mix"
        self.encoding = Encoding.INT16 if header.fits_int16 and unmixed else Encoding.FLOAT32
        self.size = self.samples * self.encoding.dtype.itemsize

    def add_to(self, batch: Batch, rows: int) -> None:
        """The batch must have room. It is unchanged if this raises."""
        out = batch.free_space(self.size).view(self.encoding.dtype)
        try:
            count = self._decode(out)
        except _READ_ERRORS as error:
            raise _explained(error, self._path) from error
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
        channels, type_name = self._header.channels, _TYPE_NAMES[self.encoding]
        if channels == 1:
            return int(self._decoder.buffer_read_into(out, type_name))
        block_samples, done = _MIXING_BLOCK_VALUES // channels, 0
        while done < len(out):
            block = self._decoder.read(min(block_samples, len(out) - done), type_name)
            if not len(block):
                break
            with np.errstate(all="ignore"):  # an overflow is reported as a bad sample
                wanted = self._options.channel
                mono = sum(block.T) / channels if wanted == "mix" else block[:, wanted]
            out[done : done + len(block)] = mono
            done += len(block)
        return done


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


def _explained(error: Any, path: bytes) -> DistmfccError:
    """A lost mount would fail every clip that is left, so it stops the run instead."""
    if not isinstance(error, OSError):
        reason = error.error_string.removeprefix("Error : ").rstrip(".")
        return ClipError(f"cannot be decoded: {reason}. Copy or download it again")
    if error.errno in _SYSTEM_FAULTS or not os.path.isdir(os.path.dirname(path)):
        return RunError(
            f"Cannot reach {os.fsdecode(path)}: {error.strerror}. Check that the input is in "
            "place, then run the same job again to go on from here."
        )
    return ClipError(f"cannot be read: {error.strerror}. Check the file or link")
