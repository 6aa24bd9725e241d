"""Times `export`, `info` and `plot` on large stores: python -m benchmarks.exporting SPEECH."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.stores import Clips, speech_features, write_large_store
from distmfcc.basics.packed import Packed
from distmfcc.store import layout
from distmfcc.store.builder import StoreBuilder
from distmfcc.store.index import Index
from distmfcc.store.reader import Store

_WORDS, _TEXTS, _VOCABULARY = 33, 20_000, 5000

# A child's peak starts at its parent's size, so a small process stands between the two.
_MEASURING = """
import resource, subprocess, sys
subprocess.check_output([sys.executable, "-m", "distmfcc", *sys.argv[1:]])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{used.ru_utime + used.ru_stime:.1f} CPU-s, {used.ru_maxrss / 1000:,.0f} MB", end="")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of speech")
    parser.add_argument("--clips", type=int, default=1_000_000, help="info gets ten times as many")
    options = parser.parse_args()
    clips, count = speech_features(options.speech, 1), options.clips
    with tempfile.TemporaryDirectory() as work:
        store, output = Path(work, "store.zarr"), Path(work, "output")
        for size, frames, formats in [
            (count, None, ["lhotse"]),
            (count // 100, None, ["kaldi", "npy"]),
            (count // 5, 5, ["kaldi", "npy"]),
        ]:
            write_large_store(store, clips, size)
            _add_texts(store, frames)
            for to in formats:
                label = f"export --to {to}, {size:,} clips of {frames or 'about 1,230'} frames"
                _measure(label, "export", store, "--to", to, "--output", output)
                files = (path for path in output.rglob("*") if path.is_file())
                print(f"  wrote {sum(path.stat().st_size for path in files) / 1e6:,.0f} MB")
                shutil.rmtree(output)
            shutil.rmtree(store)
        _with_a_folder_for_each_shard(store, clips, 10 * count)
        _measure(f"info, {10 * count:,} clips", "info", store)
        _measure("plot, the overview", "plot", store, "--output", f"{output}.png")
        _measure("plot, a clip", "plot", store, "7", "--output", f"{output}.png")


def _add_texts(path: Path, frames: int | None) -> None:
    """As long as LibriSpeech's. With `frames`, the clips are cut to that many."""
    random, store = np.random.default_rng(0), Store(path)
    letters = (random.integers(65, 91, random.integers(2, 8), np.uint8) for _ in range(_VOCABULARY))
    words = [each.tobytes().decode() for each in letters]
    texts = Packed.of(map(" ".join, random.choice(words, (_TEXTS, _WORDS))))
    index = Index.read(path / store.state)
    index.carry("text", texts.take(np.arange(len(index)) % _TEXTS))
    if frames:
        index.clips["length"] = np.full(len(index), frames)
    StoreBuilder(path, store.options, store.dims, lambda: None).commit(index)


def _with_a_folder_for_each_shard(path: Path, clips: Clips, count: int) -> None:
    """`info` walks them all."""
    write_large_store(path, clips, count)
    for folder in filter(Path.is_symlink, list((path / layout.SHARDS).iterdir())):
        folder.unlink()
        folder.mkdir()
        os.symlink(f"../0/{layout.SHARD}", folder / layout.SHARD)


def _measure(label: str, *arguments: object) -> None:
    print(f"{label}: ", end="", flush=True)
    started = time.monotonic()
    subprocess.run([sys.executable, "-c", _MEASURING, *map(str, arguments)], check=True)
    print(f", {time.monotonic() - started:.1f} s", flush=True)


if __name__ == "__main__":
    main()
