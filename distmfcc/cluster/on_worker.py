"""What runs inside a Dask worker. Dask passes `dask_worker` to functions that ask for it.

Nothing here blocks the worker's event loop, whose heartbeats show that it is alive. Errors are
returned: if they were raised, Dask would log a traceback.
"""

import asyncio
import pickle
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from dask.system import CPU_COUNT
from distributed import get_worker, secede
from distributed.system import MEMORY_LIMIT

from distmfcc.engines.gpu.detect import choose_device
from distmfcc.errors import DistmfccError, as_user_error
from distmfcc.job import Job
from distmfcc.planning.resources import Abilities, Share
from distmfcc.processes.children import usable_cores
from distmfcc.running.shared_storage import View

if TYPE_CHECKING:
    from distmfcc.running.worker import Worker

_Result = TypeVar("_Result")

_VIEW_SECONDS = 120


@dataclass(frozen=True)
class Survey:
    """A Dask worker's circumstances."""

    host: str
    cores: set[int]
    core_quota: int
    host_memory: int
    memory_limit: int | None
    device: str
    gpu_problem: str | None
    other_view: str | None


@dataclass(frozen=True)
class _Post:
    """A run's place on a worker. Pickled tasks and outcomes wait here, by their Dask key."""

    worker: "asyncio.Future[Worker]"
    tasks: dict[str, memoryview] = field(default_factory=dict)
    outcomes: dict[str, bytes] = field(default_factory=dict)


# By run and by Dask worker: a cluster can serve several jobs, and a process several workers.
_posts: dict[tuple[str, str], _Post] = {}


async def survey(wanted_device: str, view: View | None, dask_worker: Any) -> Survey:
    wanted = "cpu" if wanted_device == "cpu" else "auto"
    device, gpu_problem = await _in_thread(choose_device, wanted)
    try:
        async with asyncio.timeout(_VIEW_SECONDS):
            other_view = await _in_thread(view.difference) if view else None
    except TimeoutError:
        other_view = f"had no answer from the input or the output in {_VIEW_SECONDS} s. Check them."
    return Survey(
        host=socket.gethostname(),
        cores=usable_cores(),
        core_quota=CPU_COUNT,
        host_memory=MEMORY_LIMIT,
        memory_limit=dask_worker.memory_manager.memory_limit,
        device=device,
        gpu_problem=gpu_problem,
        other_view=other_view,
    )


async def set_up(
    run_id: str, job: Job, device: str, share: Share, dask_worker: Any
) -> Abilities | DistmfccError:
    address = dask_worker.address
    if (run_id, address) not in _posts:
        dask_worker.handlers.update(distmfcc_deliver=_deliver, distmfcc_collect=_collect)
        _posts[run_id, address] = _Post(_in_thread(new_worker, job, device, share))
        dask_worker.loop.add_callback(_tear_down_when_abandoned, run_id, dask_worker)
    try:
        return (await _posts[run_id, address].worker).abilities
    except DistmfccError as error:
        _posts.pop((run_id, address), None)
        return error


def new_worker(job: Job, device: str, share: Share) -> "Worker":
    from distmfcc.running.worker import Worker

    return Worker(job, device, share)


def run_task(run_id: str, key: str) -> None:
    """The Dask task. It does nothing on a worker that was restarted since the delivery."""
    post = _posts.get((run_id, get_worker().address))
    if post and key in post.tasks:
        outcome: object
        try:
            # Seceding frees Dask's thread, so tasks overlap even on a worker that has only one.
            outcome = post.worker.result().run(pickle.loads(post.tasks.pop(key)), secede)
        except Exception as error:
            outcome = as_user_error(error)
        post.outcomes[key] = pickle.dumps(outcome)


async def tear_down(run_id: str, dask_worker: Any) -> None:
    if post := _posts.pop((run_id, dask_worker.address), None):
        with suppress(Exception):  # `set_up` has told of it
            await _in_thread((await post.worker).close)


def _in_thread(function: Callable[..., _Result], *arguments: Any) -> asyncio.Future[_Result]:
    """A new one, which has the cores that dask-cuda chose, and may hang with no harm to Dask."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, *arguments)
    pool.shutdown(wait=False)
    return asyncio.wrap_future(future)


def _deliver(address: str, run_id: str, key: str, task: memoryview) -> bool:
    if post := _posts.get((run_id, address)):
        post.tasks[key] = task
    return post is not None


def _collect(address: str, run_id: str, key: str) -> bytes | None:
    post = _posts.get((run_id, address))
    return post.outcomes.pop(key, None) if post else None


async def _tear_down_when_abandoned(run_id: str, dask_worker: Any) -> None:
    """A client that was killed tears nothing down, and a shared cluster lives on."""
    seconds = 1
    with suppress(OSError, RuntimeError):  # the scheduler has gone, or this worker is closing
        while seconds and (run_id, dask_worker.address) in _posts:
            await asyncio.sleep(seconds)
            seconds = await dask_worker.scheduler.distmfcc_renew(run_id=run_id)
    await tear_down(run_id, dask_worker)
