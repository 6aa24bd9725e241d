"""Writes a corpus's files in each codec, and reads them as a user's own script would."""

from typing import Any, NamedTuple

import numpy as np
import soundfile
from numpy.typing import NDArray


class Codec(NamedTuple):
    label: str
    extension: str
    format: str | None = None
    subtype: str | None = None
    channels: int = 1
    is_lossy: bool = False


CODECS = {
    "flac": Codec("FLAC", "flac"),
    "flac-24-stereo": Codec("24-bit stereo FLAC", "flac", subtype="PCM_24", channels=2),
    "wav": Codec("WAV", "wav"),
    "sphere": Codec("SPHERE", "sph", "NIST"),
    "mp3": Codec("MP3", "mp3", "MP3", is_lossy=True),
    "opus": Codec("Opus", "opus", "OGG", "OPUS", is_lossy=True),
    "vorbis": Codec("Vorbis", "ogg", "OGG", "VORBIS", is_lossy=True),
    "aac": Codec("AAC in M4A", "m4a", is_lossy=True),
}

_ECHO_SAMPLES = 40


def write(path: str, samples: NDArray[np.int16], rate: int, codec: Codec) -> None:
    if codec.extension == "m4a":
        return _write_aac(path, samples, rate)
    with soundfile.SoundFile(
        path, "w", rate, codec.channels, codec.subtype, format=codec.format
    ) as out:
        for block in np.array_split(samples, len(samples) // rate + 1):
            out.write(block if codec.channels == 1 else _with_an_echo(block))


def read(path: str, dtype: str) -> NDArray[Any]:
    """Mono. `dtype` is a wish: what has to be mixed, or comes from FFmpeg, is float32."""
    if path.endswith(".m4a"):
        import av

        with av.open(path) as file:
            return np.concatenate([frame.to_ndarray()[0] for frame in file.decode(audio=0)])
    with soundfile.SoundFile(path) as file:
        if file.channels == 1:
            return np.asarray(file.read(dtype=dtype))
        return np.asarray(file.read(dtype="float32") @ np.full(2, 0.5, np.float32))


def _with_an_echo(samples: NDArray[np.int16]) -> NDArray[np.float64]:
    """The gains fill the low bits."""
    return np.column_stack([0.93 * samples, 0.41 * np.roll(samples, _ECHO_SAMPLES)]) / 32768


def _write_aac(path: str, samples: NDArray[np.int16], rate: int) -> None:
    import av

    with av.open(path, "w") as file:
        stream = file.add_stream("aac", rate, {"aac_coder": "fast"}, layout="mono", bit_rate=64_000)
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate, frame.pts = rate, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
