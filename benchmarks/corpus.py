"""Builds a corpus shaped like LibriSpeech from any folder of speech."""

import functools
import multiprocessing
import os
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import scipy.signal
import soundfile
from numpy.typing import NDArray

from benchmarks import codecs
from distmfcc.processes.children import usable_cores

RATE = 16_000
CORES = len(usable_cores())
MIXED = 0.3, 600.0
"""Seconds of the shortest and the longest clip, between which each octave is as likely."""

_DISTINCT_CLIPS = 2_000
_CLIPS_PER_FOLDER = 100
_MAX_SPEECH_SAMPLES = 3600 * RATE


@dataclass(frozen=True)
class Work:
    """What a whole job is to do with a corpus."""

    preset: str = "mfcc-12"
    rate: int = RATE
    """Of the files. Features are always computed at 16 kHz."""
    speeds: tuple[float, ...] = (1.0,)
    dtype: str = "float32"


def build_corpus(
    speech_folder: Path,
    folder: Path,
    hours: float,
    codec_name: str = "flac",
    clip_seconds: float | tuple[float, float] | None = None,
    rate: int = RATE,
    seed: int = 0,
) -> dict[str, float]:
    """By default 12.3 s a clip on average. Returns each file's seconds, in order.

    Past the first 2,000 at most, the clips are physical copies, so each has pages of its own.
    """
    speech, random = read_speech(speech_folder, rate), np.random.default_rng(seed)
    seconds, codec = clip_lengths(random, _DISTINCT_CLIPS), codecs.CODECS[codec_name]
    if isinstance(clip_seconds, tuple):
        shortest, longest = clip_seconds
        seconds = shortest * (longest / shortest) ** random.random(len(seconds))
    elif clip_seconds:
        seconds[:] = clip_seconds
    lengths, starts = (seconds * rate).astype(int), random.integers(len(speech), size=len(seconds))
    paths = [
        f"{folder}/{number // _CLIPS_PER_FOLDER:05d}/{number:07d}.{codec.extension}"
        for number in range(max(1, round(hours * 3600 / seconds.mean())))
    ]
    for path in paths[::_CLIPS_PER_FOLDER]:
        Path(path).parent.mkdir(parents=True)

    most_seconds = 200 if codec.is_lossy else 3600
    distinct = min(_DISTINCT_CLIPS, CORES * max(1, int(most_seconds / seconds.mean())))

    def make_share(share: int) -> None:
        for number in range(share, min(distinct, len(paths)), CORES):
            clip = np.resize(np.roll(speech, -starts[number])[: lengths[number]], lengths[number])
            codecs.write(paths[number], clip, rate, codec)

    def copy_share(share: int) -> None:
        content = functools.cache(lambda number: Path(paths[number]).read_bytes())
        for number in np.array_split(np.arange(distinct, len(paths)), CORES)[share]:
            with open(paths[number], "wb") as copy:
                copy.write(content(number % distinct))

    in_forks(make_share, CORES)
    in_forks(copy_share, CORES)
    return dict(zip(paths, np.resize(lengths[:distinct] / rate, len(paths)).tolist(), strict=True))


def clip_lengths(random: np.random.Generator, count: int) -> NDArray[np.float64]:
    is_long = random.random(count) < 0.75
    return random.uniform(np.where(is_long, 12, 1.5), np.where(is_long, 16.5, 12))


def evict(paths: list[str]) -> None:
    """Drops these files' contents from the page cache."""

    def evict_share(share: int) -> None:
        for path in paths[share::CORES]:
            with open(path, "rb", buffering=0) as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    if paths:
        os.sync()
        in_forks(evict_share, CORES)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """All cores delete it, which for a large corpus takes one of them longer than the job."""
    with TemporaryDirectory(dir=parent) as name:
        yield Path(name)
        folders = list(Path(name).glob("*/*/"))

        def delete_share(share: int) -> None:
            for folder in folders[share::CORES]:
                shutil.rmtree(folder)

        in_forks(delete_share, min(CORES, len(folders)))


def in_a_fork(function: Callable[..., Any], *arguments: Any) -> Any:
    """Peers fork workers of their own, so this process must never touch CUDA."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def in_forks(function: Callable[[int], None], count: int) -> None:
    """Calls `function` with 0 to `count` - 1, each in a process of its own."""
    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=function, args=(share,)) for share in range(count)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert not any(process.exitcode for process in processes)


@functools.cache
def read_speech(folder: Path, target_rate: int) -> NDArray[np.int16]:
    pieces: list[NDArray[np.float64]] = []
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in (".flac", ".wav") and not path.name.startswith("."):
            samples, rate = soundfile.read(path, _MAX_SPEECH_SAMPLES, always_2d=True)
            pieces.append(scipy.signal.resample_poly(samples.mean(axis=1), target_rate, rate))
        if sum(map(len, pieces)) >= _MAX_SPEECH_SAMPLES:
            break
    if not pieces:
        raise SystemExit(f"{folder} has no FLAC or WAV files. Give a folder of speech.")
    scaled = np.rint(np.concatenate(pieces) * 32768).clip(-32768, 32767)
    return np.asarray(scaled, np.int16)
