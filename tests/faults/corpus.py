"""A corpus that has changed since a store was made of it, and what undisturbed runs make of it."""

import itertools
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.faults.state import State
from tests.support import RATE, encode, put, run_cli, speech

OPTIONS = {"new": [], "update": [], "prune": ["--prune"]}
"""The kinds of job. All but the first start from the finished store of the earlier corpus."""

# The least that a task takes. Most of it is stereo floats, the cheapest bytes to compute.
_TASK_BYTES = 8 << 20
_WIDE_FILES = 8
_LONG_SECONDS = 90
_BATCH_MIB = 2


@dataclass(frozen=True)
class Goal:
    """The outcome of an undisturbed run."""

    state: State
    clips_computed: int


@dataclass(frozen=True)
class Corpus:
    folder: Path
    device: str
    tasks: int
    earlier: State | None
    goals: dict[str, Goal]

    @classmethod
    def make(cls, folder, device, tasks, jobs):
        files, earlier = _Files(folder / "audio"), None
        files.write_earlier()
        if jobs != {"new"}:
            earlier = _run(folder, device, folder / "earlier", []).state
        files.change(tasks)
        corpus = cls(folder, device, tasks, earlier, {})
        for job in sorted(jobs | {"new"}):
            corpus.begin(job, folder / job)
            corpus.goals[job] = _run(folder, device, folder / job, OPTIONS[job])
        corpus._check_goals()
        return corpus

    def begin(self, job, store):
        if job != "new":
            shutil.copytree(self.folder / "earlier", store)

    def _check_goals(self):
        """An update must agree with a new store, but for the clips that it keeps."""
        fresh = self.goals["new"].state
        assert set(fresh.failures) == {"bad/cut.flac", "bad/page.wav", "old/breaks.flac"}
        for job, kept in [("update", ["breaks", "goes"]), ("prune", ["breaks"])]:
            if job in self.goals:
                old = {f"old/{name}.flac": self.earlier.rows[f"old/{name}.flac"] for name in kept}
                assert self.goals[job].state.rows == fresh.rows | old, f"an undisturbed {job}"


def write_job(path, corpus_folder, store, **cluster):
    job = {"input": str(corpus_folder / "audio"), "output": str(store), "allow_failures": 3}
    return put(path, json.dumps(job | {"cluster": {"batch_mib": _BATCH_MIB, **cluster}}).encode())


def clips_computed(summary):
    counts = re.search(r"^Decoded: ([\d,]+) on the GPU, ([\d,]+) on the CPU", summary, re.MULTILINE)
    return sum(int(count.replace(",", "")) for count in counts.groups()) if counts else 0


def _run(folder, device, store, options):
    done = run_cli("submit", write_job(folder / "job.yaml", folder, store, device=device), *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert clips_computed(done.stdout), done.stdout
    return Goal(State.at(store), clips_computed(done.stdout))


class _Files:
    """No two have the same samples, so a clip can be known by its rows."""

    def __init__(self, folder):
        self._folder, self._random = folder, np.random.default_rng(0)
        self._starts = itertools.count(0, 101)

    def write_earlier(self):
        for name in ["breaks", "changes", "goes", *range(12)]:
            self._put(f"old/{name}.flac", encode(self._speech(2), "FLAC"))
        self._put("old/mends.wav", b"")
        self._put("bad/page.wav", b"<html>Not found</html>")

    def change(self, tasks):
        (self._folder / "old/goes.flac").unlink()
        self._put("old/breaks.flac", encode(self._speech(2), "FLAC")[:-999])
        self._put("old/changes.flac", encode(self._speech(3), "FLAC"))
        self._put("old/mends.wav", encode(self._speech(1)))
        self._put("bad/cut.flac", encode(self._speech(2), "FLAC")[:-999])
        self._put("part01/long.flac", encode(speech(_LONG_SECONDS * RATE), "FLAC"))
        for part in range(tasks):
            self._write_part(f"part{part:02d}")
        # Enough in a row for a GPU worker to start a decoder.
        for number in range(4):
            options = {"rate": 48_000, "bitrate_mode": "CONSTANT", "compression_level": 0}
            samples = speech(5 * 48_000, next(self._starts))
            self._put(f"part02/{number}.mp3", encode(samples, "MP3", "MPEG_LAYER_III", **options))

    def _write_part(self, name):
        for number in range(6):
            self._put(f"{name}/clip{number}.flac", encode(self._speech(3), "FLAC"))
            self._put(f"{name}/clip{number}.wav", encode(self._speech(2)))
        for number in range(_WIDE_FILES):
            mono = speech(_TASK_BYTES * 3 // 4 // _WIDE_FILES // 16, next(self._starts)) / 32768
            self._put(f"{name}/wide{number}.wav", encode(np.c_[mono, mono / 2], "WAV", "DOUBLE"))

    def _speech(self, seconds):
        return speech(int(seconds * RATE * self._random.uniform(0.5, 1.5)), next(self._starts))

    def _put(self, name, content):
        put(self._folder / name, content)
