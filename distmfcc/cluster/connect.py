"""Starts a cluster on this machine, or joins a running one."""

import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster
from distributed.system import MEMORY_LIMIT

from distmfcc.cluster import tls  # noqa: F401 (importing it is enough)
from distmfcc.cluster.nursery import ENVIRONMENT
from distmfcc.errors import JobError
from distmfcc.job import ClusterOptions

__all__ = ["Client", "connect"]

_LOOPBACK = "127.0.0.1"
_MEMORY_PER_CPU_WORKER = 1 << 30
_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 10
_STARTS = 3

_SETTINGS = {
    **{f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in ENVIRONMENT.items()},
    # Tasks leave no results to spill, so a paused worker would never resume.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # Every core is decoding, so Dask's checks on itself are made rarer.
    "distributed.worker.profile.enabled": False,
    "distributed.worker.memory.monitor-interval": "500ms",
    "distributed.admin.tick.interval": "500ms",
    # A frozen worker is restarted after so long, since it may be the only one.
    "distributed.scheduler.worker-ttl": "60s",
}


@contextmanager
def connect(options: ClusterOptions, device: str | None) -> Iterator[Client]:
    """Starts a cluster for `device`, or with none joins the one that the options name.

    Starting one changes this process's environment, and imports its main module again.
    """
    with ExitStack() as stack:
        target: Any = options.scheduler
        _check_certificates(None if device else options.scheduler)
        if device:
            stack.enter_context(dask.config.set(_SETTINGS))
            scratch = stack.enter_context(
                tempfile.TemporaryDirectory(prefix="distmfcc-", ignore_cleanup_errors=True)
            )
            paths, target = sys.path.copy(), _start(options, device, scratch)
            # Dask adds its folders. Removing them as it closes derails other threads' imports.
            sys.path[:] = paths
            stack.callback(_close, target)
        try:
            client = Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, RuntimeError, TypeError) as error:
            raise JobError(
                f"cluster.scheduler: cannot join {options.scheduler}: {_cause(error)}. Check that "
                "the scheduler runs there, and write its address as tcp://HOST:PORT, or as "
                "tls://HOST:PORT if it uses TLS with certificates of the same authority."
            ) from error
        stack.callback(_close, client)
        yield client


def _check_certificates(address: str | None) -> None:
    """Dask's own errors name neither the setting nor the file."""
    setting = "distributed.comm.require-encryption"
    if address and address.startswith("tls://"):
        reason = f"cluster.scheduler: {address} uses TLS"
    elif dask.config.get(setting):
        reason = f"cluster: Dask's setting {setting} asks for TLS"
    else:
        return
    roles = ["client"] if address else ["client", "scheduler", "worker"]
    needed = ["ca-file", *(f"{role}.cert" for role in roles)]
    for name in [*needed, *(f"{role}.key" for role in roles)]:  # a key may be in its certificate
        path = dask.config.get(f"distributed.comm.tls.{name}")
        variable = "DASK_DISTRIBUTED__COMM__TLS__" + name.upper().replace(".", "__")
        if not os.access(path, os.R_OK) if path else name in needed:
            problem = f"is {path}, which cannot be read" if path else "is not set"
            raise JobError(
                f"{reason}, but distributed.comm.tls.{name} {problem}. Give the file in Dask's "
                f"configuration, or in {variable.replace('-', '_')}."
            )


def _cause(error: BaseException) -> str:
    """Dask's own error may hide the one that matters, such as a refused certificate."""
    return f"{error} ({error.__cause__})" if str(error.__cause__ or "") else str(error)


def _start(options: ClusterOptions, device: str, scratch: str) -> Any:
    # Dask serves HTTP even with no dashboard, and by default on every interface.
    host, _, port = (options.dashboard or "0").rpartition(":")
    http = {
        "dashboard": bool(options.dashboard),
        "dashboard_address": f"{host or _LOOPBACK}:{port}",
    }
    common: dict[str, Any] = {
        "host": _LOOPBACK,
        "dashboard_address": None,
        "scheduler_kwargs": http,
        "threads_per_worker": 1,
        "local_directory": scratch,
        "silence_logs": logging.CRITICAL,
    }
    try:
        for _ in range(_STARTS - 1):
            with suppress(RuntimeError):  # one worker that dies now takes the cluster with it
                return _new_cluster(options, device, common)
        return _new_cluster(options, device, common)
    except Exception as error:  # Dask, NVML and the system each have their own kinds
        raise JobError(
            f"The {device.upper()} cluster did not start: {type(error).__name__}: "
            f"{_cause(error)}. `distmfcc doctor` shows the set-up."
        ) from error


def _new_cluster(options: ClusterOptions, device: str, common: dict[str, Any]) -> Any:
    if device == "gpu":
        from dask_cuda import LocalCUDACluster

        return LocalCUDACluster(n_workers=options.workers, device_memory_limit=None, **common)
    by_cores = CPU_COUNT // (options.threads or 1)
    workers = options.workers or max(1, min(by_cores, MEMORY_LIMIT // _MEMORY_PER_CPU_WORKER))
    return LocalCluster(n_workers=workers, memory_limit=MEMORY_LIMIT // workers, **common)


def _close(closable: Any) -> None:
    """Closing can hang after a worker was killed."""
    with suppress(TimeoutError):
        closable.close(timeout=_CLOSE_SECONDS)
