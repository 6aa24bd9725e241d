"""The cells that are whole jobs."""

import sys
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from benchmarks.codecs import CODECS
from benchmarks.corpus import MIXED, RATE, Work, build_corpus, in_a_fork, scratch_folder
from benchmarks.packings import Corpus, pack
from benchmarks.peers import PEERS, seconds_to_run
from benchmarks.tables import duration, print_table
from benchmarks.whole_job import time_command, time_submit
from tests.peers import PEERS as TOOLS

Seconds = dict[str, float]
"""By tool, with ours first."""

_TIMERS = {"command": time_command, "submit": time_submit}


class Shape(NamedTuple):
    hours: float
    codec: str = "flac"
    clip_seconds: float | tuple[float, float] | None = None
    rate: int = RATE
    packing: str = "files"

    def build(self, speech: Path, folder: Path, seed: int) -> Corpus:
        sizes = self.hours, self.codec, self.clip_seconds, self.rate
        return pack(folder, build_corpus(speech, folder, *sizes, seed), self.packing)

    def __str__(self) -> str:
        size = "10 clips" if self == TEN_CLIPS else f"{self.hours:,g} h"
        parts = [f"{size} of {CODECS[self.codec].label}"]
        if self.rate != RATE:
            parts.append(f"{self.rate / 1000:g} kHz")
        if isinstance(seconds := self.clip_seconds, tuple):
            parts.append("{:g} to {:g} s each".format(*seconds))
        elif seconds:
            parts.append(f"{seconds / 3600:g} h each" if seconds >= 3600 else f"{seconds:g} s each")
        return ", ".join(parts + [f"in {self.packing}"] * (self.packing != "files"))


class Cell(NamedTuple):
    shape: Shape
    interface: str = "command"
    device: str = "gpu"
    peers: tuple[str, ...] = ("script",)
    peer_hours: float | None = None
    """The part that peers get, if not all. Their start-up then never counts."""
    preset: str = "mfcc-12"
    speeds: tuple[float, ...] = (1.0,)
    dtype: str = "float32"

    def labels(self) -> list[str]:
        work = f"`{self.preset}`" + f", {len(self.speeds)} speeds" * (len(self.speeds) > 1)
        work += f", {self.dtype}" * (self.dtype != "float32")
        return [f"{self.interface}, {self.device.upper()}", str(self.shape), work]

    def scaled(self, scale: float) -> "Cell":
        if self.shape.hours <= 1:
            return self
        shape = self.shape._replace(hours=self.shape.hours * scale)
        return self._replace(shape=shape, peer_hours=self.peer_hours and self.peer_hours * scale)


TEN_CLIPS = Shape(10 * 12.3 / 3600)
HEADLINE = Cell(
    Shape(1000), peers=("script", "torchaudio", "lhotse-same", "lhotse-gpu"), peer_hours=70
)

CELLS = [
    Cell(TEN_CLIPS, "command", "cpu", ("tool", "torchaudio")),
    Cell(TEN_CLIPS, "command", "gpu"),
    Cell(TEN_CLIPS, "submit", "cpu", ("tool", "torchaudio")),
    Cell(TEN_CLIPS, "submit", "gpu"),
    Cell(Shape(10), "command", "cpu", ("tool", "torchaudio")),
    Cell(Shape(10), "command", "gpu"),
    Cell(Shape(10), "submit", "cpu", ("torchaudio", "lhotse-same")),
    Cell(Shape(10), "submit", "gpu"),
    Cell(Shape(100), "command", "cpu", ("torchaudio", "lhotse-same"), 50),
    Cell(Shape(100), "submit", "gpu", peer_hours=30),
    Cell(Shape(500), peer_hours=30, speeds=(0.9, 1.0, 1.1)),
    Cell(Shape(500), peer_hours=20, preset="lhotse-fbank", dtype="float16"),
    HEADLINE,
    Cell(Shape(140, packing="tar"), peer_hours=20, preset="whisper"),
    Cell(Shape(140, packing="parquet"), peer_hours=20, preset="kaldi-fbank", dtype="uint8"),
    Cell(Shape(100, clip_seconds=3600, packing="segments"), peer_hours=30, preset="kaldi-mfcc"),
    Cell(Shape(30, clip_seconds=0.3), peer_hours=8),
    Cell(Shape(5, clip_seconds=0.3), "command", "cpu", ("torchaudio",)),
    Cell(Shape(100, clip_seconds=MIXED), peer_hours=30, preset="mfcc-39"),
    Cell(Shape(20, clip_seconds=36_000)),
    Cell(Shape(200, "wav"), peer_hours=40, preset="psf-mfcc"),
    Cell(Shape(20, "wav", MIXED), "command", "cpu", ("torchaudio",), preset="lhotse-fbank"),
    Cell(Shape(20, "flac-24-stereo", rate=48_000), peer_hours=4, preset="librosa-mfcc"),
    Cell(Shape(50, "sphere"), preset="torchaudio-mfcc"),
    Cell(Shape(15, "mp3", 5, 48_000)),
    Cell(Shape(6, "opus")),
    Cell(Shape(15, "vorbis", rate=22_050), preset="whisper-128"),
    Cell(Shape(15, "aac", rate=44_100)),
]


def compare(
    cells: list[Cell], speech: Path, work: Path, seed: int, on_headline: Callable[[Seconds], None]
) -> list[str]:
    """Returns the cells whose features are over their limits."""
    wrong = []

    def rows() -> Iterator[list[str]]:
        for shape, group in groupby(cells, lambda cell: cell.shape):
            with scratch_folder(work) as folder:
                corpus = shape.build(speech, folder / "corpus", seed)
                for cell in group:
                    job = Work(cell.preset, shape.rate, cell.speeds, cell.dtype)
                    with scratch_folder(folder) as scratch:
                        ours = _TIMERS[cell.interface](corpus, scratch, cell.device, job)
                    timed = [_time_peer(name, cell, corpus, job, folder) for name in cell.peers]
                    theirs, label, note = min(timed)
                    if cell == HEADLINE:
                        on_headline({"distmfcc": ours.seconds} | {t[1]: t[0] for t in timed})
                    peer = f"{label}: {duration(theirs)}{note}"
                    if not ours.is_within_limits:
                        wrong.append(" | ".join([*cell.labels(), ours.error]))
                    times = duration(ours.seconds), peer, f"{theirs / ours.seconds:.1f}"
                    yield [*cell.labels(), *times, ours.error, ours.memory]

    heading = ["Job", "Corpus", "Features", "distmfcc", "Best peer", "Ratio", "Error"]
    print_table([*heading, "Host / GPU GB"], rows())
    return wrong


def _time_peer(
    name: str, cell: Cell, corpus: Corpus, job: Work, folder: Path
) -> tuple[float, str, str]:
    """Its seconds for the whole corpus, its label, and how they came about."""
    peer = PEERS[name]
    fraction = cell.peer_hours * peer.pace / cell.shape.hours if cell.peer_hours else 1
    share = corpus.share(fraction, peer.workers)
    with scratch_folder(folder) as scratch:
        seconds = in_a_fork(peer.run, share, scratch, job) * corpus.seconds / share.seconds
    note = f", from {share.seconds / 3600:,.0f} h" * (share.seconds < corpus.seconds)
    if cell.interface == "command" and not cell.peer_hours:
        start_up = seconds_to_run(peer.start_up.format(tool=TOOLS[cell.preset].module))
        seconds, note = seconds + start_up, f", with {duration(start_up)} to start"
    print(f"{peer.label}: {duration(seconds)}{note}", file=sys.stderr)
    return seconds, peer.label, note
