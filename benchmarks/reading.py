"""Random reads of 80-bin clips beside Lhotse's readers, and a store of 10 million clips.

python -m benchmarks.reading SPEECH_FOLDER [--summary]

The readers take turns on one core, with their files in the page cache as they were written; the
last rate is from the disk. Lhotse's stay open, and are called directly, with no manifest between.
Those that keep features inside a manifest are left out. A store reads a clip faster the second
time, so it is made to forget what it has read, except in the summary's column for that.
"""

import argparse
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import distmfcc
from benchmarks.corpus import evict
from benchmarks.stores import (
    FRAMES_PER_SECOND,
    Clips,
    clip_id,
    speech_features,
    write_large_store,
    write_store,
)
from distmfcc.store.scatter import NO_SEAL

_ROUNDS = 7
_TURN_SECONDS = 0.06
_BATCH_CLIPS = 32
_CROP_FRAMES = 200
_DTYPES = ("float32", "float16", "uint8")
_READ_ONLY = "kaldiio, "
"""Starts the names of the readers of what Lhotse cannot write."""
_LHOTSE_FORMATS = {
    "numpy_files": [],
    "numpy_hdf5": ["h5py"],
    "lilcom_chunky": ["lilcom"],
    "lilcom_files": ["lilcom"],
    "lilcom_hdf5": ["h5py", "lilcom"],
    "chunked_lilcom_hdf5": ["h5py", "lilcom"],
    "kaldiio": ["kaldi_native_io"],
}


@dataclass
class Reader:
    name: str
    folder: Path
    keys: list[Any]
    read: Callable[..., Any]
    """Of a key, and perhaps the start and the end of a crop."""
    batch: Callable[[list[Any]], Any]
    open_and_read: Callable[[Any], Any]
    forget: Callable[[], None] = lambda: None


def ours(work: Path, clips: Clips, dtypes: Sequence[str] = _DTYPES) -> Iterator[Reader]:
    def reader(name: str, folder: Path, keys: list[Any]) -> Reader:
        store = distmfcc.open(folder)

        def read(clip: Any, *crop: int) -> Any:
            return store.read(clip, *crop) if crop else store[clip]

        def open_and_read(clip: Any) -> Any:
            return distmfcc.open(folder)[clip]

        forget = partial(np.asarray(store._features._seals).fill, NO_SEAL)
        return Reader(name, folder, keys, read, store.batch, open_and_read, forget)

    for dtype in dtypes:
        write_store(work / dtype, clips, dtype)
        yield reader(dtype, work / dtype, list(range(len(clips))))
        if dtype == "float32":
            yield reader("float32, by id", work / dtype, list(clips))


def lhotses(work: Path, clips: Clips) -> Iterator[Reader]:
    from lhotse.features.io import close_cached_file_handles, get_reader, get_writer

    def reader(name: str, folder: Path, keys: list[str], kind: str, place: str | None) -> Reader:
        """Without a place, each key is one."""

        def open_and_read(key: str) -> Any:
            close_cached_file_handles()
            return get_reader(kind)(place or key).read(key)

        reads = {key: get_reader(kind)(key).read for key in keys if not place}
        read = get_reader(kind)(place).read if place else lambda at, *crop: reads[at](at, *crop)
        return Reader(f"Lhotse's {name}", folder, keys, read, partial(_padded, read), open_and_read)

    for name, needed in _LHOTSE_FORMATS.items():
        if missing := [module for module in needed if not find_spec(module)]:
            print(f"Lhotse's {name} is left out: it needs {missing[0]}.")
            continue
        (folder := work / name).mkdir()
        with get_writer(name)(str(folder / "features")) as writer:
            # lilcom rounds its input in place.
            keys = [writer.write(key, rows.copy()) for key, rows in clips.items()]
        yield reader(name, folder, keys, name, writer.storage_path)

    if find_spec("kaldi_native_io"):  # Lhotse only writes compressed archives, but reads any
        import kaldi_native_io

        (folder := work / "ark").mkdir()
        with kaldi_native_io.FloatMatrixWriter(f"ark,scp:{folder}/a.ark,{folder}/a.scp") as writer:
            for key, rows in clips.items():
                writer.write(key, rows)
        yield reader(f"{_READ_ONLY}uncompressed", folder, list(clips), "kaldiio", f"{folder}/a.scp")
        places = [line.split(maxsplit=1)[1] for line in (folder / "a.scp").read_text().splitlines()]
        yield reader(f"{_READ_ONLY}by offset", folder, places, "kaldiio", None)


def _padded(read: Callable[..., Any], keys: list[Any]) -> Any:
    clips = list(map(read, keys))
    batch = np.empty((len(clips), max(map(len, clips)), clips[0].shape[1]), np.float32)
    for padded, clip in zip(batch, clips, strict=True):
        padded[: len(clip)], padded[len(clip) :] = clip, 0
    return batch


def _rates(reader: Reader, lengths: list[int], random: np.random.Generator) -> list[float]:
    """Whole clips, crops, and clips in batches of like length, a CPU second."""
    keys, by_length = reader.keys, np.argsort(lengths)
    clips = random.permutation(len(keys)).tolist()
    starts = [random.integers(max(1, lengths[clip] - _CROP_FRAMES)).item() for clip in clips]
    firsts = random.integers(len(keys) - _BATCH_CLIPS, size=100)
    crops = [
        (keys[clip], at, at + _CROP_FRAMES)
        for clip, at in zip(clips[::-1], starts[::-1], strict=True)
    ]
    batches = [([keys[clip] for clip in by_length[at:][:_BATCH_CLIPS]],) for at in firsts]
    return [
        _calls_a_second(reader.read, [(keys[clip],) for clip in clips], 16, reader.forget),
        _calls_a_second(reader.read, crops, 16),
        _calls_a_second(reader.batch, batches, 1, reader.forget) * _BATCH_CLIPS,
    ]


def _calls_a_second(
    call: Callable[..., Any],
    arguments: list[Any],
    at_a_time: int,
    forget: Callable[[], None] = lambda: None,
) -> float:
    started, done = time.process_time(), 0
    while done < len(arguments) and time.process_time() - started < _TURN_SECONDS:
        forget()
        for each in arguments[done : done + at_a_time]:
            call(*each)
            done += 1
    return done / (time.process_time() - started)


def _rate_from_disk(reader: Reader) -> float:
    """Clips in random batches, a second of wall time."""
    keys = [reader.keys[clip] for clip in np.random.default_rng(0).permutation(len(reader.keys))]
    evict(list(map(str, _files(reader))))
    reader.forget()
    started = time.perf_counter()
    for first in range(0, count := len(keys) // 4 // _BATCH_CLIPS * _BATCH_CLIPS, _BATCH_CLIPS):
        reader.batch(keys[first : first + _BATCH_CLIPS])
    return count / (time.perf_counter() - started)


def _files(reader: Reader) -> list[Path]:
    return [path for path in reader.folder.rglob("*") if path.is_file()]


def compare(work: Path, clips: Clips) -> None:
    readers = [*ours(work, clips), *lhotses(work, clips)]
    lengths, originals = list(map(len, clips.values())), list(clips.values())
    hours = sum(lengths) / FRAMES_PER_SECOND / 3600
    rounds: dict[str, list[list[float]]] = {reader.name: [] for reader in readers}
    for seed in range(_ROUNDS):
        for reader in readers:
            rounds[reader.name].append(_rates(reader, lengths, np.random.default_rng(seed)))
    rates = {
        name: list(map(statistics.median, zip(*each, strict=True))) for name, each in rounds.items()
    }

    print(f"{len(clips):,} clips, {hours:.1f} hours. The median of {_ROUNDS} rounds.\n")
    print(
        f"| Reader | Clips/s | {_CROP_FRAMES}-frame crops/s | Clips/s in batches of {_BATCH_CLIPS} "
        "| The same from the disk | MB an hour | Largest error |\n" + "| --- " * 7 + "|"
    )
    for reader in readers:
        size = sum(path.stat().st_size for path in _files(reader))
        pairs = zip(reader.keys[:200], originals, strict=False)
        error = max(np.abs(reader.read(key) - rows).max() for key, rows in pairs)
        speeds = " | ".join(
            f"{rate:,.0f}" for rate in [*rates[reader.name], _rate_from_disk(reader)]
        )
        print(f"| {reader.name} | {speeds} | {size / hours / 1e6:.0f} | {error:.2g} |")
    print()
    for name, (rate, *_) in sorted(rates.items(), key=lambda item: -item[1][0]):
        if name.startswith("Lhotse"):
            print(f"float32 clips are read {rates['float32'][0] / rate:.2f}x as fast as by {name}.")


def summarise(work: Path, clips: Clips) -> None:
    """Whole clips of several shapes, beside whichever of Lhotse's readers is fastest for each."""
    frames, random = np.concatenate(list(clips.values())), np.random.default_rng(0)
    short = np.split(frames, random.integers(30, 101, 1500).cumsum())[:-1]
    cases = {
        "80 bins, 12 s": list(clips.values()),
        "80 bins, 0.3 to 1 s": short,
        "12 dims, 12 s": [rows[: len(rows) * 5 // 8, :12].copy() for rows in clips.values()] * 6,
        "80 bins, 10 min": np.array_split(frames, 3),
    }
    print(
        "| Clips | Store | First read, us | Later reads, us | Fastest that Lhotse writes, us "
        "| Fastest lilcom, us | Uncompressed Kaldi ark, us |\n" + "| --- " * 7 + "|"
    )
    for number, (case, arrays) in enumerate(cases.items()):
        named = dict(zip(map(clip_id, range(len(arrays))), arrays, strict=True))
        with tempfile.TemporaryDirectory(dir=work) as folder:
            stores = list(ours(Path(folder), named, _DTYPES[: 1 if number else None]))
            stores = stores[: 1 if number else None]
            peers = list(lhotses(Path(folder), named))
            times = _microseconds(_read_whole, [*stores, *map(_remembering, stores), *peers])
            of_peers = {peer.name: times[peer.name] for peer in peers}
            for name in (store.name for store in stores):
                _print_row(case, name, times[name], times[f"{name}, again"], of_peers)
            if not number:  # last, as it closes the files of Lhotse's other readers
                opened = _microseconds(_open_and_read, stores[:1] + peers)
                _print_row("Opening, and one clip", "float32", opened.pop("float32"), None, opened)


def _read_whole(reader: Reader, keys: list[Any]) -> float:
    reader.forget()
    return _calls_a_second(reader.read, keys, 1 + len(keys) // 20)


def _remembering(reader: Reader) -> Reader:
    store = distmfcc.open(reader.folder)
    deque(store, maxlen=0)
    return replace(
        reader, name=f"{reader.name}, again", read=store.__getitem__, forget=lambda: None
    )


def _open_and_read(reader: Reader, keys: list[Any]) -> float:
    return _calls_a_second(reader.open_and_read, keys[:20], 1)


def _microseconds(
    rate_of: Callable[[Reader, list[Any]], float], readers: list[Reader]
) -> dict[str, float]:
    rates: dict[str, list[float]] = {reader.name: [] for reader in readers}
    random = np.random.default_rng(0)
    for _ in range(_ROUNDS):
        for reader in random.permutation(np.array(readers)):  # some share files, and so a cache
            order = random.permutation(len(reader.keys))
            rates[reader.name].append(rate_of(reader, [(reader.keys[at],) for at in order]))
    return {name: 1e6 / statistics.median(each) for name, each in rates.items()}


def _print_row(
    case: str, store: str, first: float, later: float | None, peers: dict[str, float]
) -> None:
    """Each peer's time is followed by how many times as fast the store's first read is."""
    cells = [case, store, f"{first:,.0f}", f"{later:,.0f}" if later else ""]
    for names in (
        [name for name in peers if _READ_ONLY not in name],
        [name for name in peers if "lilcom" in name],
        [name for name in peers if _READ_ONLY in name],
    ):
        best = min(names, key=peers.__getitem__, default=None)
        kind = f"{best}".removeprefix("Lhotse's ").removeprefix(_READ_ONLY)
        cells.append(f"{peers[best]:,.0f}, {kind} ({peers[best] / first:.2f}x)" if best else "")
    print(f"| {' | '.join(cells)} |", flush=True)


def measure_large_store(work: Path, clips: Clips, count: int) -> None:
    def report(label: str, *arguments: object) -> None:
        print(f"{label}: ", end="", flush=True)
        command = [sys.executable, "-m", "benchmarks.fresh_reader", *map(str, arguments)]
        subprocess.run(command, check=True)

    write_large_store(path := work / "large", clips, count)
    print(f"\n{count:,} clips, with speaker CMVN")
    report("The first clip by position", "first", path, count * 2 // 3)
    report("The first clip by id", "first", path, clip_id(count // 3))
    store, pickled = distmfcc.open(path), work / "pickle"
    size = pickled.write_bytes(pickle.dumps(store))
    report("A forked worker", "fork", pickled)
    report(f"A spawned worker, from a pickle of {size:,} bytes", "spawn", pickled)
    started = time.perf_counter()
    subset = store.subset(min_seconds=2, max_seconds=16)
    print(f"A subset of {len(subset):,} clips by duration: {time.perf_counter() - started:.1f} s")
    size = pickled.write_bytes(pickle.dumps(subset))
    report(f"Its spawned worker, from a pickle of {size:,} bytes", "spawn", pickled)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.reading", description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of FLAC or WAV speech")
    parser.add_argument("--hours", type=float, default=2, help="to compare on; 0 skips that")
    parser.add_argument("--clips", type=int, default=10**7, help="in the large store; 0 skips it")
    parser.add_argument("--work", type=Path, help="a folder with 2 GB free")
    parser.add_argument("--summary", action="store_true", help="only a short table of shapes")
    arguments = parser.parse_args()
    clips = speech_features(
        arguments.speech, 0.5 if arguments.summary else max(arguments.hours, 0.5)
    )
    with tempfile.TemporaryDirectory(dir=arguments.work) as work:
        if arguments.summary:
            summarise(Path(work), clips)
            return
        if arguments.hours:
            compare(Path(work), clips)
        if arguments.clips:
            measure_large_store(Path(work), clips, arguments.clips)


if __name__ == "__main__":
    main()
