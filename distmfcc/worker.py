"""Runs tasks: files in, rows and a done record out. The same code serves every kind of worker.

Each thread of a pool decodes a stretch of a task's files into its own batch, and hands the batch
to the engine when it is full. The task's own thread only gathers the rows and writes them. So
reading, upload, kernels, download and writing all overlap. Tasks share the pool, and overlap too.
"""

import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from multiprocessing.pool import AsyncResult, ThreadPool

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


@dataclass
class _Stretch:
    """What became of some consecutive clips."""

    batches: list[tuple[NDArray[np.float32], NDArray[np.int64]]] = field(default_factory=list)
    """The rows of each batch, and the samples in each of its clips."""
    failures: dict[int, str] = field(default_factory=dict)


class Worker:
    """Lives as long as a job, so kernels and buffers are set up once."""

    def __init__(self, job: Job, device: str, share: Share, pool: ThreadPool | None = None) -> None:
        """A given `pool` has `share.threads(job.cluster)` threads. It closes with the worker."""
        self._job = job
        self._recipe = build_recipe(job.features, job.audio.sample_rate)
        self.device_name, gpu_free = inspect_gpu() if device == "gpu" else ("CPU", None)
        self.threads = share.threads(job.cluster)
        self._limits = memory_limits(job.cluster, share, gpu_free)
        self._engine = new_engine(
            device, self._recipe, self._limits.batch_bytes, job.cluster.streams
        )
        self._long_clips = Budget(self._limits.long_clip_bytes)
        self._per_thread = threading.local()
        self._stopping = threading.Event()
        self._tasks_running = 0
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
                self._task_ended.notify_all()

    def close(self) -> None:
        """Interrupts running tasks. When it returns, none of them writes any more."""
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
        writer = RowWriter(self._array)
        stored_samples = [np.empty(0, np.int64)]
        failures: dict[int, str] = {}
        queued: deque[AsyncResult[_Stretch]] = deque()

        def gather_until(at_most: int) -> None:
            while len(queued) > at_most:
                stretch = queued.popleft().get()
                failures.update(stretch.failures)
                for rows, samples in stretch.batches:
                    writer.add(rows, self._recipe.framing.count(samples))
                    stored_samples.append(samples)

        # FLAC decodes to about twice its size, so a stretch about fills a batch.
        stretches = max(self.threads, int(costs(files).sum()) * 2 // self._limits.batch_bytes)
        for start, stop in pairwise(balanced_bounds(files, stretches)):
            gather_until(2 * self.threads)
            queued.append(self._pool.apply_async(self._read_stretch, (files, range(start, stop))))
        on_all_queued()
        gather_until(0)
        samples = np.concatenate(stored_samples)
        return DoneRecord(writer.finish(), self._recipe.framing.count(samples), samples, failures)

    def _read_stretch(self, files: Files, positions: range) -> _Stretch:
        self._check_not_stopping()
        if not hasattr(self._per_thread, "batch"):
            self._per_thread.batch = self._engine.new_batch()
        batch: Batch = self._per_thread.batch
        batch.clear()
        stretch = _Stretch()
        for position in positions:
            self._check_not_stopping()
            try:
                with Clip(
                    files.path(position), self._job.audio, files.sizes.item(position)
                ) as clip:
                    self._take(clip, batch, stretch)
            except ClipError as error:
                stretch.failures[position] = str(error)
        self._compute(batch, stretch)
        return stretch

    def _take(self, clip: Clip, batch: Batch, stretch: _Stretch) -> None:
        rows = self._recipe.framing.count(clip.samples)
        if not batch.has_room(clip.size, rows):
            self._compute(batch, stretch)
        if batch.has_room(clip.size, rows):
            clip.add_to(batch, rows)
            return
        size = clip.size + rows * self._recipe.dims * FEATURE_BYTES
        if size > self._long_clips.total:
            hours = clip.samples / self._job.audio.sample_rate / 3600
            raise ClipError(
                f"too long: its {hours:.1f} hours need {size // MIB:,} MiB, and this worker allows "
                f"a clip {self._long_clips.total // MIB:,} MiB. Split the recording"
            )
        with self._long_clips.borrow(size):
            self._check_not_stopping()
            own_batch = Batch.for_one_clip(clip.size, rows)
            clip.add_to(own_batch, rows)
            self._compute(own_batch, stretch)

    def _compute(self, batch: Batch, stretch: _Stretch) -> None:
        if len(batch):
            stretch.batches.append((self._engine.compute(batch), batch.clips["samples"].copy()))
            batch.clear()

    def _check_not_stopping(self) -> None:
        if self._stopping.is_set():
            raise RunCancelled("The worker was told to stop.")
