"""How busy one coordinator keeps many workers: `python -m benchmarks.scaling`. A simulation.

The coordinator, its crew, the scheduler and Dask's workers are real, and speak TCP on loopback. The
listing is made up, and a worker only sleeps for a shard's time and links a done record into place.
"""

import argparse
import asyncio
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import dask
import distributed
import numpy as np
import psutil

from distmfcc.basics.packed import Packed
from distmfcc.basics.profiling import Effort
from distmfcc.cluster import on_worker
from distmfcc.cluster.dask_crew import DaskCrew
from distmfcc.dsp.moments import sums_width
from distmfcc.dsp.recipe import build_recipe
from distmfcc.errors import RunCancelled
from distmfcc.job import Job
from distmfcc.planning import order as orders
from distmfcc.planning.resources import Abilities
from distmfcc.planning.tasks import FILE_COST_BYTES, Plan, Task, divide
from distmfcc.running.coordinator import coordinate
from distmfcc.running.crew import Done, Line
from distmfcc.sources.clips import Clips, Files, Positions
from distmfcc.sources.listing import Listing
from distmfcc.store.records import DoneRecord, record_path

_FILE_BYTES, _FILE_SAMPLES, _FILE_FRAMES = 210_000, 198_400, 1240  # LibriSpeech's average
_FOLDER = b"/mnt/shared/corpora/LibriSpeech/train-other-500/"
_ID = b"1234/123456/1234-123456-"
_LOOPBACK: dict[str, Any] = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}


class Case(NamedTuple):
    name: str
    device: str
    files: int
    seconds: float
    shards: int
    """For each worker."""

    @property
    def task_bytes(self) -> int:
        return self.files * (_FILE_BYTES + FILE_COST_BYTES)


CASES = {
    "cpu": Case("CPU", "cpu", 275, 2.0, 16),
    "disk": Case("GPU, from a 2.2 GB/s disk", "gpu", 7300, 0.7, 16),
    "ram": Case("GPU, from RAM", "gpu", 7300, 0.1, 16),
}


class _Sleeper:
    """Its shards take their turns on one device, which goes on while Python waits for a core."""

    def __init__(self, case: Case, job: Job) -> None:
        self.abilities = Abilities("simulated", 1, case.task_bytes)
        self._case, self._job = case, job
        self._lock, self._free_at = threading.Lock(), 0.0

    def run(self, task: Task, on_all_queued: Callable[[], None]) -> Effort:
        on_all_queued()
        with self._lock:
            seconds = self._case.seconds * len(task.files) / self._case.files
            end = self._free_at = max(self._free_at, time.monotonic()) + seconds
        path = record_path(self._job.output, task.plan_id, task.number)
        assert isinstance(path, Path)
        time.sleep(max(0, end - time.monotonic()))
        path.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            os.link(path.parents[2] / f"record-of-{len(task.files)}", path)
        return Effort()

    def close(self) -> None:
        pass


class _TimedCrew(DaskCrew):
    """From the first task to the last result. It then stops the run: there are no rows to index."""

    processes: list[list[psutil.Process]]
    spent: Any

    def run(self, tasks: Iterator[Task], line: Line) -> Iterator[Done]:
        before = self._clocks()
        yield from super().run(tasks, line)
        self.spent = self._clocks() - before
        raise RunCancelled

    def _clocks(self) -> Any:
        cpu = [sum(sum(each.cpu_times()[:2]) for each in group) for group in self.processes]
        machine = psutil.cpu_times()
        others = sum(machine) - machine.idle - machine.iowait - sum(cpu)
        return np.array([time.monotonic(), others, *cpu])


def _listing(count: int) -> Listing:
    digits = (np.arange(count)[:, None] // 10 ** np.arange(7, -1, -1) % 10 + 48).astype(np.uint8)

    def numbered(prefix: bytes) -> Packed:
        text = np.tile(np.frombuffer(prefix + b"00000000.flac\0", np.uint8), (count, 1))
        text[:, len(prefix) : len(prefix) + 8] = digits
        return Packed(text.tobytes(), np.arange(count + 1) * text.shape[1])

    sizes, zeros, whole = np.full(count, _FILE_BYTES), np.zeros(count, np.uint8), np.full(count, -1)
    files = Files(numbered(_FOLDER + _ID), sizes, zeros, whole, zeros > 0, np.arange(count + 1))
    clips = Clips(numbered(_ID), {}, {}, files, np.ones(count, np.int64), np.arange(count), True)
    return Listing(clips, Counter(), ["folder"], {})


def _write_records(job: Job, clips: Clips, parts: list[Positions], folder: Path) -> None:
    """One for each size of task."""
    width = sums_width(build_recipe(job.features, job.audio.sample_rate).dims)
    for count, part in {len(part): part for part in parts}.items():
        every, entries = np.arange(count), Plan("", clips, [part]).task(0).entries()
        sums = np.random.default_rng(0).random((count, width))
        lengths, samples = np.full(count, _FILE_FRAMES), np.full(count, _FILE_SAMPLES)
        record = DoneRecord(every, every * _FILE_FRAMES, lengths, samples, sums, {}, entries)
        record.write(folder / f"record-of-{count}")


def _measure(name: str, workers: int, work: Path | None) -> str:
    case = CASES[name]
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=work)))

        def start(count: int) -> psutil.Popen:
            code = (
                f"from benchmarks.scaling import serve; serve({name!r}, {str(folder)!r}, {count})"
            )
            process = psutil.Popen([sys.executable, "-c", code], stdin=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.kill)
            return process

        scheduler = start(0)
        counts = [len(part) for part in np.array_split(np.arange(workers), min(workers, 4))]
        hosts = [start(count) for count in counts]
        job = Job(input=folder, output=folder / "out", cluster={"device": case.device})
        listing = _listing(workers * case.shards * case.files)
        with patch.object(orders, "list_input", return_value=listing):
            order = orders.accept(job, True, lambda device: None)
        _write_records(job, listing.clips, divide(order.files, workers, case.task_bytes)[0], folder)
        client = distributed.Client(scheduler_file=str(folder / "address"), set_as_default=False)
        stack.enter_context(client).wait_for_workers(workers, timeout=300)
        crew = _TimedCrew(order, client, is_own_cluster=False)
        crew.processes = [[psutil.Process()], [scheduler], [*hosts]]
        said: list[str] = []
        with suppress(RunCancelled):
            coordinate(order, crew, Line(said.append, threading.Event()), lambda progress: None)
    assert len(said) == 1, said
    seconds, others, *cpu = crew.spent
    shards = workers * case.shards
    cells = [case.name, workers, f"{case.seconds:g}", f"{workers / case.seconds:.0f}"]
    cells += [f"{shards / seconds:.0f}", f"{case.shards * case.seconds / seconds:.0%}"]
    cells += [" / ".join(f"{1000 * each / shards:.1f}" for each in cpu)]
    return _row([*cells, f"{max(0, others) / seconds:.1f}"])


def serve(name: str, folder: str, workers: int) -> None:
    """Some workers in one process, or with none the scheduler."""
    case, address = CASES[name], f"{folder}/address"

    async def run() -> None:
        if not workers:
            await distributed.Scheduler(port=0, scheduler_file=address, **_LOOPBACK)
        for _ in range(workers):
            await distributed.Worker(
                scheduler_file=address, nthreads=1, local_directory=folder, **_LOOPBACK
            )
        await asyncio.Event().wait()

    logging.getLogger("distributed").setLevel(logging.ERROR)
    # What each worker does to watch itself would be spread over many machines.
    settings = {"worker.profile.enabled": False, "admin.tick.interval": "1s"}
    settings |= {"worker.memory.monitor-interval": "10s", "admin.system-monitor.interval": "10s"}
    with (
        dask.config.set({f"distributed.{k}": v for k, v in settings.items()}),
        patch.object(on_worker, "new_worker", lambda job, *_: _Sleeper(case, job)),
        patch.object(on_worker, "choose_device", return_value=(case.device, None)),
    ):
        asyncio.run(run())


def _row(cells: list[Any]) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", metavar="CASE:WORKERS", help=f"of {', '.join(CASES)}")
    parser.add_argument("--work", type=Path, help="where the done records go")
    options = parser.parse_args()
    heads = ["Worker", "Workers", "Seconds a shard", "Shards a second: wanted", "Done", "Busy"]
    heads += ["CPU ms a shard: coordinator / scheduler / worker", "Cores that other programs took"]
    print(_row(heads), _row(["---"] * len(heads)), sep="\n")
    for run in options.runs or ["cpu:64", "disk:64", "ram:8", "ram:64"]:
        name, _, workers = run.partition(":")
        print(_measure(name, int(workers or 64), options.work), flush=True)


if __name__ == "__main__":
    main()
