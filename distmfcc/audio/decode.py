"""Reads a FLAC or WAV file as mono samples on the CPU: all of them, or none."""

import errno
import os
from contextlib import suppress
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from distmfcc.audio import decoders, flac, flac_frames, wav
from distmfcc.audio.batch import Batch, Encoding
from distmfcc.audio.file import AudioFile, RepairedFile
from distmfcc.audio.header import MIX, read_header, wanted_channel
from distmfcc.audio.parsing import Codec
from distmfcc.audio.samples import find_bad_sample
from distmfcc.errors import ClipError, DistmfccError, RunError
from distmfcc.options import AudioOptions

_READ_ERRORS = (OSError, soundfile.LibsndfileError)
_SYSTEM_FAULTS = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOTCONN, errno.ETIMEDOUT)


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
        self._sample_rate, self._channel = options.sample_rate, wanted_channel(options)
        self._libsndfile: decoders.Libsndfile | None = None
        self._reads_metadata = False
        try:
            self._file = AudioFile(path, listed_size)
        except OSError as error:
            raise _explained(error, path) from error

    def close(self) -> None:
        if self._libsndfile is not None:
            self._libsndfile.close()
        self._file.close()

    def check(self) -> None:
        """This is most of the Python that a clip needs. For a small file it waits for no disk."""
        try:
            header = self._header = read_header(self._file, self._sample_rate, self._channel)
            self.samples = header.samples
            if header.codec == Codec.FLAC:
                self.samples = flac_frames.count_samples(self._file, header)
                if self.samples and header.depth in decoders.LIBSNDFILE_FLAC_DEPTHS:
                    self._open_flac()
            elif header.codec == Codec.OTHER_WAV:
                self._open_bare()
        except _READ_ERRORS as error:
            raise _explained(error, self._path) from error
        if not self.samples:
            raise ClipError("the file has a header but no samples. Remove it, or make it again")
        unmixed = header.channels == 1 or self._channel != MIX
        self.encoding = Encoding.INT16 if header.depth <= 16 and unmixed else Encoding.FLOAT32
        self.size = self.samples * self.encoding.dtype.itemsize

    def add_to(self, batch: Batch, rows: int) -> None:
        """The batch must have room. It is unchanged if this raises."""
        out = batch.free_space(self.size).view(self.encoding.dtype)
        try:
            count = self._decode_despite_metadata(out)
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

    def _open_flac(self) -> None:
        if self._header.samples and not self._header.format_start:
            # libsndfile reads a descriptor without the GIL, and closes it even on errors.
            with suppress(soundfile.LibsndfileError):
                self._libsndfile = decoders.Libsndfile(os.dup(self._file.descriptor))
                self._reads_metadata = True
                return
        self._open_bare()

    def _open_bare(self) -> None:
        if self._header.codec == Codec.FLAC:
            repair = flac.bare_stream(self._file, self._header, self.samples)
        else:
            repair = wav.bare_stream(self._file, self._header)
        if self._libsndfile is not None:
            self._libsndfile.close()
        self._libsndfile = decoders.Libsndfile(RepairedFile(self._file, repair))
        self.samples = self.samples or self._libsndfile.frames

    def _decode_despite_metadata(self, out: NDArray[Any]) -> int:
        """A damaged comment can stop libsndfile, but is no reason to lose a clip."""
        if self._reads_metadata:
            with suppress(soundfile.LibsndfileError):
                is_same = self._libsndfile and self._libsndfile.channels == self._header.channels
                if is_same and self._decode(out) == len(out):
                    return len(out)
            self._open_bare()
        return self._decode(out)

    def _decode(self, out: NDArray[Any]) -> int:
        header = self._header
        if header.channels == 1 and self._libsndfile is not None:
            return int(self._libsndfile.buffer_read_into(out, out.dtype.name))
        layout = header.codec, header.channels, header.depth, header.big_endian
        if layout == (Codec.INTEGERS, 1, 16, False):
            return self._file.read_into(out, header.start) // out.itemsize
        done = 0
        with np.errstate(all="ignore"):  # an overflow is reported as a bad sample
            for block in self._blocks(out.dtype):
                block = block[: len(out) - done]
                is_mixed = self._channel == MIX and header.channels > 1
                mono = sum(block.T) / header.channels if is_mixed else block[:, self._channel]
                out[done : done + len(block)] = mono
                done += len(block)
                if done == len(out):
                    break
        return done

    def _blocks(self, dtype: np.dtype[Any]) -> decoders.Blocks:
        if self._libsndfile is not None:
            return self._libsndfile.blocks_of(self.samples, dtype)
        if self._header.codec == Codec.FLAC:
            return decoders.ffmpeg_blocks(self._file, self._header, dtype)
        return decoders.pcm_blocks(self._file, self._header, dtype)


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
