"""Runs tasks: files in, rows and a done record out. The same code serves every kind of worker.

Each thread of a pool takes a stretch of a task's files along a route: it reads them, has them
decoded and computed, and writes the rows. So reading, upload, kernels, download and writing all
overlap. Tasks share the pool, and overlap too. The CPU decodes in child processes. Beside a GPU
there is one for each core, and they get small lots, so that all have some to the end.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from multiprocessing.pool import AsyncResult

import numpy as np

from distmfcc.basics.profiling import Effort
from distmfcc.basics.retries import retried
from distmfcc.basics.stages import StageClock
from distmfcc.dsp.recipe import build_recipe
from distmfcc.engines.base import Capacity
from distmfcc.engines.factory import inspect_gpu, new_engine
from distmfcc.engines.helpers import Helpers
from distmfcc.errors import RunCancelled
from distmfcc.job import Job
from distmfcc.planning.resources import Abilities, Pools, Share, memory_limits
from distmfcc.planning.tasks import Task, balanced_bounds
from distmfcc.processes.forks import DECODERS, POLL_SECONDS
from distmfcc.routes.dispatch import Routes, load_gpu_route
from distmfcc.routes.read_watch import ReadWatch
from distmfcc.routes.setting import Setting
from distmfcc.routes.shard import Shard
from distmfcc.store.records import record_path
from distmfcc.store.writer import FeatureArray, RowWriter

_FILES_AT_A_TIME = 16
_OPEN_FILES = 256  # libsndfile takes a second descriptor for each
_STOPPING_SECONDS = 0.5  # what still runs by then is stuck, and writes nothing when it wakes
_CLOSING_SECONDS = 0.7


class Worker:
    """Lives as long as a job, so kernels and buffers are set up once."""

    def __init__(self, job: Job, device: str, share: Share, pools: Pools | None = None) -> None:
        """Given `pools` close with the worker."""
        self._job = job
        DECODERS.start()  # it imports while the engine starts
        if device == "gpu":
            load_gpu_route()  # before the first call that waits for CUDA's context
        name, gpu_free = inspect_gpu() if device == "gpu" else ("CPU", None)
        threads = share.threads(job.cluster, device)
        self._limits = memory_limits(job.cluster, share, gpu_free)
        self.abilities = Abilities(name, threads, self._limits.task_bytes)
        recipe = build_recipe(job.features, job.audio.sample_rate)
        capacity = Capacity(self._limits.batch_bytes)
        engine = new_engine(device, recipe, capacity, job.cluster.streams)
        self._pools = pools or Pools.start(share, job.cluster, device)
        self._setting = Setting(
            audio=job.audio,
            recipe=recipe,
            capacity=capacity,
            helpers=Helpers(self._pools.readers.apply_async, threads),
            files_at_a_time=max(1, min(_FILES_AT_A_TIME, _OPEN_FILES // threads)),
            stopping=threading.Event(),
            hang_seconds=job.cluster.hang_seconds,
            allow_failures=job.allow_failures,
            reads=ReadWatch(job.cluster.hang_seconds),
            dtype=job.store.dtype,
        )
        self._routes = Routes(self._setting, engine, self._pools, self._limits.decoded_bytes)
        self._tasks_running = self._tasks_recording = 0
        self._task_ended = threading.Condition()

    def run(self, task: Task, on_all_queued: Callable[[], None] = lambda: None) -> Effort:
        """`on_all_queued` is called when the pool has all of this task, and can take the next.

        Raises WorkerBroken, from then on, once this process can no longer use its GPU.
        """
        with self._task_ended:
            self._routes.check_can_work()
            self._tasks_running += 1
        try:
            return self._process(task, on_all_queued)
        finally:
            with self._task_ended:
                self._tasks_running -= 1
                self._task_ended.notify_all()

    def close(self) -> None:
        """Interrupts running tasks. When it returns, none of them can record itself as done."""
        with self._task_ended:
            self._setting.stopping.set()
            self._task_ended.wait_for(lambda: not self._tasks_running, _CLOSING_SECONDS)
            self._task_ended.wait_for(lambda: not self._tasks_recording)
        self._pools.close()
        self._routes.close()

    @cached_property
    def _array(self) -> FeatureArray:
        """Opened by the first task, since the store is begun only once the workers are ready."""
        return retried(partial(FeatureArray, self._job.output))

    def _process(self, task: Task, on_all_queued: Callable[[], None]) -> Effort:
        files, limits = task.files, self._limits
        clock = StageClock(self._routes.mark)
        shard = Shard(task, self._setting, RowWriter(self._array), clock)
        busy_threads = min(self.abilities.threads, shard.cost // limits.smallest_stretch_bytes)
        bounds = balanced_bounds(files, max(shard.cost // limits.stretch_bytes + 1, busy_threads))
        stretches = [np.arange(start, stop) for start, stop in pairwise(bounds)]
        queued = [
            self._pools.readers.apply_async(self._routes.take, (shard, at)) for at in stretches
        ]
        on_all_queued()
        if not self._wait(shard, queued):
            shard.errors.append(RunCancelled("A read never returned."))
            shard = Shard(task, self._setting, RowWriter(self._array), clock)
            for positions in stretches:
                self._routes.take(shard, positions, tries_gpu=False)
        self._routes.check_can_work()
        if shard.errors:
            raise shard.errors[0]
        record = replace(shard.finish(), entries=task.entries())
        path = record_path(self._job.output, task.plan_id, task.number)
        with shard.clock.timing("write"), self._recording():
            retried(partial(record.write, path), shard.check)
        on_gpu = int(shard.decoded_on_gpu[record.source].sum())
        return Effort(Counter(gpu=on_gpu, cpu=len(record.start) - on_gpu), shard.clock.seconds)

    def _wait(self, shard: Shard, queued: "list[AsyncResult[None]]") -> bool:
        """Until all have ended, or are told to. False if stuck reads keep them from it."""
        for stretch in queued:
            while not (stretch.ready() or shard.errors or self._setting.stopping.is_set()):
                stretch.wait(POLL_SECONDS)
                stuck = self._setting.reads.stuck()
                # A helper's read also holds up the thread that it helps.
                if any(each is shard for each in stuck) or 2 * len(stuck) >= self.abilities.threads:
                    return False
        deadline = time.monotonic() + _STOPPING_SECONDS
        for stretch in queued:
            stretch.wait(max(0.0, deadline - time.monotonic()))
        return True

    @contextmanager
    def _recording(self) -> Iterator[None]:
        with self._task_ended:
            self._routes.check_can_work()
            self._tasks_recording += 1
        try:
            yield
        finally:
            with self._task_ended:
                self._tasks_recording -= 1
