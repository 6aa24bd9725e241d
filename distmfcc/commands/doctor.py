"""`distmfcc doctor`: what this machine has, and whether the engines work on it."""

import io
import platform
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import soundfile
from numpy.typing import NDArray

from distmfcc.audio.file import AudioFile
from distmfcc.audio.recording import Recording
from distmfcc.basics.wording import plural
from distmfcc.engines.gpu.detect import find_driver, installed_version, obstacle
from distmfcc.errors import DistmfccError
from distmfcc.extraction import extract
from distmfcc.job import Job
from distmfcc.processes.children import usable_cores
from distmfcc.run import submit
from distmfcc.store.reader import Store
from distmfcc.version import __version__

_PACKAGES = (
    "distributed",
    "dask-cuda",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "cupy",
    "numba",
    "av",
    "soxr",
    "pyarrow",
    "obstore",
)
_RATE = 16_000
_TOLERANCE = 2e-2
_GIB = 1 << 30


def examine(say: Callable[[str], None]) -> bool:
    """Says what it finds. False if something is broken; having no GPU is not that."""
    noise = np.random.default_rng(0).normal(0, 3000, _RATE).astype(np.int16)
    memory = psutil.virtual_memory().total / _GIB
    say(f"distmfcc:  {__version__}, on Python {platform.python_version()}")
    say(f"Host:      {plural(len(usable_cores()), 'core')}, {memory:.0f} GiB")
    packages = [f"{name} {version}" for name in _PACKAGES if (version := installed_version(name))]
    say(f"Packages:  {', '.join(packages)}")
    decodes = {container: _decodes(container, noise) for container in ("FLAC", "WAV", "MP3", "OGG")}
    verdicts = ", ".join(f"{name} {'ok' if ok else 'BROKEN'}" for name, ok in decodes.items())
    say(f"Decoders:  libsndfile {soundfile.__libsndfile_version__}: {verdicts}")
    on_cpu = extract(noise, _RATE, device="cpu")
    say(f"CPU:       the engine made {len(on_cpu)} frames of mfcc-12")

    driver = find_driver()
    cuda = "CUDA {}.{}".format(*driver.cuda_version) if driver.cuda_version else "none found"
    say(f"Driver:    {cuda}")
    for number, gpu in enumerate(driver.gpus):
        major, minor = gpu.capability
        say(
            f"GPU {number}:     {gpu.name}, {gpu.memory / _GIB:.0f} GiB, capability {major}.{minor}"
        )
    if problem := obstacle(driver, for_cluster=True):
        say(f"Kernel:    not run. {problem}")
        return False
    if not driver.gpus:
        say("Kernel:    not run, as no GPU is visible. Jobs will use the CPU.")
        return all(decodes.values())
    try:
        error = np.abs(extract(noise, _RATE, device="gpu") - on_cpu).max()
    except DistmfccError as failure:
        say(f"Kernel:    BROKEN. {failure}")
        return False
    agrees = bool(error <= _TOLERANCE)
    say(f"Kernel:    {'ok' if agrees else 'BROKEN'}: GPU 0 differs from the CPU by {error:.1e}")
    return agrees and _gpu_decodes(noise, say) and all(decodes.values())


def _gpu_decodes(samples: NDArray[np.int16], say: Callable[[str], None]) -> bool:
    """Runs a job of two files, which also leaves all that a job compiles in the caches."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("clip.flac", "clip.wav"):
            soundfile.write(Path(folder, name), samples, _RATE)
        job = Job(input=folder, output=Path(folder, "out"), cluster={"device": "gpu"})
        try:
            on_gpu = submit(job, say=lambda text: None).result().decoded_on["gpu"]
        except DistmfccError as failure:
            say(f"Decoding:  BROKEN. {failure}")
            return False
        expected = extract(samples, _RATE, device="gpu")
        right = sum(np.array_equal(stored, expected) for stored in Store(job.output))
    is_sound = on_gpu == right == 2
    say(f"Decoding:  {'ok' if is_sound else 'BROKEN'}: GPU 0 decoded {on_gpu} of 2 files")
    return bool(is_sound)


def _decodes(container: str, samples: NDArray[np.int16]) -> bool:
    """Whether all samples come back from a file: the very same, unless its codec is lossy."""
    file = io.BytesIO()
    try:
        soundfile.write(file, samples, _RATE, format=container)
        with closing(Recording(AudioFile.of_bytes(file.getvalue()))) as recording:
            recording.read_header()
            recording.open_whole()
            decoded = recording.excerpt(0, 2 * len(samples), lambda: None)[:, 0]
    except (DistmfccError, soundfile.SoundFileError):
        return False
    is_lossy = decoded.dtype.kind == "f"
    return len(decoded) == len(samples) and (is_lossy or np.array_equal(decoded, samples))
