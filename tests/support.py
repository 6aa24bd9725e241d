"""Signals, corpora and short cuts that several test files use."""

import functools
import io
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile
import soxr

import distmfcc
from distmfcc import RunError
from distmfcc.basics.packed import Packed
from distmfcc.presets import PRESETS
from distmfcc.sources.clips import Files
from distmfcc.validation import flattened

ROOT = Path(__file__).parents[1]
EXAMPLE_AUDIO = ROOT / "jobs/audio"
RATE = 16_000


@functools.cache
def _all_speech():
    files = sorted(EXAMPLE_AUDIO.rglob("*.flac"))
    voice = np.concatenate([soundfile.read(file, dtype="int16")[0] for file in files])
    # Synthetic speech has almost empty bands, which hold only float32's rounding noise.
    return (voice + np.random.default_rng(0).normal(0, 20, len(voice))).astype(np.int16)


def speech(samples, start=4000):
    return _all_speech().take(np.arange(start, start + samples), mode="wrap")


def as_float(samples):
    return samples.astype(np.float32) / 32768


def resampled(samples, rate, target=RATE):
    """By soxr in one call. Its first samples are off unless silence comes before them."""
    if rate == target:
        return samples
    floats = as_float(samples) if samples.dtype == np.int16 else samples
    return soxr.resample(np.pad(floats, (rate, 0)), rate, target, "HQ")[target:]


def options_of(preset, changes=None):
    """Flattened, as the oracle takes them."""
    return flattened(PRESETS[preset].options.model_dump()) | (changes or {})


def nested(flat):
    """Flattened options as a job takes them."""
    options = {}
    for name, value in flat.items():
        section, _, key = name.rpartition(".")
        (options.setdefault(section, {}) if section else options)[key] = value
    return options


def encode(samples, container="WAV", subtype="PCM_16", rate=RATE, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=container, **options)
    return file.getvalue()


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def write_corpus(folder, clips):
    """FLAC and WAV files of varied lengths in a few folders. Returns samples by id, in order."""
    random, corpus = np.random.default_rng(clips), {}
    for number in range(clips):
        container = "WAV" if number % 3 == 0 else "FLAC"
        clip_id = f"speaker{number % 4}/{number:04d}.{container.lower()}"
        corpus[clip_id] = speech(random.integers(1, 30_000), random.integers(100_000))
        put(folder / clip_id, encode(corpus[clip_id], container))
    return dict(sorted(corpus.items()))


def local_files(paths, sizes):
    count = len(sizes)
    access, offsets, is_tied = np.zeros(count, np.uint8), np.full(count, -1), np.zeros(count, bool)
    return Files(Packed.of(map(str, paths)), sizes, access, offsets, is_tied, np.arange(count + 1))


def run_job(input, output, client=None, flags=(), **options):
    """Returns the report and the store. The device is the CPU unless the job says otherwise."""
    options["cluster"] = {"device": "cpu"} | options.get("cluster", {})
    job = distmfcc.Job(input=input, output=output, **options)
    run = distmfcc.submit(job, client, **dict.fromkeys(flags, True))
    return run.result(timeout=180), distmfcc.open(output)


def assert_holds(store, corpus, device="cpu"):
    """The store has just these clips, in order, with the bits that each gives on its own."""
    assert store.ids == list(corpus)
    for stored, samples in zip(store, corpus.values(), strict=True):
        assert_same_bits(stored, distmfcc.extract(samples, RATE, device=device))


def assert_same_stores(actual, expected):
    assert (actual.ids, actual.failures) == (expected.ids, expected.failures)
    for pair in [(actual.mean, expected.mean), (actual.variance, expected.variance)]:
        assert_same_bits(*pair)
    for pair in zip(actual, expected, strict=True):
        assert_same_bits(*pair)


def interrupt(*job, **options):
    """Runs a job up to its commit, which it does not reach."""
    stop = mock.patch("distmfcc.running.tally.Tally.stored", side_effect=RunError("interrupted"))
    with stop, pytest.raises(RunError, match="interrupted"):
        run_job(*job, **options)


def flip_a_bit(path, at):
    content = bytearray(path.read_bytes())
    content[at] ^= 1
    path.write_bytes(content)


def assert_same_bits(actual, expected):
    assert actual.shape == expected.shape
    assert actual.tobytes() == expected.tobytes()


def python_environment(**changes):
    """For a child process that must import this checkout, installed or not."""
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)} | changes


def run_python(*arguments, cwd=None, env=None):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env=env or python_environment(),
        capture_output=True,
        text=True,
        timeout=180,
    )


def run_cli(*arguments, **options):
    return run_python("-m", "distmfcc", *arguments, **options)


def snapshot(folder):
    """Every file below a folder, with its content."""
    return {path: path.read_bytes() for path in sorted(folder.rglob("*")) if path.is_file()}
