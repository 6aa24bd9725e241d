"""Our side of the whole-job benchmark: the real command, from launch to exit."""

import functools
import importlib
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

import distmfcc
from benchmarks.corpus import RATE, Work
from benchmarks.packings import Clip, Corpus
from distmfcc.store.encoding import largest_errors
from tests import oracle
from tests.support import assert_same_bits, options_of, resampled

OVER_THE_LIMITS: list[str] = []
"""They fail the benchmark once its peers have been timed too."""

_CLIPS_CHECKED = 100
_LONG_SECONDS = 600
_WATCH_SECONDS = 0.2


def time_command(
    corpus: Corpus,
    scratch: Path,
    device: str,
    work: Work,
    before: Callable[[], None] = lambda: None,
    again: bool = False,
) -> float:
    """Default settings, with only the compilers' caches warm. The output is checked afterwards."""
    scratch.mkdir(exist_ok=True)
    job_file, output = scratch / "job.yaml", scratch / "features.zarr"
    job_file.write_text(f"features: {work.preset}\naudio: {{speeds: {list(work.speeds)}}}")
    command = [sys.executable, "-m", "distmfcc", "submit", str(job_file), "--device", device]
    command += ["--dtype", work.dtype]
    if device == "gpu":
        soundfile.write(scratch / "first.flac", np.zeros(work.rate), work.rate)
        first = ["--input", str(scratch / "first.flac"), "--output", str(scratch / "first")]
        subprocess.run([*command, *first], check=True, capture_output=True)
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
    held = "its largest process held {:.2f} GB, and the GPU {:.2f} GB".format(*peak.result())
    print(f"{seconds:.2f} s; {held}", file=sys.stderr)
    _check(corpus, distmfcc.open(output), device, work)
    if again:
        _time_again([*command, *options], corpus, output)
    return seconds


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


def _check(corpus: Corpus, store: distmfcc.Store, device: str, work: Work) -> None:
    """A long recording is too much for the oracle, so it is computed again in one piece."""
    clips = [
        (clip, speed) for own in corpus.clips.values() for clip in own for speed in work.speeds
    ]
    assert store.ids == [clip.id + f"_sp{speed}" * (speed != 1) for clip, speed in clips]
    assert store.dtype == work.dtype
    errors, is_resampled = [], (work.rate, work.speeds) != (RATE, (1.0,))
    limits = oracle.RESAMPLED_TOLERANCE if is_resampled else oracle.TOLERANCES[work.preset]
    decoded = functools.lru_cache(1)(lambda file: soundfile.read(file, dtype="float32")[0])
    chosen = np.random.default_rng(0).permutation(len(store))[:_CLIPS_CHECKED]
    if corpus.packing == "segments":  # from a few recordings, since each is decoded whole
        chosen = (chosen[:4, None] + np.arange(_CLIPS_CHECKED // 4)).reshape(-1) % len(store)
    for position in chosen:
        clip, speed = clips[position]
        if clip.seconds > _LONG_SECONDS:
            with ProcessPoolExecutor(1) as fork:  # this process must not touch CUDA
                fork.submit(_check_in_one_piece, store, position, clip, speed, device).result()
            return
        samples = resampled(clip.cut_from(decoded(clip.file), work.rate), round(work.rate * speed))
        expected = oracle.features(samples, RATE, options_of(work.preset))
        # Of each value's error, only what the type's rounding cannot explain counts.
        read = store[position]
        rounding = largest_errors(read, work.dtype)
        errors.append(oracle.errors(read, expected + (read - expected).clip(-rounding, rounding)))
    largest, relative = np.max(errors, axis=0)
    print(
        f"{len(errors)} clips differ from the oracle by {largest:.1e} / {relative:.1e}"
        + f", beyond the rounding to {work.dtype}" * (work.dtype != "float32"),
        file=sys.stderr,
    )
    if largest > limits[0] or relative > limits[1]:
        OVER_THE_LIMITS.append(f"{largest:.1e} / {relative:.1e}, where {limits} is allowed")


def _check_in_one_piece(
    store: distmfcc.Store, position: int, clip: Clip, speed: float, device: str
) -> None:
    samples, rate = soundfile.read(clip.file, dtype="float32")
    assert_same_bits(store[position], store.extractor(device)(samples, rate, speed=speed))
    print("A long recording has the bits that it gives in one piece", file=sys.stderr)
