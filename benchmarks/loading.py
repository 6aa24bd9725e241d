"""Bucketed batches of 80-bin clips through a real DataLoader, beside Lhotse's.

python -m benchmarks.loading SPEECH_FOLDER

Both sides have the same budget and persistent workers, read from the page cache, and take turns.
The main process reads every value of a batch, as pinning or uploading it would. Lhotse has its
cuts in memory, and icefall's 30 buckets.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.utils.data import DataLoader

from benchmarks.corpus import RATE
from benchmarks.stores import (
    FRAMES_PER_SECOND,
    Clips,
    speech_features,
    write_large_store,
    write_store,
)
from distmfcc.integrations.torch import BucketSampler, StoreDataset, collate

_ROUNDS = 3
_TURN_SECONDS = 0.7
_LHOTSE_FORMATS = {"numpy_files": "numpy", "numpy_hdf5": "h5py", "lilcom_chunky": "lilcom"}


@dataclass
class Side:
    name: str
    loader: Any
    sampler: Any
    unpack: Callable[[Any], tuple[Any, Any]]
    """A batch's features and lengths."""
    turns: list[tuple[float, ...]] = field(default_factory=list)
    epochs: int = 0

    def take_turn(self, clips: int) -> tuple[float, ...]:
        """Whole epochs. Clips a second, a CPU second and a batch, and the share of padding."""
        seen = batches = frames = padded = 0
        started, cpu = time.perf_counter(), _cpu_seconds()
        while time.perf_counter() - started < _TURN_SECONDS:
            self.sampler.set_epoch(self.epochs)
            self.epochs += 1
            for features, lengths in map(self.unpack, self.loader):
                features.sum()
                seen, batches = seen + len(features), batches + 1
                frames, padded = frames + int(lengths.sum()), padded + features[..., 0].numel()
            assert seen % clips == 0, f"{self.name} lost or repeated clips"
        seconds = time.perf_counter() - started
        return seen / seconds, seen / (_cpu_seconds() - cpu), seen / batches, 1 - frames / padded


def _cpu_seconds() -> float:
    processes = [psutil.Process(), *psutil.Process().children()]
    return sum(sum(process.cpu_times()[:2]) for process in processes)


def ours(work: Path, clips: Clips, max_frames: int, **options: Any) -> Iterator[Side]:
    for dtype in ("float32", "float16", "uint8"):
        # These stores have no transcripts. The speaker is a column of strings too.
        dataset = StoreDataset(write_store(work / dtype, clips, dtype), ["speaker"])
        sampler = BucketSampler(dataset, max_frames)
        loader = DataLoader(dataset, batch_sampler=sampler, collate_fn=collate, **options)
        yield Side(dtype, loader, sampler, lambda batch: (batch["features"], batch["length"]))


def lhotses(work: Path, clips: Clips, max_frames: int, **options: Any) -> Iterator[Side]:
    from lhotse import CutSet
    from lhotse.dataset import DynamicBucketingSampler, K2SpeechRecognitionDataset
    from lhotse.features.io import get_writer

    def unpack(batch: Any) -> tuple[Any, Any]:
        return batch["inputs"], batch["supervisions"]["num_frames"]

    for name, needed in _LHOTSE_FORMATS.items():
        if not find_spec(needed):
            print(f"Lhotse's {name} is left out: it needs {needed}.")
            continue
        with get_writer(name)(str(work / name)) as writer:
            cuts = CutSet.from_cuts([_cut(writer, key, rows) for key, rows in clips.items()])
        sampler = DynamicBucketingSampler(
            cuts, max_duration=max_frames / FRAMES_PER_SECOND, num_buckets=30, shuffle=True
        )
        dataset = K2SpeechRecognitionDataset()
        loader = DataLoader(dataset, sampler=sampler, batch_size=None, **options)
        yield Side(f"Lhotse {name}", loader, sampler, unpack)


def _cut(writer: Any, key: str, rows: Any) -> Any:
    from lhotse import Features, MonoCut, SupervisionSegment

    span = {"start": 0, "duration": len(rows) / FRAMES_PER_SECOND}
    features = Features(
        type="kaldi-fbank",
        num_frames=len(rows),
        num_features=rows.shape[1],
        frame_shift=1 / FRAMES_PER_SECOND,
        sampling_rate=RATE,
        storage_type=writer.name,
        storage_path=writer.storage_path,
        storage_key=writer.write(key, rows.copy()),  # lilcom rounds its input in place
        recording_id=key,
        channels=0,
        **span,
    )
    supervision = SupervisionSegment(key, key, text=key, **span)
    return MonoCut(key, channel=0, features=features, supervisions=[supervision], **span)


def compare(work: Path, clips: Clips, max_frames: int, workers: int) -> None:
    options = {"num_workers": workers, "persistent_workers": workers > 0}
    sides = [side for of in (ours, lhotses) for side in of(work, clips, max_frames, **options)]
    for _ in range(1 + _ROUNDS):  # the first starts the workers
        for side in sides:
            side.turns.append(side.take_turn(len(clips)))

    print(
        f"{len(clips):,} clips, {max_frames:,} frames a batch, {workers} workers. "
        f"The median of {_ROUNDS} rounds.\n\n"
        "| Loader | Clips/s | Clips a CPU second | Clips a batch | Padding |\n" + "| --- " * 5 + "|"
    )
    rates = {}
    for side in sides:
        rate, cpu, size, padding = map(statistics.median, zip(*side.turns[1:], strict=True))
        print(f"| {side.name} | {rate:,.0f} | {cpu:,.0f} | {size:.1f} | {padding:.1%} |")
        rates[side.name] = rate
    best = max((name for name in rates if "Lhotse" in name), key=rates.__getitem__)
    print(f"\nfloat32 is {rates['float32'] / rates[best]:.2f}x the fastest, {best}.\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.loading", description=__doc__)
    parser.add_argument("speech", type=Path, help="a folder of FLAC or WAV speech")
    parser.add_argument("--hours", type=float, default=4, help="to compare on; 0 skips that")
    parser.add_argument("--max-frames", type=int, default=20_000)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--clips", type=int, default=10**7, help="in the large store; 0 skips it")
    parser.add_argument("--work", type=Path, help="a folder with 3 GB free")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "You are using DynamicBucketingSampler with an eagerly")
    torch.set_num_threads(1)
    clips = speech_features(arguments.speech, max(arguments.hours, 0.5))
    with tempfile.TemporaryDirectory(dir=arguments.work) as work:
        if arguments.hours:
            compare(Path(work), clips, arguments.max_frames, arguments.workers)
        if arguments.clips:
            write_large_store(path := Path(work) / "large", clips, arguments.clips)
            command = ["-m", "benchmarks.loader_memory", str(path), str(arguments.max_frames)]
            subprocess.run([sys.executable, *command], check=True)


if __name__ == "__main__":
    main()
