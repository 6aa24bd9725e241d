"""Cuts the work that is left into tasks of about equal size."""

import uuid
from dataclasses import dataclass
from itertools import compress, pairwise

import numpy as np
from numpy.typing import NDArray

from distmfcc.basics.packed import Packed
from distmfcc.sources.clips import Clips, Files, Positions
from distmfcc.sources.entries import Access
from distmfcc.sources.origins import Origins, origins_of

FILE_COST_BYTES = 16 << 10  # opening and checking a file takes as long as decoding this much
SAMPLE_FILES = 100
"""So many failures with no success show that the fault is the job's, and not that of some clips."""

_FEWEST_DRAWS = 10
_COMMAND_COST_BYTES = 512 << 10
_LOSSY_COST = 4  # MP3 and Opus take at least so many times as long as FLAC of their size
_MIN_TASK_BYTES = 8 << 20
_TASKS_PER_WORKER = 8  # so that workers of unequal speed still end together


@dataclass(frozen=True)
class Task:
    """A shard of the corpus: files that one worker reads, computes and writes."""

    plan_id: str
    number: int
    files: Files
    ids: Packed
    """Of the entries."""
    mtimes_ns: NDArray[np.int64]
    """Of the files."""
    is_retry: bool = False
    """All of them have failed before, so it is no surprise if they do again."""

    def entries(self) -> Origins:
        """As its done record describes them."""
        every = np.arange(self.files.entry_count)
        return {"id": self.ids} | origins_of(self.files, self.mtimes_ns, every)


@dataclass(frozen=True)
class Plan:
    id: str
    listed: Clips
    parts: list[Positions]
    """The entries of each task."""
    is_retry: bool = False

    def __len__(self) -> int:
        return len(self.parts)

    def task(self, number: int) -> Task:
        listed, entries = self.listed, self.parts[number]
        files, ids = listed.files.with_only(entries), listed.ids.take(listed.positions[entries])
        mtimes_ns = listed.mtimes_ns[listed.files.files_of(entries[files.bounds[:-1]])]
        return Task(self.id, number, files, ids, mtimes_ns, self.is_retry)


def costs(files: Files) -> NDArray[np.int64]:
    """The work of each file, in bytes. Headers are not read, and are only hints in any case."""
    sizes = np.where(files.access == Access.COMMAND, _COMMAND_COST_BYTES, files.sizes)
    sizes[files.are_named_lossy()] *= _LOSSY_COST
    return np.asarray(sizes + FILE_COST_BYTES * np.diff(files.bounds))


def new_plan_id(basis: str) -> str:
    return f"{basis}-{uuid.uuid4().hex}"


def divide(files: Files, workers: int, largest_task: int) -> tuple[list[Positions], range]:
    """The entries of each task, and the early tasks that are a sample of the whole input, if any.

    They follow each worker's first task, by which it sizes its buffers.
    """
    cost = costs(files)
    total = int(cost.sum())
    size = min(largest_task, max(total // (workers * _TASKS_PER_WORKER), _MIN_TASK_BYTES))
    tasks = -(-total // (size * workers)) * workers
    bounds = files.bounds[_bounds_by(cost, files, tasks)].tolist()
    parts = [np.arange(start, stop) for start, stop in pairwise(bounds)]
    if len(parts) <= workers + 1 or files.entry_count <= 4 * SAMPLE_FILES:
        return parts, range(0)
    runs, random = np.diff(files.bounds[files.untied_bounds()]), np.random.default_rng(0)
    if (count := min(SAMPLE_FILES, len(runs) // len(parts))) >= _FEWEST_DRAWS:
        is_drawn = np.repeat(_drawn(random, count, len(runs)), runs)
        sample, parts = [np.flatnonzero(is_drawn)], [part[~is_drawn[part]] for part in parts]
    else:  # a task has room for few files, so whole tasks are drawn
        is_drawn = _drawn(random, min(_FEWEST_DRAWS, len(parts)), len(parts))
        sample, parts = list(compress(parts, is_drawn)), list(compress(parts, ~is_drawn))
    first, rest = (
        [each for each in some if len(each)] for some in (parts[:workers], parts[workers:])
    )
    return first + sample + rest, range(len(first), len(first) + len(sample))


def balanced_bounds(files: Files, parts: int) -> list[int]:
    """The bounds of at most `parts` non-empty runs of consecutive files, as equal as they allow."""
    return _bounds_by(costs(files), files, parts)


def _bounds_by(cost: NDArray[np.int64], files: Files, parts: int) -> list[int]:
    middles = cost.cumsum() - cost / 2
    cuts = np.searchsorted(middles, np.linspace(0, cost.sum(), min(parts, len(files)) + 1))
    if files.is_tied.any():
        allowed = files.untied_bounds()
        cuts = allowed[allowed.searchsorted(cuts)]
    return sorted(set(cuts.tolist()))


def _drawn(random: np.random.Generator, count: int, among: int) -> NDArray[np.bool_]:
    is_drawn = np.zeros(among, bool)
    is_drawn[random.choice(among, count, replace=False)] = True
    return is_drawn
