"""Runs tasks: files in, rows and a done record out. The same code serves every kind of worker.

Each thread of a pool takes a stretch of a task's files along a route: it reads them, has them
decoded and computed, and writes the rows. So reading, upload, kernels, download and writing all
overlap. Tasks share the pool, and overlap too. The CPU decodes in child processes. Beside a GPU
there is one for each core, and they get small lots, so that all have some to the end.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from distmfcc.audio.batch import runs_within
from distmfcc.dsp.recipe import build_recipe
from distmfcc.engines.base import Capacity
from distmfcc.engines.factory import inspect_gpu, new_engine, starting_gpu
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.forks import DECODERS
from distmfcc.importing import without_collections
from distmfcc.job import Job
from distmfcc.plan import Task, balanced_bounds, costs
from distmfcc.profiling import Effort
from distmfcc.resources import Abilities, Pools, Share, memory_limits
from distmfcc.routes.cpu import CpuRoute
from distmfcc.routes.helpers import Helpers
from distmfcc.routes.setting import Setting
from distmfcc.routes.shared import Shard
from distmfcc.sources.clips import Positions
from distmfcc.stages import Marker, StageClock
from distmfcc.store.records import record_path
from distmfcc.store.writer import FeatureArray, RowWriter

if TYPE_CHECKING:
    from distmfcc.routes.gpu import GpuRoute

_FILES_AT_A_TIME = 16
_LOT_BYTES = 8 << 20  # of cost: a fraction of a second of MP3, and about one of Opus
_WORTH_DIVIDING = 2 << 20
_OPEN_FILES = 256  # libsndfile takes a second descriptor for each


class Worker:
    """Lives as long as a job, so kernels and buffers are set up once."""

    def __init__(self, job: Job, device: str, share: Share, pools: Pools | None = None) -> None:
        """Given `pools` close with the worker."""
        self._job = job
        DECODERS.start()  # it imports while the engine starts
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
            helpers=Helpers(self._pools.readers, threads),
            files_at_a_time=max(1, min(_FILES_AT_A_TIME, _OPEN_FILES // threads)),
            stopping=threading.Event(),
            hang_seconds=job.cluster.hang_seconds,
        )
        decoding = replace(self._setting, capacity=Capacity(self._limits.decoded_bytes))
        self._gpu_route: GpuRoute | None = None
        self._mark: Marker = nullcontext
        self._cpu_route = CpuRoute(decoding, engine)
        if isinstance(engine, GpuEngine):
            with starting_gpu(), without_collections():
                from distmfcc.routes import gpu  # it loads Numba

                self._gpu_route = gpu.GpuRoute(self._setting, engine)
            self._mark = engine.device.mark
        self._tasks_running = 0
        self._last_active = time.monotonic()
        self._task_ended = threading.Condition()

    def run(self, task: Task, on_all_queued: Callable[[], None] = lambda: None) -> Effort:
        """`on_all_queued` is called when the pool has all of this task, and can take the next."""
        with self._task_ended:
            self._setting.check_not_stopping()
            self._tasks_running += 1
        try:
            return self._process(task, on_all_queued)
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
            self._setting.stopping.set()
            self._task_ended.wait_for(lambda: self._tasks_running == 0)
        self._pools.close()
        self._cpu_route.close()

    @cached_property
    def _array(self) -> FeatureArray:
        """Opened by the first task, since the store is begun only once the workers are ready."""
        return FeatureArray(self._job.output)

    def _process(self, task: Task, on_all_queued: Callable[[], None]) -> Effort:
        files = task.files
        writer = RowWriter(self._array)
        shard = Shard(files, self._setting, writer, StageClock(self._mark))
        cost, limits = int(costs(files).sum()), self._limits
        busy_threads = min(self.abilities.threads, cost // limits.smallest_stretch_bytes)
        stretches = max(cost // limits.stretch_bytes + 1, busy_threads)
        queued = [
            self._pools.readers.apply_async(self._take_stretch, (shard, np.arange(start, stop)))
            for start, stop in pairwise(balanced_bounds(files, stretches))
        ]
        on_all_queued()
        for stretch in queued:
            stretch.get()
        record = replace(shard.finish(), entries=task.entries())
        with shard.clock.timing("write"):
            record.write(record_path(self._job.output, task.plan_id, task.number))
        on_gpu = int(shard.decoded_on_gpu[record.source].sum())
        return Effort(Counter(gpu=on_gpu, cpu=len(record.start) - on_gpu), shard.clock.seconds)

    def _take_stretch(self, shard: Shard, positions: Positions) -> None:
        self._setting.check_not_stopping()
        left = self._gpu_route.run(shard, positions) if self._gpu_route else positions
        shard.fetch_the_rest(left)
        if len(left):
            sizes = costs(shard.files.with_only(shard.files.bounds[left]))
            if self._pools.decoders is self._pools.readers or sizes.sum() < _WORTH_DIVIDING:
                self._cpu_route.run(shard, left)
            else:
                lots = [left[part] for part, _ in runs_within((sizes, _LOT_BYTES))]
                run = partial(self._cpu_route.run, shard, is_shared=False)
                self._pools.decoders.map(run, lots, 1)
        shard.let_go(positions)
