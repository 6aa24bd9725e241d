"""Our side of the whole-job benchmark: the real command, from launch to exit."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import soundfile

import distmfcc
from tests import oracle

_CLIPS_CHECKED = 100


def time_command(corpus: Path, scratch: Path, device: str) -> float:
    """Default settings, with only the kernel cache warm. The output is checked afterwards."""
    if device == "gpu":
        subprocess.run([sys.executable, "-m", "distmfcc", "doctor"], check=True, stdout=sys.stderr)
    output = scratch / "features.zarr"
    options = ["--input", str(corpus), "--output", str(output), "--device", device]
    started = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "distmfcc", "submit", *options], check=True, stdout=sys.stderr
    )
    seconds = time.perf_counter() - started
    _check(corpus, distmfcc.open(output))
    return seconds


def _check(corpus: Path, store: distmfcc.Store) -> None:
    assert store.ids == sorted(str(path.relative_to(corpus)) for path in corpus.rglob("*.flac"))
    errors = []
    for position in np.random.default_rng(0).permutation(len(store))[:_CLIPS_CHECKED]:
        samples, rate = soundfile.read(corpus / store.ids[position], dtype="int16")
        errors.append(oracle.assert_close(store[position], oracle.features(samples, rate)))
    largest, relative = np.max(errors, axis=0)
    print(
        f"{len(errors)} clips match the oracle to {largest:.1e} / {relative:.1e}", file=sys.stderr
    )
