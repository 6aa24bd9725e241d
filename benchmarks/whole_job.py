"""Our side of the whole-job benchmark: the real command, from launch to exit."""

import importlib
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

import distmfcc
from tests import oracle

_CLIPS_CHECKED = 100
_WATCH_SECONDS = 0.2


def time_command(
    corpus: Path, scratch: Path, device: str, before: Callable[[], None] = lambda: None
) -> float:
    """Default settings, with only the compilers' caches warm. The output is checked afterwards."""
    distmfcc_command = [sys.executable, "-m", "distmfcc"]
    if device == "gpu":
        subprocess.run([*distmfcc_command, "doctor"], check=True, stdout=sys.stderr)
    importlib.import_module("distmfcc.sources.statx")
    before()
    output = scratch / "features.zarr"
    options = ["--input", str(corpus), "--output", str(output), "--device", device, "--profile"]
    started = time.perf_counter()
    process = subprocess.Popen([*distmfcc_command, "submit", *options], stdout=sys.stderr)
    with ThreadPoolExecutor(1) as watcher:
        peak = watcher.submit(_peak_memory, psutil.Process(process.pid))
        status = process.wait()
        seconds = time.perf_counter() - started
    assert status == 0
    print(
        f"{seconds:.2f} s; its largest process held {peak.result() / 1e9:.2f} GB", file=sys.stderr
    )
    _check(corpus, distmfcc.open(output))
    return seconds


def _peak_memory(process: psutil.Process) -> int:
    """The most that the command or any process below it has had resident, pinned pages included."""
    peak = 0
    while process.is_running():
        with suppress(psutil.Error, OSError):
            for each in (process, *process.children(recursive=True)):
                status = Path(f"/proc/{each.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
        time.sleep(_WATCH_SECONDS)
    return peak * 1024


def _check(corpus: Path, store: distmfcc.Store) -> None:
    folders = sorted(os.listdir(corpus))
    assert store.ids == [
        f"{at}/{name}" for at in folders for name in sorted(os.listdir(corpus / at))
    ]
    errors = []
    for position in np.random.default_rng(0).permutation(len(store))[:_CLIPS_CHECKED]:
        samples, rate = soundfile.read(corpus / store.ids[position], dtype="int16")
        errors.append(oracle.assert_close(store[position], oracle.features(samples, rate)))
    largest, relative = np.max(errors, axis=0)
    print(
        f"{len(errors)} clips match the oracle to {largest:.1e} / {relative:.1e}", file=sys.stderr
    )
