"""What runs inside the scheduler: it tells a run of its workers, and workers of their runs."""

from typing import Any, NamedTuple

from distributed.metrics import time

_ABANDONED_SECONDS = 120.0
_QUESTIONS_PER_SECOND = 20
_LONGEST_LEASE_SECONDS = 10


class Presence(NamedTuple):
    """A worker, as the scheduler knows it."""

    id: str
    """Of its process: a restarted worker may have the same address."""
    address: str
    ip: str
    nanny: str | None
    silent_seconds: float
    takes_tasks: bool
    """Not while it is paused, or retiring."""


class _Registry:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._runs: dict[str, tuple[str, float]] = {}

    def call_roll(self, run_id: str, client_id: str) -> list[tuple[Any, ...]]:
        now, workers = time(), self._scheduler.workers.values()
        self._runs = {run: seen for run, seen in self._runs.items() if self._is_alive(*seen)}
        self._runs[run_id] = client_id, now
        return [
            (w.server_id, w.address, w.host, w.nanny, now - w.last_seen, w.status.name == "running")
            for w in workers
        ]

    def renew(self, run_id: str) -> float:
        """The seconds until a worker should ask again, or 0 if the run is over."""
        if run_id not in self._runs or not self._is_alive(*self._runs[run_id]):
            return 0
        seconds = len(self._scheduler.workers) / _QUESTIONS_PER_SECOND
        return min(max(1, seconds), _LONGEST_LEASE_SECONDS)

    def _is_alive(self, client_id: str, last_seen: float) -> bool:
        return client_id in self._scheduler.clients and time() < last_seen + _ABANDONED_SECONDS


def install(dask_scheduler: Any) -> None:
    if "distmfcc_call_roll" not in dask_scheduler.handlers:
        registry = _Registry(dask_scheduler)
        dask_scheduler.handlers.update(
            distmfcc_call_roll=registry.call_roll, distmfcc_renew=registry.renew
        )
