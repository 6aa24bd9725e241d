"""A run's calls to the scheduler and the workers. They wait on the client's loop, never on ours."""

import asyncio
import pickle
import pkgutil
import platform
import uuid
from collections import defaultdict
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client
from distributed.protocol.serialize import to_serialize

from distmfcc.cluster import on_worker, registry
from distmfcc.cluster.registry import Presence
from distmfcc.errors import JobError, RunError
from distmfcc.planning.tasks import Task
from distmfcc.version import __version__

Call = Future[Any]

_SCHEDULER_SECONDS = 15.0
_DIRECT_SECONDS = 5.0
# With the standard library's `resolve_name`, asking for it needs none of our code.
_VERSION = "distmfcc:__version__"


class Calls:
    def __init__(self, client: Client) -> None:
        self._client: Any = client
        self.run_id = uuid.uuid4().hex
        self._open: set[Call] = set()
        self._answers = SimpleQueue[tuple[Callable[[Any], None], Call]]()
        self._direct: set[str] = set()
        self._deliveries = defaultdict[str, asyncio.Lock](asyncio.Lock)

    def make(self, call: Coroutine[Any, Any, Any], then: Callable[[Any], None]) -> Call:
        """`take_answers` gives `then` the result or the exception, unless the call is cancelled."""
        try:
            self._check_client()
            future = asyncio.run_coroutine_threadsafe(call, self._client.loop.asyncio_loop)
        except BaseException:
            call.close()
            raise
        self._open.add(future)
        future.add_done_callback(lambda _: self._answers.put((then, future)))
        return future

    def take_answers(self, seconds: float) -> None:
        """Waits so long for the first."""
        with suppress(Empty):
            while True:
                then, future = self._answers.get(timeout=seconds)
                self._check_client()
                self._open.discard(future)
                seconds = 0
                if not future.cancelled():
                    then(future.exception() or future.result())
        self._check_client()

    def hang_up(self, workers: dict[str, bool], seconds: float) -> None:
        """Tears the workers down, and waits for those that are said to answer."""
        for future in self._open:
            future.cancel()
        with suppress(RunError, RuntimeError):  # the cluster may be what went wrong
            calls = {at: self.make(self.tear_down(at), lambda _: None) for at in workers}
            wait([calls[at] for at, answers in workers.items() if answers], seconds)

    async def open_registry(self, checks_version: bool) -> None:
        """The scheduler also unpickles every task, so it needs the package."""
        on_scheduler = self._client.run_on_scheduler
        async with asyncio.timeout(2 * _SCHEDULER_SECONDS):
            if checks_version and (odd := await _odd_version(on_scheduler)):
                raise JobError(f"cluster.scheduler: the scheduler {odd}")
            await on_scheduler(registry.install)

    async def call_roll(self) -> list[Presence]:
        """It asks twice, as the first time may run out while this process is suspended."""
        for _ in range(2):
            with suppress(TimeoutError):
                async with asyncio.timeout(_SCHEDULER_SECONDS):
                    roll = await self._client.scheduler.distmfcc_call_roll(
                        run_id=self.run_id, client_id=self._client.id
                    )
                if roll is None:
                    raise OSError("it was restarted")
                return [Presence(*each) for each in roll]
        raise OSError(f"it has not answered for {2 * _SCHEDULER_SECONDS:g} s")

    async def run(self, address: str, function: Any, *arguments: Any) -> Any:
        return (await self._client.run(function, *arguments, workers=[address]))[address]

    async def introduce(self, address: str) -> tuple[str, str | None]:
        """A worker's host, and what is wrong with its distmfcc."""
        odd = await _odd_version(lambda *call: self.run(address, *call))
        return await self.run(address, platform.node), odd

    async def try_direct(self, worker: Presence) -> None:
        """Until this succeeds, tasks pass through the scheduler: its port may be the only one."""
        self._direct.discard(worker.address)
        async with asyncio.timeout(_DIRECT_SECONDS):
            if (await self._client.rpc(worker.address).identity())["id"] == worker.id:
                self._direct.add(worker.address)

    async def attempt(self, address: str, task: Task) -> Any:
        """Returns its effort or error, or None if it or the set-up was lost.

        The scheduler gets only a key. The outcome does not come by `gather`, which joins
        requests, so that one silent worker would hold up the outcomes of the others.
        """
        key = f"shard-{task.number}-{uuid.uuid4().hex}"
        if not await self._deliver(address, key, task):
            return None
        # It is pinned to its worker, since the scheduler counts a seceded task as no load.
        future = self._client.submit(
            on_worker.run_task, self.run_id, key, key=key, workers=[address]
        )
        try:
            await future.exception()
            if future.cancelled():
                return None
        finally:
            future.release()
        outcome = await self._send(address, "distmfcc_collect", key=key)
        return outcome and pickle.loads(outcome)

    async def tear_down(self, address: str) -> None:
        await self.run(address, on_worker.tear_down, self.run_id)

    async def restart(self, address: str) -> None:
        await self._client.restart_workers([address])

    async def _deliver(self, address: str, key: str, task: Task) -> Any:
        """One at a time to each worker, so that all get their first task before any its last."""
        async with self._deliveries[address]:
            pickled = to_serialize(memoryview(pickle.dumps(task, protocol=5)))  # sent with no copy
            return await self._send(address, "distmfcc_deliver", key=key, task=pickled)

    async def _send(self, address: str, handler: str, **message: Any) -> Any:
        message |= {"address": address, "run_id": self.run_id}
        if address in self._direct:
            return await getattr(self._client.rpc(address), handler)(**message)
        return await self._client.scheduler.proxy(msg=message | {"op": handler}, worker=address)

    def _check_client(self) -> None:
        if (status := self._client.status) != "running":
            raise unreachable(
                "it has gone" if status == "connecting" else f"the client is {status}"
            )


def unreachable(cause: object) -> RunError:
    return RunError(
        f"The scheduler cannot be reached: {cause}. Keep the cluster and its client open "
        "until the job ends, and run the same job again to go on from here."
    )


async def _odd_version(run: Callable[..., Any]) -> str | None:
    try:
        found = await run(pkgutil.resolve_name, _VERSION)
    except (ImportError, AttributeError) as error:
        return f"has no distmfcc ({error}). Install {__version__} there."
    return None if found == __version__ else f"has distmfcc {found}. Install {__version__} there."
