"""Runs tasks: files in, rows and a done record out. The same code serves every kind of worker.

Each thread of a pool decodes a stretch of a task's files into its own batch. When that is full, it
hands the batch to the engine, and the rows to the task's writer. So reading, upload, kernels,
download and writing all overlap. Tasks share the pool, and overlap too.
"""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from multiprocessing.pool import ThreadPool

import numpy as np
from numpy.typing import NDArray

from distmfcc.audio.batch import Batch
from distmfcc.audio.decode import Clip
from distmfcc.dsp.recipe import build_recipe
from distmfcc.engines.base import FEATURE_BYTES
from distmfcc.engines.factory import inspect_gpu, new_engine
from distmfcc.errors import ClipError, RunCancelled
from distmfcc.job import Job
from distmfcc.plan import Task, balanced_bounds, costs
from distmfcc.resources import MIB, Budget, Share, memory_limits
from distmfcc.sources.clips import Files
from distmfcc.store.records import DoneRecord, record_path
from distmfcc.store.writer import FeatureArray, RowWriter

_COPIES_OF_ROWS = 3  # the engine's, and up to two in the writer

# Checking is Python, so it takes turns anyway. Long turns for few threads keep the interpreter in
# one core's cache, and spare most of the hand-overs of the GIL.
_FILES_AT_A_TIME = 16
_THREADS_CHECKING = 2
_OPEN_FILES = 256


@dataclass(frozen=True)
class _Results:
    """What has become of a task's clips, by their position in it. Its threads share this."""

    writer: RowWriter
    samples: NDArray[np.int64]
    failures: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class _Filling:
    """A batch that one thread is filling, and the position of each of its clips."""

    batch: Batch
    positions: list[int] = field(default_factory=list)

    def add(self, clip: Clip, rows: int, position: int) -> None:
        clip.add_to(self.batch, rows)
        self.positions.append(position)


class Worker:
    """Lives as long as a job, so kernels and buffers are set up once."""

    def __init__(self, job: Job, device: str, share: Share, pool: ThreadPool | None = None) -> None:
        """A given `pool` has `share.threads(...)` threads. It closes with the worker."""
        self._job = job
        self._recipe = build_recipe(job.features, job.audio.sample_rate)
        self.device_name, gpu_free = inspect_gpu() if device == "gpu" else ("CPU", None)
        self.threads = share.threads(job.cluster, device)
        self._limits = memory_limits(job.cluster, share, gpu_free)
        self._engine = new_engine(
            device, self._recipe, self._limits.batch_bytes, job.cluster.streams
        )
        self._long_clips = Budget(self._limits.long_clip_bytes)
        self._checking = threading.Semaphore(_THREADS_CHECKING)
        self._group_size = max(1, min(_FILES_AT_A_TIME, _OPEN_FILES // self.threads))
        self._per_thread = threading.local()
        self._stopping = threading.Event()
        self._tasks_running = 0
        self._last_active = time.monotonic()
        self._task_ended = threading.Condition()
        self._pool = pool or ThreadPool(self.threads)

    def run(self, task: Task, on_all_queued: Callable[[], None] = lambda: None) -> None:
        """`on_all_queued` is called when the pool has all of this task, and can take the next."""
        with self._task_ended:
            self._check_not_stopping()
            self._tasks_running += 1
        try:
            record = self._process(task.files, on_all_queued)
            record.write(record_path(self._job.output, task.plan_id, task.number))
        finally:
            with self._task_ended:
                self._tasks_running -= 1
                self._last_active = time.monotonic()
                self._task_ended.notify_all()

    def idle_seconds(self) -> float:
        return 0.0 if self._tasks_running else time.monotonic() - self._last_active

    def close(self) -> None:
        """Interrupts running tasks. When it returns, none of them can record itself as done."""
        with self._task_ended:
            self._stopping.set()
            self._task_ended.wait_for(lambda: self._tasks_running == 0)
        self._pool.close()
        self._pool.join()

    @cached_property
    def _array(self) -> FeatureArray:
        """Opened by the first task, since the store is begun only once the workers are ready."""
        return FeatureArray(self._job.output)

    def _process(self, files: Files, on_all_queued: Callable[[], None]) -> DoneRecord:
        results = _Results(RowWriter(self._array, len(files)), np.zeros(len(files), np.int64))
        # FLAC decodes to about twice its size, so a stretch about fills a batch.
        stretches = max(self.threads, int(costs(files).sum()) * 2 // self._limits.batch_bytes)
        queued = [
            self._pool.apply_async(self._read_stretch, (files, range(start, stop), results))
            for start, stop in pairwise(balanced_bounds(files, stretches))
        ]
        on_all_queued()
        for stretch in queued:
            stretch.get()
        failed = list(results.failures)
        starts, samples = (
            np.delete(results.writer.finish(), failed),
            np.delete(results.samples, failed),
        )
        return DoneRecord(starts, self._recipe.framing.count(samples), samples, results.failures)

    def _read_stretch(self, files: Files, positions: range, results: _Results) -> None:
        self._check_not_stopping()
        if not hasattr(self._per_thread, "batch"):
            self._per_thread.batch = self._engine.new_batch()
        filling = _Filling(self._per_thread.batch)
        filling.batch.clear()
        for first in range(0, len(positions), self._group_size):
            self._read_group(files, positions[first : first + self._group_size], filling, results)
        self._compute(filling, results)

    def _read_group(
        self, files: Files, positions: range, filling: _Filling, results: _Results
    ) -> None:
        """Takes a few files through each step together."""
        clips: dict[int, Clip] = {}

        def for_each(step: Callable[[int], None]) -> None:
            for position in positions:
                self._check_not_stopping()
                try:
                    if position not in results.failures:
                        step(position)
                except ClipError as error:
                    results.failures[position] = str(error)

        def open_clip(at: int) -> None:
            clips[at] = Clip(files.path(at), self._job.audio, files.sizes.item(at))

        try:
            for_each(open_clip)
            with self._checking:
                for_each(lambda at: clips[at].check())
            for_each(lambda at: self._take(clips[at], at, filling, results))
        finally:
            for clip in clips.values():
                clip.close()

    def _take(self, clip: Clip, position: int, filling: _Filling, results: _Results) -> None:
        rows = self._recipe.framing.count(clip.samples)
        if not filling.batch.has_room(clip.size, rows):
            self._compute(filling, results)
        if filling.batch.has_room(clip.size, rows):
            filling.add(clip, rows, position)
            return
        size = clip.size + _COPIES_OF_ROWS * rows * self._recipe.dims * FEATURE_BYTES
        if size > self._long_clips.total:
            hours = clip.samples / self._job.audio.sample_rate / 3600
            raise ClipError(
                f"too long: its {hours:.1f} hours need {size // MIB:,} MiB, and this worker allows "
                f"a clip {self._long_clips.total // MIB:,} MiB. Split the recording"
            )
        with self._long_clips.borrow(size):
            self._check_not_stopping()
            alone = _Filling(Batch.for_one_clip(clip.size, rows))
            alone.add(clip, rows, position)
            self._compute(alone, results)

    def _compute(self, filling: _Filling, results: _Results) -> None:
        if not filling.positions:
            return
        samples = results.samples[filling.positions] = filling.batch.clips["samples"]
        rows = self._engine.compute(filling.batch)
        results.writer.add(rows, self._recipe.framing.count(samples), filling.positions)
        filling.batch.clear()
        filling.positions.clear()

    def _check_not_stopping(self) -> None:
        if self._stopping.is_set():
            raise RunCancelled("The worker was told to stop.")
