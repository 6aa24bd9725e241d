"""Ways to get many cached files into memory, beside the one that feeds the GPU."""

import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tensorstore

from benchmarks.corpus import CORES, build_corpus, in_forks
from distmfcc.routes import feed
from distmfcc.sources.clips import Files
from distmfcc.sources.entries import ReadOptions
from distmfcc.sources.listing import list_clips

_CORPORA = {"12 s clips": (200, None), "1 s clips": (50, 1.0)}
_FILES_AT_A_TIME = 250
_BUFFER_BYTES = 128 << 20


def compare(speech: Path, work: Path) -> None:
    print("| Reading | Files | GB/s | Files/s |\n| --- | --- | --- | --- |")
    for name, (hours, clip_seconds) in _CORPORA.items():
        with tempfile.TemporaryDirectory(dir=work) as folder:
            build_corpus(speech, Path(folder), hours, clip_seconds=clip_seconds)
            files = list_clips([folder], "auto", ReadOptions(), str(work)).clips.files
            for way, read in _WAYS.items():
                # tensorstore's threads do not survive a fork, so each way gets a process.
                in_forks(lambda _: _report(f"{way} | {name}", read, files), 1)  # noqa: B023
    print()


def _report(label: str, read: Callable[[Files], None], files: Files) -> None:
    started = time.perf_counter()
    read(files)
    seconds = time.perf_counter() - started
    rate = files.sizes.sum() / seconds / 1e9
    print(f"| {label} | {rate:.1f} | {len(files) / seconds:,.0f} |", flush=True)


def _parts(files: Files, share: int, shares: int) -> list[Files]:
    starts = range(share * _FILES_AT_A_TIME, len(files), shares * _FILES_AT_A_TIME)
    return [files.with_only(np.arange(len(files))[start:][:_FILES_AT_A_TIME]) for start in starts]


def _read_in_python(files: Files, share: int, shares: int) -> None:
    buffer = np.empty(_BUFFER_BYTES, np.uint8).data
    for part in _parts(files, share, shares):
        filled = 0
        for index in range(len(part)):
            descriptor = os.open(part.paths[index], os.O_RDONLY)
            filled += os.readv(descriptor, [buffer[filled:]])
            os.close(descriptor)


def _read_compiled(files: Files, share: int, shares: int) -> None:
    buffer = np.empty(_BUFFER_BYTES, np.uint8)
    for part in _parts(files, share, shares):
        feed.read_files(buffer, part, open_ahead=16)


def _in_threads(read: Callable[[Files, int, int], None], files: Files, count: int) -> None:
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda share: read(files, share, count), range(count)))


def _with_tensorstore(files: Files) -> None:
    store = tensorstore.KvStore.open("file:///").result()
    for part in _parts(files, 0, 1):
        for read in [store.read(part.paths[index][1:]) for index in range(len(part))]:
            read.result()


_WAYS: dict[str, Callable[[Files], None]] = {
    "Python, 4 threads": lambda files: _in_threads(_read_in_python, files, 4),
    "tensorstore": _with_tensorstore,
    f"Python, {CORES} processes": lambda files: in_forks(
        lambda share: _read_in_python(files, share, CORES), CORES
    ),
    f"Numba, {CORES} threads, headers parsed": lambda files: _in_threads(
        _read_compiled, files, CORES
    ),
}
