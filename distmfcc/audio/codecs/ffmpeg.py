"""Decodes through PyAV. FFmpeg is told the container, and can open nothing but these bytes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.codecs.packets import AUDITS, Audit
from distmfcc.audio.codecs.stream import (
    FLOAT32,
    INT16,
    Stream,
    changed_format,
    damaged,
    refuse_change,
    without_samples,
)
from distmfcc.audio.decoders import BlockReader
from distmfcc.audio.file import AudioFile, Repair, RepairedFile
from distmfcc.errors import ClipError

Check = Callable[[AudioFile, int], object]
"""Raises ClipError unless the container that starts at this offset is whole."""

_JOINED_SAMPLES = 1 << 15
_SAMPLE_TYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_NAMES = {"opus": "Opus", "vorbis": "Vorbis", "speex": "Speex", "wavpack": "WavPack"}
_NAMES |= {"shorten": "Shorten", "ac3": "AC-3", "eac3": "E-AC-3", "wmav1": "WMA", "wmav2": "WMA"}


class _Bytes(RepairedFile):
    """Holds an error back, since PyAV prints those that it cannot raise at once."""

    error: Exception | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return 0 if self.error else super().readinto(buffer)
        except Exception as error:
            self.error = error
            return 0


def _joined(frames: Iterator[Any]) -> Iterator[Any]:
    """Runs of frames of one format, as one: Python takes as long over a frame as FFmpeg does.

    An error waits for the samples before it to be taken, since they may be all that is wanted.
    """
    from av import AudioFifo

    fifo, count, error = AudioFifo(), 0, None
    try:
        for frame in frames:
            frame.pts = None  # or the queue would judge the times
            try:
                fifo.write(frame)
            except ValueError:  # another format
                yield from filter(None, [fifo.read()])
                (fifo := AudioFifo()).write(frame)
            if (count := count + frame.samples) >= _JOINED_SAMPLES:
                yield fifo.read()
                count = 0
    except Exception as raised:
        error = raised
    yield from filter(None, [fifo.read()])
    if error:
        raise error


class FfmpegStream(Stream):
    """The first audio track in a range of a file."""

    def __init__(
        self, file: AudioFile, part: Repair, demuxer: str, name: str, check: Check | None = None
    ) -> None:
        """`check` may read the whole file, so it waits for the first read or a failure."""
        import av

        self.name, self._demuxer, self._done = name, demuxer, 0
        self._file, self._part, self._check = file, part, check
        self._bytes = _Bytes(file, part)
        self._container: Any = None
        self._invalid_data = av.InvalidDataError
        limits = {"format_whitelist": demuxer, "protocol_whitelist": "none"}
        try:
            with self._explaining():
                self._container = av.open(self._bytes, "r", demuxer, container_options=limits)
                self._start_decoding()
        except BaseException as error:
            self.close()
            if check and isinstance(error, ClipError):
                check(file, part.start)
            raise

    def read_into(self, out: NDArray[Any]) -> int:
        check, self._check = self._check, None
        if check:
            check(self._file, self._part.start)
        with self._explaining():
            return self._reader.fill(out)

    def close(self) -> None:
        container, self._container = self._container, None
        self._reader = BlockReader(iter(()))
        if container is not None:
            container.close()

    def _start_decoding(self) -> None:
        """Only a decoded frame shows the true rate and channels, as of HE-AAC."""
        if not self._container.streams.audio:
            raise ClipError(f"this {self.name} file has no audio track. Remove it")
        track = self._container.streams.audio[0]
        if (codec := track.codec_context) is None:
            raise ClipError(f"the codec in this {self.name} file is not supported. Convert it")
        codec.options, codec.thread_count = {"err_detect": "crccheck+explode"}, 1
        frames = self._decoded(track)
        if (first := next(frames, None)) is None:
            raise without_samples()
        codec_name = codec.codec.canonical_name
        if not codec_name.startswith(("pcm_", "adpcm_")):
            self.name = _NAMES.get(codec_name, codec_name.upper().replace("_", "-"))
        self.rate, self.channels = first.sample_rate, first.layout.nb_channels
        self._bits = first.format.bits
        is_exact = codec.codec.lossless or codec_name in ("pcm_alaw", "pcm_mulaw")
        self.dtype = INT16 if is_exact and self._bits <= 16 else FLOAT32
        seconds = (track.duration or 0) * track.time_base or (self._container.duration or 0) / 1e6
        self.expected_samples = max(0, round(seconds * self.rate))
        self._reader = BlockReader(map(self._samples_of, chain([first], _joined(frames))))

    def _decoded(self, track: Any) -> Iterator[Any]:
        audit = AUDITS.get(self._demuxer, Audit)(self._file, *self._part[1:], track)
        rate = 1
        for packet in self._container.demux(track):
            if packet.size:
                audit.see(packet, self._done / rate)
            elif packet.dts is not None:  # only PyAV's own empty packet means the end
                continue
            for frame in self._frames_in(packet):
                self._done, rate = self._done + frame.samples, frame.sample_rate
                yield frame
        audit.finish(self._done, rate)

    def _frames_in(self, packet: Any) -> Any:
        try:
            if not packet.is_corrupt:
                return packet.decode()
        except self._invalid_data:
            pass
        if self._is_last(packet):
            raise ClipError(
                f"truncated or damaged: its last frame of {self.name} cannot be decoded. "
                "Copy or download it again"
            )
        raise damaged(f"{self.name} cannot be decoded {self._place()}")

    def _is_last(self, packet: Any) -> bool:
        tail = bytes(packet)[-16:]
        return any(tail) and self._file.read(self._part.end - len(tail), len(tail)) == tail

    def _samples_of(self, frame: Any) -> NDArray[Any]:
        refuse_change(self, frame.sample_rate, frame.layout.nb_channels)
        if frame.format.bits != self._bits:
            raise changed_format()
        dtype = _SAMPLE_TYPES[frame.format.packed.name]
        values: NDArray[Any]
        if frame.format.is_planar and self.channels > 1:
            planes = [np.frombuffer(plane, dtype, frame.samples) for plane in frame.planes]
            values = np.stack(planes, axis=1)
        else:
            values = np.frombuffer(frame.planes[0], dtype, frame.samples * self.channels)
            values = values.reshape(-1, self.channels)
        if dtype == "u1":
            values = (values.astype(INT16) - 128) << 8
        if values.dtype.kind == "i" and self.dtype == FLOAT32:
            return values.astype(FLOAT32) * FLOAT32.type(2.0 ** (1 - 8 * values.itemsize))
        return values

    def _place(self) -> str:
        return f"after {self._done:,} samples" if self._done else "at its start"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        import av

        try:
            yield
        except av.FFmpegError as error:
            if isinstance(error, (av.error.PatchWelcomeError, av.error.DecoderNotFoundError)):
                raise ClipError(
                    f"this {self.name} file is damaged, or of a kind that is not supported. "
                    "Copy it again, or convert it to FLAC"
                ) from None
            raise damaged(f"{self.name} cannot be decoded {self._place()}") from None
        finally:
            if self._bytes.error:
                raise self._bytes.error
