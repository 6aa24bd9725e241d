"""FLAC and WAV on the CPU, whole or a section, as streams like those of `audio.codecs`."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from distmfcc.audio import decoders, flac, flac_frames, wav
from distmfcc.audio.file import AudioFile, Repair, RepairedFile, new_descriptor
from distmfcc.audio.parsing import Codec, Header
from distmfcc.audio.read_errors import READ_ERRORS, CalledBackFile
from distmfcc.audio.sections import Section, damaged_between, read_section
from distmfcc.errors import ClipError


def dtype_of(header: Header) -> np.dtype[Any]:
    return np.dtype("<i2" if header.depth <= 16 else "<f4")


class NativeStream:
    """It gives all of its samples, or raises ClipError."""

    def __init__(self, file: AudioFile, header: Header) -> None:
        """This is most of the Python that a file needs. For a small one it waits for no disk."""
        self._file, self._done = file, 0
        self._libsndfile: decoders.Libsndfile | None = None
        self._reads_metadata = False
        is_flac = header.codec == Codec.FLAC
        self.samples = flac_frames.count_samples(file, header) if is_flac else header.samples
        self._header = header._replace(samples=self.samples)
        try:
            with READ_ERRORS:
                if is_flac and self.samples and header.depth in decoders.LIBSNDFILE_FLAC_DEPTHS:
                    self._open_flac(is_plain=bool(header.samples) and not header.format_start)
                elif header.codec == Codec.OTHER_WAV:
                    self._open_bare()
        except soundfile.LibsndfileError as error:
            raise _undecodable(error) from error
        self._fill = self._new_reader()

    @classmethod
    def of_section(cls, file: AudioFile, header: Header, section: Section) -> "NativeStream":
        head = file.read(header.format_start, header.format_end - header.format_start)
        content = np.empty(len(head) + section.size, np.uint8)
        content[: len(head)] = np.frombuffer(head, np.uint8)
        read_section(file, section, content[len(head) :])
        part = section.header(header, len(head))._replace(format_start=0, format_end=len(head))
        try:
            return cls(AudioFile.of_bytes(content.tobytes()), part)
        except ClipError as error:
            if header.codec != Codec.FLAC:
                raise
            raise damaged_between(header, section.start.sample, section.end.sample) from error

    def close(self) -> None:
        if self._libsndfile is not None:
            self._libsndfile.close()

    def read_into(self, out: NDArray[Any]) -> int:
        out = out[: self.samples - self._done]
        try:
            with READ_ERRORS:
                count = self._read_despite_metadata(out) if len(out) else 0
        except soundfile.LibsndfileError as error:
            raise _undecodable(error) from error
        self._done += count
        if count < len(out):
            raise ClipError(
                f"damaged: decoding stopped after {self._header.first_sample + self._done:,} "
                "samples. Copy or download it again"
            )
        return count

    def _open_flac(self, is_plain: bool) -> None:
        if is_plain and self._file.descriptor is not None:
            # libsndfile reads a descriptor without the GIL, and closes it even on errors.
            with suppress(soundfile.LibsndfileError):
                self._libsndfile = decoders.Libsndfile(new_descriptor(self._file))
                self._reads_metadata = True
                return
        self._open_bare()

    def _open_bare(self) -> None:
        repair = flac.bare_stream if self._header.codec == Codec.FLAC else wav.bare_stream
        self.close()
        repaired = CalledBackFile(self._file, repair(self._file, self._header))
        self._libsndfile = decoders.Libsndfile(repaired)
        self.samples = self.samples or self._libsndfile.frames

    def _read_despite_metadata(self, out: NDArray[Any]) -> int:
        """A damaged comment can stop libsndfile's first read, but is no reason to lose a clip."""
        if self._reads_metadata:
            self._reads_metadata = False
            with suppress(soundfile.LibsndfileError):
                is_same = self._libsndfile and self._libsndfile.channels == self._header.channels
                if is_same and self._fill(out) == len(out):
                    return len(out)
            self._open_bare()
            self._fill = self._new_reader()
        return self._fill(out)

    def _new_reader(self) -> Callable[[NDArray[Any]], int]:
        header, libsndfile = self._header, self._libsndfile
        if libsndfile is not None:
            return lambda out: int(libsndfile.buffer_read_into(out, out.dtype.name))
        if (header.codec, header.depth, header.big_endian) == (Codec.INTEGERS, 16, False):
            data = RepairedFile(self._file, Repair(b"", header.start, header.end))
            return lambda out: data.readinto(out.reshape(-1).view(np.uint8)) // out.strides[0]
        blocks = decoders.ffmpeg_blocks if header.codec == Codec.FLAC else decoders.pcm_blocks
        return decoders.BlockReader(blocks(self._file, header, dtype_of(header))).fill


def _undecodable(error: Any) -> ClipError:
    reason = error.error_string.removeprefix("Error : ").rstrip(".")
    return ClipError(f"cannot be decoded: {reason}. Copy or download it again")
