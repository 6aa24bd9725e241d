"""A worker's share of its host and GPU, and the memory settings that follow from it."""

from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import NamedTuple

import psutil

from distmfcc.engines.gpu.lane import GPU_BATCHES_PER_LANE
from distmfcc.errors import JobError
from distmfcc.job import ClusterOptions
from distmfcc.processes.children import usable_cores
from distmfcc.processes.forks import DECODERS

MIB = 1 << 20
SMALLEST_BATCH_BYTES = MIB // 16

_DEFAULT_BATCH_BYTES = {"gpu": 128 * MIB, "cpu": 16 * MIB}
_MAX_DEFAULT_THREADS = {"gpu": 12, "cpu": 32}  # more only wait for the GIL
_MEMORY_PER_DECODER = 1024 * MIB
_MEMORY_PER_CPU_THREAD = 256 * MIB
_FEW_THREADS = 4  # more would wait for the GIL
_WORTH_AN_ENGINE = 16 * MIB  # the decoders must first import one
_DECODED_BYTES = 32 * MIB
# On the host: a batch's bytes, its features, and as much again in tables or copies.
_BUFFERS_PER_BATCH = {"host": 3, "GPU": GPU_BATCHES_PER_LANE}

# How much of a batch a stretch's files fill. On the CPU, FLAC decodes to about twice its size.
_STRETCH_SHARES = {"gpu": 0.97, "cpu": 0.5}
_SMALLEST_GPU_STRETCH = 32  # any batch takes a GPU a few milliseconds
_TASK_BYTES_PER_THREAD = 60 * MIB  # about two seconds of decoding on the CPU
_TASK_MARGIN = 0.99  # so that a task that came out a little larger needs no extra stretch
_MAX_TASK_BYTES = {"gpu": 2048 * MIB, "cpu": 512 * MIB}
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(frozen=True)
class Share:
    """What one worker may use of its host."""

    cores: int
    memory: int

    @classmethod
    def whole_host(cls) -> "Share":
        """Or the whole container. Dask knows its memory too, but is slow to import."""
        memory = psutil.virtual_memory().total
        for path in _CONTAINER_LIMITS:
            with suppress(OSError, ValueError):  # with no limit, it says "max"
                memory = min(memory, int(Path(path).read_text()))
        return cls(len(usable_cores()), memory)

    def threads(self, options: ClusterOptions, device: str) -> int:
        by_memory = self.memory // _MEMORY_PER_CPU_THREAD if device == "cpu" else self.cores
        return options.threads or max(1, min(self.cores, by_memory, _MAX_DEFAULT_THREADS[device]))

    def decoders(self, options: ClusterOptions) -> int:
        """Processes beside a GPU: a few more than cores, as some are always waiting for it."""
        by_memory = self.memory // _MEMORY_PER_DECODER
        return options.threads or max(1, min(self.cores + self.cores // 8, by_memory))


def decoders_compute(device: str, threads: int, cost: int) -> bool:
    """Whether they compute the features of work of this cost too, not the worker's threads."""
    return device == "cpu" and threads > _FEW_THREADS and cost >= _WORTH_AN_ENGINE


class Pools(NamedTuple):
    """A worker's threads. Without a GPU, the two are one."""

    readers: ThreadPool
    decoders: ThreadPool
    """Each waits on a decoder's process."""

    @classmethod
    def start(cls, share: Share, options: ClusterOptions, device: str) -> "Pools":
        """Also starts the server that forks the decoders, which takes a while to be ready."""
        DECODERS.start()
        readers = ThreadPool(share.threads(options, device))
        is_one = device == "cpu"
        return cls(readers, readers if is_one else ThreadPool(share.decoders(options)))

    def close(self) -> None:
        """The threads end when they run out of work. None is waited for, as one may be stuck."""
        for pool in self:
            pool.close()


@dataclass(frozen=True)
class Abilities:
    """What a worker tells of itself once it is ready."""

    device_name: str
    threads: int
    task_bytes: int


@dataclass(frozen=True)
class Limits:
    batch_bytes: int
    stretch_bytes: int
    """The most of a task's files that a thread takes at a time: about a batch."""
    smallest_stretch_bytes: int
    task_bytes: int
    decoded_bytes: int
    """A batch of samples from the CPU's decoders."""


def memory_limits(options: ClusterOptions, share: Share, gpu_free: int | None) -> Limits:
    """Batches get at most half of the memory."""
    device = "cpu" if gpu_free is None else "gpu"
    threads = share.threads(options, device)
    users = {"host": (share.memory, threads)}
    if gpu_free is not None:
        users["GPU"] = (gpu_free, options.streams)
    room = {
        where: memory // (2 * _BUFFERS_PER_BATCH[where] * count)
        for where, (memory, count) in users.items()
    }
    tightest = min(room, key=room.__getitem__)
    if options.batch_mib is None:
        batch_bytes = max(SMALLEST_BATCH_BYTES, min(_DEFAULT_BATCH_BYTES[device], room[tightest]))
    else:
        batch_bytes = int(options.batch_mib * MIB)
    if batch_bytes > room[tightest]:
        memory, count = users[tightest]
        other_option = "streams" if tightest == "GPU" else "threads"
        raise JobError(
            f"cluster.batch_mib: {count} batches of {batch_bytes / MIB:g} MiB do not fit a "
            f"worker's {memory // MIB:,} MiB of {tightest} memory. Lower it to "
            f"{room[tightest] * 100 // MIB / 100:g}, or lower cluster.{other_option}."
        )
    stretch_bytes = int(batch_bytes * _STRETCH_SHARES[device])
    smallest = stretch_bytes // _SMALLEST_GPU_STRETCH if device == "gpu" else 1
    per_thread = max(stretch_bytes if device == "gpu" else 0, _TASK_BYTES_PER_THREAD)
    task_bytes = min(_MAX_TASK_BYTES[device], int(threads * per_thread * _TASK_MARGIN))
    decoded_bytes = min(batch_bytes, _DECODED_BYTES) if device == "gpu" else batch_bytes
    return Limits(batch_bytes, stretch_bytes, smallest, task_bytes, decoded_bytes)
