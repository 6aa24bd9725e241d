"""Builds a corpus shaped like LibriSpeech from any folder of speech."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import scipy.signal
import soundfile
from numpy.typing import NDArray

RATE = 16_000

_DISTINCT_CLIPS = 2_000
_CLIPS_PER_FOLDER = 100
_MAX_SPEECH_SAMPLES = 3600 * RATE


def build_corpus(speech_folder: Path, folder: Path, hours: float) -> dict[Path, float]:
    """16-bit mono FLAC, 12.3 s a clip on average. Returns the seconds of each file, in order.

    Past the first 2,000 the clips are physical copies, so each has pages of its own.
    """
    speech, random = _read_speech(speech_folder), np.random.default_rng(0)
    is_long = random.random(_DISTINCT_CLIPS) < 0.75
    seconds = random.uniform(np.where(is_long, 12, 1.5), np.where(is_long, 16.5, 12))
    lengths, starts = (seconds * RATE).astype(int), random.integers(len(speech), size=len(seconds))
    paths = [
        folder / f"{number // _CLIPS_PER_FOLDER:05d}/{number:07d}.flac"
        for number in range(max(1, round(hours * 3600 / seconds.mean())))
    ]
    for path in paths[::_CLIPS_PER_FOLDER]:
        path.parent.mkdir(parents=True)

    def encode(path: Path, start: int, length: int) -> None:
        soundfile.write(path, speech.take(start + np.arange(length), mode="wrap"), RATE)

    def copy(number: int) -> None:
        shutil.copyfile(paths[number % _DISTINCT_CLIPS], paths[number])

    with ThreadPoolExecutor() as pool:
        list(pool.map(encode, paths, starts, lengths))
        list(pool.map(copy, range(_DISTINCT_CLIPS, len(paths))))
    return dict(zip(paths, np.resize(lengths / RATE, len(paths)).tolist(), strict=True))


def _read_speech(folder: Path) -> NDArray[np.int16]:
    pieces: list[NDArray[np.float64]] = []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".flac", ".wav") and not path.name.startswith("."):
            samples, rate = soundfile.read(path, _MAX_SPEECH_SAMPLES, always_2d=True)
            pieces.append(scipy.signal.resample_poly(samples.mean(axis=1), RATE, rate))
        if sum(map(len, pieces)) >= _MAX_SPEECH_SAMPLES:
            break
    if not pieces:
        raise SystemExit(f"{folder} has no FLAC or WAV files. Give a folder of speech.")
    scaled = np.rint(np.concatenate(pieces) * 32768).clip(-32768, 32767)
    return np.asarray(scaled, np.int16)
