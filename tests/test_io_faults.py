"""Reads and writes that fail for a while or for good, and tasks that must stop."""

import errno
import os
import sys
import threading

import pytest

import distmfcc
from distmfcc import RunCancelled, RunError
from distmfcc.basics import retries
from distmfcc.errors import JobError
from distmfcc.routes import decoder_process
from distmfcc.running import worker
from distmfcc.sources.archives import parquet_audio
from distmfcc.store import disk, layout, writer
from tests.bad_reads import bad_reads, spoil, times_met  # noqa: F401
from tests.processes import wait_for
from tests.support import (
    assert_holds,
    assert_same_bits,
    encode,
    put,
    run_job,
    run_python,
    speech,
    write_corpus,
)
from tests.test_archives import write_parquet

pytestmark = pytest.mark.usefixtures("bad_reads")

CLIP = speech(9000)


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(retries, "WAITS", (0.001,) * len(retries.WAITS))


def failing(monkeypatch, owner, name, number, times, after_call=False):
    """Its first calls raise. Returns a list with an item for each call."""
    real, calls = getattr(owner, name), []

    def call(*given, **named):
        calls.append(given)
        if len(calls) > times:
            return real(*given, **named)
        if after_call:
            real(*given, **named)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(owner, name, call)
    return calls


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EAGAIN])
def test_a_read_is_tried_again(tmp_path, number):
    corpus = write_corpus(tmp_path / "in", 4)
    # Beyond what the run's last try of failed clips would mend.
    spoil(victim := tmp_path / "in" / list(corpus)[1], "error", number, times=3)
    assert_holds(run_job(tmp_path / "in", tmp_path / "out")[1], corpus)
    assert times_met(victim) > 3


@pytest.mark.parametrize(
    ("container", "subtype"),
    [
        ("FLAC", "PCM_16"),
        ("WAV", "IMA_ADPCM"),
        ("AIFF", "PCM_16"),
        ("OGG", "VORBIS"),
        ("MP3", "MPEG_LAYER_III"),
    ],
)
def test_an_error_inside_a_library_is_not_taken_for_damage(tmp_path, capfd, container, subtype):
    is_read_at_once = container in ("WAV", "AIFF")  # unless it is long
    content = encode(speech(2_200_000 if is_read_at_once else 60_000), container, subtype)
    for name, times in {"good": 0, "passing": 3, "staying": 10**9}.items():
        path = put(tmp_path / f"in/{name}.wav", content)
        spoil(path, "error", errno.EIO, offset=len(content) // 2, times=times)
    _, store = run_job(tmp_path / "in", tmp_path / "out")
    assert store.ids == ["good.wav", "passing.wav"]
    assert store.failures["staying.wav"].startswith("cannot be read: Input/output error")
    assert_same_bits(store[1], store[0])
    assert "Traceback" not in capfd.readouterr().err


def test_a_network_that_stays_away_blames_no_clip(tmp_path):
    spoil(victim := put(tmp_path / "a.wav", encode(CLIP)), "error", errno.ECONNRESET)
    with pytest.raises(RunError, match=r"Cannot read .*a\.wav: Connection reset"):
        run_job(victim, tmp_path / "out")
    assert times_met(victim) == 1 + len(retries.WAITS)


@pytest.mark.parametrize("times", [3, 99])
def test_a_parquet_file_is_tried_again(tmp_path, monkeypatch, times):
    write_corpus(tmp_path / "in", 1)
    write_parquet(tmp_path / "in/p.parquet", {"audio": [encode(CLIP)] * 2})
    failing(monkeypatch, parquet_audio, "whole_dictionary", errno.EIO, times)
    inputs = [tmp_path / "in/p.parquet", tmp_path / "in/speaker0"]
    report, _ = run_job(inputs, tmp_path / "out")
    reasons = [reason.partition(". ")[0] for reason in report.failures.values()]
    assert reasons == ["cannot be read: Input/output error"] * (0 if times == 3 else 2)
    assert report.clips == 3 - len(reasons)


def test_starting_a_decoder_is_tried_again(tmp_path, monkeypatch):
    source = put(tmp_path / "a.wav", encode(CLIP))
    failing(monkeypatch, decoder_process, "Fork", errno.EMFILE, 7)
    with pytest.raises(RunError, match="cannot start: Too many open files"):
        run_job(source, tmp_path / "out")
    assert_holds(run_job(source, tmp_path / "out")[1], {"a.wav": CLIP})


ON_THE_HOST = """
import pathlib, sys
from distmfcc.running import worker
from distmfcc.engines.gpu.streams import GpuEngine
from tests.host.device import HostDevice
from tests.support import run_job

worker.new_engine = lambda _, *rest: GpuEngine(HostDevice(pathlib.Path(sys.argv[1])), *rest)
for folder in sys.argv[2:]:
    run_job(folder, f"{folder}.zarr", cluster={"hang_seconds": 1, "threads": 2, "batch_mib": 0.1})
"""


def test_the_gpu_route_meets_errors_pipes_and_reads_that_never_return(tmp_path, host_device):
    for folder, samples in {"small": CLIP, "large": speech(60_000)}.items():
        for name in ("good", "hung", "passing"):
            put(tmp_path / f"{folder}/{name}.wav", encode(samples if name == "hung" else CLIP))
        spoil(tmp_path / f"{folder}/hung.wav", "hang")
        spoil(tmp_path / f"{folder}/passing.wav", "error", errno.EIO, times=2)
        os.mkfifo(tmp_path / f"{folder}/pipe.wav")
        put(tmp_path / f"{folder}/all.txt", b"good.wav\npassing.wav\npipe.wav\nhung.wav\n")
    lists = [tmp_path / "small/all.txt", tmp_path / "large/all.txt"]
    done = run_python("-c", ON_THE_HOST, host_device.build_folder, *lists)
    assert done.returncode == 0, done.stderr
    for listed in lists:
        store = distmfcc.open(f"{listed}.zarr")
        assert store.ids == ["good.wav", "passing.wav"]
        assert "hung" in store.failures["hung.wav"]
        assert "not a regular file" in store.failures["pipe.wav"]
        assert_same_bits(store[1], store[0])


@pytest.mark.parametrize("batch_mib", [0.02, 16])
def test_rows_are_written_anew_under_a_new_lease(tmp_path, monkeypatch, batch_mib):
    source = put(tmp_path / "a.wav", encode(samples := speech(50_000)))
    calls = failing(monkeypatch, disk.Disk, "write_new", errno.EIO, 2, after_call=True)
    _, store = run_job(source, tmp_path / "out", cluster={"batch_mib": batch_mib})
    assert_holds(store, {"a.wav": samples})
    assert [path.exists() for _, path, _ in calls] == [False, False, True]


def test_a_done_record_is_written_again(tmp_path, monkeypatch):
    write, refused = disk.Disk.write_files, []

    def flaky(backend, folder, files):
        if folder.name == layout.WORK and len(refused) < 2:
            refused.append(folder)
            raise OSError(errno.ESTALE, "Stale file handle")
        write(backend, folder, files)

    monkeypatch.setattr(disk.Disk, "write_files", flaky)
    source = put(tmp_path / "a.wav", encode(CLIP))
    assert_holds(run_job(source, tmp_path / "out")[1], {"a.wav": CLIP})
    assert len(refused) == 2


@pytest.mark.parametrize(
    ("number", "tries"), [(errno.EIO, 4), (errno.ENOSPC, 1), (errno.EDQUOT, 1), (errno.EROFS, 1)]
)
def test_a_write_that_keeps_failing_stops_the_run(tmp_path, monkeypatch, number, tries):
    calls = failing(monkeypatch, disk.Disk, "write_new", number, 99)
    with pytest.raises(RunError, match=f"Cannot write to .*{os.strerror(number)}"):
        run_job(put(tmp_path / "a.wav", encode(CLIP)), tmp_path / "out")
    assert len(calls) == tries


@pytest.mark.usefixtures("decoding_here")
@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EIO])
@pytest.mark.parametrize("user", ["copy", "spill", "command"])
def test_scratch_files_are_never_blamed_on_a_clip(tmp_path, monkeypatch, user, number):
    if user == "copy":  # libsndfile gets what follows the tag
        source = put(tmp_path / "a.aiff", b"ID3\3\0\0\0\0\0\0" + encode(CLIP, "AIFF"))
    elif user == "spill":
        source = put(tmp_path / "a.aiff", encode(speech(50_000), "AIFF"))
        monkeypatch.setattr("distmfcc.audio.recording.Recording.likely_samples", lambda _: 0)
    else:  # as if it had been cut short without a word
        source = put(tmp_path / "wav.scp", b"a echo RIFF |\n")
    failing(monkeypatch, os, "pwrite", number, 99)
    with pytest.raises(RunError, match=f"Cannot write a temporary file .*{os.strerror(number)}"):
        run_job(source, tmp_path / "out", cluster={"batch_mib": 0.05}, allow_commands=True)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_command_that_finds_a_disk_full_stops_the_run(tmp_path):
    source = put(tmp_path / "wav.scp", b"a echo RIFF > /dev/full |\n")
    with pytest.raises(RunError, match="No space left"):
        run_job(source, tmp_path / "out", allow_commands=True)


def test_an_error_stops_the_other_stretches_of_its_task(tmp_path, monkeypatch):
    write_corpus(tmp_path / "in", 30)
    calls = failing(monkeypatch, writer.RowWriter, "add", errno.EBADF, 1)
    with pytest.raises(RunError, match="Bad file descriptor"):
        run_job(tmp_path / "in", tmp_path / "out", cluster={"threads": 1, "batch_mib": 0.1})
    assert len({id(each[0]) for each in calls}) == len(calls) == 1


def test_closing_waits_for_no_stuck_thread_which_then_writes_nothing(tmp_path, monkeypatch):
    is_stuck, is_free, threads = threading.Event(), threading.Event(), []
    new_engine, close, closed = worker.new_engine, worker.Worker.close, []

    def sticking_engine(*given):
        compute = (engine := new_engine(*given)).compute

        def stick(*batch):
            threads.append(threading.current_thread())
            is_stuck.set()
            is_free.wait()
            return compute(*batch)

        engine.compute = stick
        return engine

    monkeypatch.setattr(worker, "new_engine", sticking_engine)
    monkeypatch.setattr(worker.Worker, "close", lambda each: closed.append(close(each)))
    calls = failing(monkeypatch, writer.RowWriter, "add", 0, 0)
    source = put(tmp_path / "a.wav", encode(CLIP))
    run = distmfcc.submit(
        distmfcc.Job(input=source, output=tmp_path / "out", cluster={"device": "cpu"})
    )
    try:
        assert is_stuck.wait(60)
        run.cancel()
        with pytest.raises(RunCancelled):
            run.result(60)
        wait_for(lambda: closed)
    finally:
        is_free.set()
    wait_for(lambda: not threads[0].is_alive())
    assert not calls


@pytest.mark.parametrize("number", [errno.ESTALE, errno.EMFILE])
def test_a_store_that_is_out_of_reach_is_not_called_damaged(audio, output, monkeypatch, number):
    write_corpus(audio, 1)
    run_job(audio, output)

    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("distmfcc.store.disk.Disk.read", fail)
    with pytest.raises(JobError, match=r"zarr\.json cannot be read"):
        run_job(audio, output)
