"""A GPU that runs out of memory, or breaks, in the middle of a job."""

import gc
import os
import sys
import threading
import weakref
from collections import Counter

import numpy as np
import pytest

from distmfcc import RunError
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.errors import WorkerBroken
from distmfcc.routes import shard, shrinking
from distmfcc.running import worker
from distmfcc.store import layout
from tests.host.device import HostStream
from tests.support import assert_same_bits, encode, put, run_job, run_python, speech
from tests.test_archives import write_parquet
from tests.test_segments import kaldi_folder

KIB = 1 << 10
CLUSTER = {"batch_mib": 0.5, "threads": 2, "streams": 2}


class Ticket:
    pass


class Rationed:
    """Gives a device little memory of one kind, from the job's first task on."""

    def __init__(self, monkeypatch, place):
        self.limits, self.used, self.refusals = {}, Counter(), 0
        self._is_card, self._lock = place == "gpu", threading.RLock()
        if self._is_card:
            from distmfcc.engines.gpu.card import Card as kind
        else:
            kind = type(place)
        real = {name: getattr(kind, name) for name in ("allocate", "allocate_pinned", "pin")}
        self._allocate, run = real["allocate"], worker.Worker.run
        self.sizes, resize = [], GpuEngine.resize
        self._has_begun = False

        def allocate(device, size):
            ticket = self._take(device, "device", size)
            memory = real["allocate"](device, size)
            if self._is_card:
                memory.owner = memory.owner, ticket
            else:
                weakref.finalize(memory, id, ticket)
            return memory

        def pin(device, array):
            weakref.finalize(array, id, self._take(device, "pinned", len(array)))
            real["pin"](device, array)

        def allocate_pinned(device, size):
            pin(device, array := real["allocate_pinned"](device, size))
            return array

        def begin(*given):
            self._has_begun = True
            return run(*given)

        monkeypatch.setattr(kind, "allocate", allocate)
        monkeypatch.setattr(kind, "pin", pin)
        if not self._is_card:  # a card's own calls `pin`
            monkeypatch.setattr(kind, "allocate_pinned", allocate_pinned)
        monkeypatch.setattr(worker.Worker, "run", begin)
        monkeypatch.setattr(
            GpuEngine, "resize", lambda *given: (self.sizes.append(given[1:]), resize(*given))
        )

    def _take(self, device, kind, size):
        ticket = Ticket()
        with self._lock:
            if not self._has_begun:
                return ticket
            if self.used[kind] + size > self.limits.get(kind, sys.maxsize):
                self.refusals += 1
                if self._is_card:
                    self._allocate(device, 1 << 44)  # for CUDA's own error
                raise MemoryError("out of memory")
            self.used[kind] += size
        weakref.finalize(ticket, self._give_back, kind, size)
        return ticket

    def _give_back(self, kind, size):
        with self._lock:
            self.used[kind] -= size


@pytest.fixture(params=["host", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    return request.getfixturevalue("host_device") if request.param == "host" else "gpu"


def write_input(folder, kind):
    """About 400 KB of samples."""
    clips = [speech(24_000 + n, 9000 * n) for n in range(8)]
    long = np.concatenate(clips)
    if kind == "sections":
        segments = [(f"s{n}", "a", 24_000 * n, 24_000 * n + 23_000) for n in range(8)]
        return kaldi_folder(folder, {"a": encode(long)}, segments)
    if kind == "rows":
        folder.mkdir()
        return write_parquet(folder / "a.parquet", {"audio": list(map(encode, clips))})
    container = "AIFF" if kind.endswith("on the CPU") else "WAV"
    for number, clip in enumerate([long] if kind.startswith("long") else clips):
        put(folder / f"{number}.{container.lower()}", encode(clip, container))
    return folder


@pytest.mark.parametrize(
    ("kind", "scarce"),
    [
        ("files", "device"),
        ("rows", "pinned"),
        ("sections", "device"),
        ("files on the CPU", "pinned"),
        ("long", "device"),
        ("long on the CPU", "device"),
    ],
)
def test_lack_of_memory_shrinks_the_batches(tmp_path, place, run_on, monkeypatch, kind, scarce):
    monkeypatch.setattr(shard, "_SEGMENTED_BYTES", 0)
    source = write_input(tmp_path / "in", kind)
    usual, expected = run_on(place, source, tmp_path / "usual", CLUSTER)
    rationed = Rationed(monkeypatch, place)
    rationed.limits[scarce] = 350 * KIB
    report, store = run_on(place, source, tmp_path / "short", CLUSTER)
    assert rationed.refusals
    assert rationed.sizes[0] == (512 * KIB, 1)
    assert (report.failures, store.ids) == ({}, expected.ids)
    assert report.decoded_on == usual.decoded_on
    for actual, wanted in zip(store, expected, strict=True):
        assert_same_bits(actual, wanted)
    assert_same_bits(store.mean, expected.mean)


def test_a_long_recording_is_stored_once_if_memory_runs_out_between_its_channels(
    tmp_path, place, run_on, monkeypatch
):
    source = put(tmp_path / "a.wav", encode(np.c_[speech(20_000), speech(20_000, 9)]))
    options = {"cluster": {"batch_mib": 0.07, "streams": 2}, "audio": {"channel": "each"}}
    _, expected = run_on(place, source, tmp_path / "usual", **options)
    rationed, lease, leases = Rationed(monkeypatch, place), worker.FeatureArray.lease, []
    finish = GpuEngine.finish

    def starved_once(engine, *given):
        if len(leases) == 2 and not rationed.refusals:
            rationed.limits["device"] = 0
            try:
                engine.device.allocate(1)
            finally:
                rationed.limits.clear()
        return finish(engine, *given)

    monkeypatch.setattr(GpuEngine, "finish", starved_once)
    monkeypatch.setattr(worker.FeatureArray, "lease", lambda *at: leases.append(1) or lease(*at))
    _, store = run_on(place, source, tmp_path / "short", **options)
    assert (rationed.refusals, len(leases), store.ids) == (1, 4, expected.ids)
    assert_same_bits(np.concatenate(list(store)), np.concatenate(list(expected)))


def test_no_memory_at_all_stops_the_run(tmp_path, place, run_on, monkeypatch):
    source, rationed = put(tmp_path / "a.wav", encode(speech(999))), Rationed(monkeypatch, place)
    rationed.limits["device"] = 0
    with pytest.raises(RunError, match=r"no memory for even the smallest batch.*out of memory"):
        run_on(place, source, tmp_path / "out", {"hang_seconds": 0.5, "batch_mib": 0.1})
    assert rationed.sizes[-1] == (64 * KIB, 1)


@pytest.mark.parametrize("container", ["WAV", "AIFF"])
def test_a_failed_run_gives_its_buffers_back(tmp_path, place, run_on, monkeypatch, container):
    def fail(*_):
        held.update(rationed.used)
        raise RunError("the disk is full")

    source = put(tmp_path / "a.wav", encode(speech(999), container))
    rationed, held = Rationed(monkeypatch, place), {}
    monkeypatch.setattr(shard.Shard, "store", fail)
    with pytest.raises(RunError) as kept:
        run_on(place, source, tmp_path / "out")
    assert str(kept.value) == "the disk is full"
    assert min(held["device"], held["pinned"]) > 0
    assert rationed.used == {"device": 0, "pinned": 0}


def test_batches_grow_again_when_memory_is_back(tmp_path, place, run_on, monkeypatch):
    for name in "abc":
        put(tmp_path / f"in/{name}.wav", encode(speech(20_000)))
    rationed, resize = Rationed(monkeypatch, place), GpuEngine.resize
    rationed.limits["device"] = 0
    monkeypatch.setattr(GpuEngine, "resize", lambda *at: (rationed.limits.clear(), resize(*at)))
    monkeypatch.setattr(shrinking, "_CALM_SECONDS", 0)
    cluster = {"threads": 1, "streams": 1, "batch_mib": 0.125}
    assert run_on(place, tmp_path / "in", tmp_path / "out", cluster)[0].clips == 3
    assert rationed.sizes == [(64 * KIB, 1), (128 * KIB, 1)]


@pytest.mark.parametrize("container", ["WAV", "AIFF"])
def test_a_sticky_error_breaks_the_worker(tmp_path, host_device, run_on, monkeypatch, container):
    def fail(stream):
        raise RuntimeError("cudaErrorIllegalAddress")

    def run_and_stop(*given):
        """A crew would go on in another process."""
        calls.append(given)
        try:
            return run(*given)
        except WorkerBroken as error:
            raise RunError(f"broken: {error}") from None

    run, calls = worker.Worker.run, []
    monkeypatch.setattr(worker.Worker, "run", run_and_stop)
    source = put(tmp_path / "a.wav", encode(speech(999), container))
    with monkeypatch.context() as patch:
        patch.setattr(HostStream, "wait", lambda stream: fail(stream) if calls else None)
        with pytest.raises(RunError, match="unexpected error"):  # the context still works
            run_on(host_device, source, tmp_path / "out")
        calls.clear()
        patch.setattr(host_device, "lasting_fault", str)
        with pytest.raises(RunError, match=r"broken: .*its GPU: cudaErrorIllegalAddress"):
            run_on(host_device, source, tmp_path / "out")
    with pytest.raises(WorkerBroken):
        run(*calls[0])
    assert not list((tmp_path / "out" / layout.WORK).glob("*.npz"))
    assert run_on(host_device, source, tmp_path / "out")[0].clips == 1


BREAKING = """
import sys, cupy, distmfcc
from distmfcc.errors import WorkerBroken
from distmfcc.running.worker import Worker

stray = cupy.RawKernel('extern "C" __global__ void stray(long at) { *(int*)at = 1; }', "stray")
run, calls = Worker.run, []

def run_after_a_stray_write(*given):
    if not calls:
        stray((1,), (1,), (8,))
        try:
            cupy.cuda.Device().synchronize()
        except RuntimeError:
            pass
    calls.append(given)
    try:
        return run(*given)
    except WorkerBroken as error:  # or the crew would go on in another process
        raise distmfcc.RunError(str(error)) from None

Worker.run = run_after_a_stray_write
job = distmfcc.Job(input=sys.argv[1], output=sys.argv[2], cluster={"device": "gpu"})
for work in (distmfcc.submit(job).result, lambda: run(*calls[0]), lambda: calls[0][0].close()):
    try:
        print(work())
    except distmfcc.RunError as error:
        print(error)
"""


@pytest.mark.gpu
@pytest.mark.parametrize("container", ["FLAC", "AIFF"])
def test_an_illegal_address_on_a_card_breaks_the_worker(tmp_path, container):
    source = put(tmp_path / "a.wav", encode(speech(9999), container))
    done = run_python("-c", BREAKING, source, tmp_path / "out")
    assert done.stdout.count("no longer use its GPU: cudaErrorIllegalAddress") == 2, done.stderr
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "None")
    assert not list((tmp_path / "out" / layout.WORK).glob("*.npz"))


@pytest.mark.gpu
@pytest.mark.skipif(not os.environ.get("DISTMFCC_HOG_GPU"), reason="set DISTMFCC_HOG_GPU=1")
def test_a_job_beside_a_hog_of_the_whole_card(tmp_path, monkeypatch):
    """It leaves 48 MiB, which starves all else that runs on the card."""
    import cupy

    for number in range(24):
        container = "AIFF" if number % 6 == 0 else "FLAC"
        samples = speech(40_000_000 if number < 2 else 2_000_000, 999 * number)
        put(tmp_path / f"in/{number}.{container.lower()}", encode(samples, container))
    cluster = {"device": "gpu", "threads": 4}
    _, expected = run_job(tmp_path / "in", tmp_path / "usual", cluster=cluster)
    rationed, run, held, once = (
        Rationed(monkeypatch, "gpu"),
        worker.Worker.run,
        [],
        threading.Lock(),
    )

    gc.collect()

    def run_beside_a_hog(*given):
        with once:
            if not held:
                spared, size = cupy.cuda.Memory(48 << 20), 1 << 36
                while size >= 2 << 20:
                    try:
                        held.append(cupy.cuda.Memory(size))
                    except cupy.cuda.runtime.CUDARuntimeError:
                        size //= 2
                del spared
        return run(*given)

    monkeypatch.setattr(worker.Worker, "run", run_beside_a_hog)
    try:
        report, store = run_job(tmp_path / "in", tmp_path / "hogged", cluster=cluster)
    finally:
        held.clear()
    assert rationed.sizes
    assert (report.failures, store.ids) == ({}, expected.ids)
    for actual, wanted in zip(store, expected, strict=True):
        assert_same_bits(actual, wanted)
