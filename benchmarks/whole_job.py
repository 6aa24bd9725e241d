"""Our side of a whole job: the real command from launch to exit, or `submit`."""

import functools
import importlib
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import soundfile

import distmfcc
from benchmarks import codecs
from benchmarks.codecs import CODECS
from benchmarks.corpus import RATE, Work, in_a_fork
from benchmarks.packings import Clip, Corpus
from distmfcc.store.encoding import largest_errors
from tests import oracle
from tests.support import assert_same_bits, options_of, resampled

_CLIPS_CHECKED = 100
_SECONDS_CHECKED = 2_000
_LONG_SECONDS = 600
_WATCH_SECONDS = 0.2
_EMPTIED_BAND_LIMITS = 1.0, 1e-3
"""A lossy codec leaves some bands with nothing but rounding noise."""

_compiled: set[Work] = set()


class Timing(NamedTuple):
    seconds: float
    error: str
    """Of a sample of the output, against the oracle."""
    is_within_limits: bool
    memory: str = ""


def time_command(
    corpus: Corpus,
    scratch: Path,
    device: str,
    work: Work,
    before: Callable[[], None] = lambda: None,
    again: bool = False,
) -> Timing:
    """Default settings, with only the compilers' caches warm. The output is checked afterwards."""
    job_file, output = _job_file(scratch, device, work), scratch / "features.zarr"
    command = [sys.executable, "-m", "distmfcc", "submit", str(job_file)]
    if device == "gpu" and work not in _compiled:
        subprocess.run(command, check=True, capture_output=True)
        _compiled.add(work)
    importlib.import_module("distmfcc.sources.statx")
    before()
    options = ["--input", str(corpus.input), "--output", str(output), "--profile"]
    started = time.perf_counter()
    process = subprocess.Popen([*command, *options], stdout=sys.stderr)
    with ThreadPoolExecutor(1) as watcher:
        peak = watcher.submit(_peak_memory, psutil.Process(process.pid), device)
        status = process.wait()
        seconds = time.perf_counter() - started
    assert status == 0
    memory = "{:.1f} / {:.1f}".format(*peak.result())
    timing = Timing(seconds, *_check(corpus, distmfcc.open(output), device, work), memory)
    if again:
        _time_again([*command, *options], corpus, output)
    return timing


def time_submit(corpus: Corpus, scratch: Path, device: str, work: Work) -> Timing:
    """From the call to the report, in a process that has run one small job already."""
    job_file, output = _job_file(scratch, device, work), scratch / "features.zarr"
    seconds = in_a_fork(_submit_after_another, job_file, corpus.input, output)
    return Timing(seconds, *_check(corpus, distmfcc.open(output), device, work))


def _submit_after_another(job_file: Path, input: Path, output: Path) -> float:
    distmfcc.submit(distmfcc.Job.from_yaml(job_file)).result()
    started = time.perf_counter()
    report = distmfcc.submit(distmfcc.Job.from_yaml(job_file, input=input, output=output)).result()
    seconds = time.perf_counter() - started
    print(report, report.profile, sep="\n", file=sys.stderr)
    return seconds


def _job_file(scratch: Path, device: str, work: Work) -> Path:
    """As it stands, it is a job of one second."""
    soundfile.write(scratch / "first.flac", np.zeros(work.rate), work.rate)
    (path := scratch / "job.yaml").write_text(
        f"input: first.flac\noutput: first.zarr\nfeatures: {work.preset}\n"
        f"audio: {{speeds: {list(work.speeds)}}}\nstore: {{dtype: {work.dtype}}}\n"
        f"cluster: {{device: {device}}}\n"
    )
    return path


def _time_again(command: list[str], corpus: Corpus, output: Path) -> None:
    """The same command on the finished store, then with one more file, and `verify`."""

    def timed(label: str, command: list[str], expected: str) -> None:
        started = time.perf_counter()
        said = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        print(f"Again, {label}: {time.perf_counter() - started:.1f} s", file=sys.stderr)
        assert expected in said, said

    timed("with nothing to do", command, "Nothing to do")
    new = Path(corpus.input, "a new file.flac")
    soundfile.write(new, np.zeros(RATE), RATE)
    timed("with one new file", command, "1 added")
    new.unlink()
    timed("verify", [sys.executable, "-m", "distmfcc", "verify", str(output)], "")


def _peak_memory(process: psutil.Process, device: str) -> tuple[float, float]:
    """In GB: the most that any of the command's processes has had resident, and the first GPU."""
    on_host = on_gpu = 0
    if device == "gpu":
        import pynvml

        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
    while process.is_running():
        with suppress(psutil.Error, OSError):
            for each in (process, *process.children(recursive=True)):
                status = Path(f"/proc/{each.pid}/status").read_text()
                on_host = max([on_host, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        if device == "gpu":
            on_gpu = max(on_gpu, pynvml.nvmlDeviceGetMemoryInfo(card).used)
        time.sleep(_WATCH_SECONDS)
    return on_host * 1024 / 1e9, on_gpu / 1e9


def _check(corpus: Corpus, store: distmfcc.Store, device: str, work: Work) -> tuple[str, bool]:
    """A long recording is too much for the oracle, so it is computed again in one piece."""
    clips = [
        (clip, speed) for own in corpus.clips.values() for clip in own for speed in work.speeds
    ]
    assert store.ids == [clip.id + f"_sp{speed}" * (speed != 1) for clip, speed in clips]
    assert store.dtype == work.dtype
    errors, is_resampled = [], (work.rate, work.speeds) != (RATE, (1.0,))
    limits = oracle.RESAMPLED_TOLERANCE if is_resampled else oracle.TOLERANCES[work.preset]
    if any(each.is_lossy and clips[0][0].file.endswith(each.extension) for each in CODECS.values()):
        limits = _EMPTIED_BAND_LIMITS
    decoded = functools.lru_cache(1)(lambda file: codecs.read(file, "float32"))
    chosen = np.random.default_rng(0).permutation(len(store))[:_CLIPS_CHECKED]
    if corpus.packing == "segments":  # from a few recordings, since each is decoded whole
        chosen = (chosen[:4, None] + np.arange(_CLIPS_CHECKED // 4)).reshape(-1) % len(store)
    before = np.cumsum([0] + [clips[position][0].seconds for position in chosen[:-1]])
    for position in chosen[before < _SECONDS_CHECKED]:
        clip, speed = clips[position]
        if clip.seconds > _LONG_SECONDS:
            in_a_fork(_check_in_one_piece, store, position, clip, speed, device)
            return "The bits of one piece", True
        samples = resampled(clip.cut_from(decoded(clip.file), work.rate), round(work.rate * speed))
        expected = oracle.features(samples, RATE, options_of(work.preset))
        # Of each value's error, only what the type's rounding cannot explain counts.
        read = store[position]
        rounding = largest_errors(read, work.dtype)
        errors.append(oracle.errors(read, expected + (read - expected).clip(-rounding, rounding)))
    largest, relative = np.max(errors, axis=0)
    return f"{largest:.0e} / {relative:.0e}", largest <= limits[0] and relative <= limits[1]


def _check_in_one_piece(
    store: distmfcc.Store, position: int, clip: Clip, speed: float, device: str
) -> None:
    samples, rate = soundfile.read(clip.file, dtype="float32")
    assert_same_bits(store[position], store.extractor(device)(samples, rate, speed=speed))
