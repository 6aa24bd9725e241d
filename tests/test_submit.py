"""Whole jobs that run in the calling process."""

import errno
import os
import pkgutil
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import distmfcc
from distmfcc import Job, JobError, RunCancelled, RunError, StoreError
from distmfcc.running import worker
from distmfcc.store import layout
from distmfcc.store.records import DoneRecord
from tests import oracle
from tests.support import (
    RATE,
    assert_holds,
    encode,
    put,
    run_job,
    snapshot,
    speech,
    write_corpus,
)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"batch_mib": 0.02, "streams": 1, "threads": 1},
        {"batch_mib": 0.1, "streams": 2, "threads": 7},
        {"batch_mib": 1, "streams": 8, "threads": 3},
    ],
    ids=str,
)
def test_any_batch_size_and_stream_count_gives_the_same_bits(
    audio, output, device, settings, small_tasks
):
    corpus = write_corpus(audio, 60)
    report, store = run_job(audio, output, cluster=settings | {"device": device})
    assert (report.ok, report.clips, report.device) == (True, 60, device)
    assert report.hours == pytest.approx(sum(map(len, corpus.values())) / RATE / 3600)
    assert_holds(store, corpus, device)


@pytest.mark.parametrize("rate", [8000, 22_050, 48_000])
def test_a_job_matches_the_oracle(audio, output, device, rate):
    left, right = speech(rate), speech(rate, start=60_000)
    put(audio / "mono.flac", encode(left, "FLAC", rate=rate))
    put(audio / "stereo.wav", encode(np.c_[left, right], rate=rate))
    _, store = run_job(audio, output, audio={"sample_rate": rate}, cluster={"device": device})
    oracle.assert_close(store["mono.flac"], oracle.features(left, rate))
    oracle.assert_close(store["stereo.wav"], oracle.features((left / 2 + right / 2) / 32768, rate))


def test_bad_clips_are_recorded_and_the_rest_are_stored(audio, output, device, small_tasks, capsys):
    corpus = write_corpus(audio, 30)
    whole = encode(speech(20_000), "FLAC")
    bad = {
        "a-first.wav": encode(speech(999), rate=800),
        "speaker1/0005x.flac": whole[:-10],  # fails only while it is decoded
        "speaker2/talk.mp3": encode(speech(9999), "MP3", "MPEG_LAYER_III")[:-999],
        "z-last.wav": b"",
    }
    for name, content in bad.items():
        put(audio / name, content)
    report, store = run_job(audio, output, allow_failures=3, cluster={"device": device})
    assert_holds(store, corpus, device)
    assert list(store.failures) == list(report.failures) == list(bad)
    assert "800 Hz" in store.failures["a-first.wav"]
    assert not report.ok
    assert replace(report, allow_failures=4).ok
    said = capsys.readouterr().err
    assert f"Device: {device.upper()}" in said
    assert "Failures: 4 (over allow_failures: 3)" in said


def test_a_clip_shorter_than_a_snipped_frame_has_no_rows(audio, output, device):
    put(audio / "short.wav", encode(speech(511)))
    features = {"frame": {"framing": "snip"}}
    report, store = run_job(audio, output, features=features, cluster={"device": device})
    assert report.ok
    assert store["short.wav"].shape == (0, 12)
    assert "Too short for a frame, and stored with none: 1" in str(report)


def test_the_same_job_again_changes_nothing(audio):
    write_corpus(audio, 5)
    first, store = run_job(audio, audio / "inside.zarr")
    before = snapshot(store.path)
    again, _ = run_job(audio, store.path)
    assert (again.clips, again.hours, again.device) == (5, first.hours, None)
    assert snapshot(store.path) == before


def test_a_store_of_another_job_is_refused_and_kept(audio, output):
    write_corpus(audio, 5)
    run_job(audio, output)
    before = snapshot(output)
    with pytest.raises(JobError, match=r"mel\.bands=40, but this job asks for .*mel\.bands=26"):
        run_job(audio, output, features={"mel": {"bands": 26}})
    assert snapshot(output) == before


def test_a_store_in_which_everything_failed_can_be_made_again(audio, output):
    put(audio / "phone.wav", encode(speech(999)))
    report, store = run_job(audio, output, audio={"channel": 1})
    assert (report.ok, len(store), store.ids) == (False, 0, [])
    report, store = run_job(audio, output)
    assert (report.ok, store.ids, dict(store.failures)) == (True, ["phone.wav"], {})


@pytest.mark.parametrize(
    ("existing", "message"),
    [
        ("out/thesis.tex", r"not a distmfcc store \(thesis.tex\)"),
        ("out/zarr.json", r"not a distmfcc store \(zarr.json\)"),
        ("out", "is not a folder"),
    ],
)
def test_an_output_that_holds_something_else_is_refused(tmp_path, audio, existing, message):
    write_corpus(audio, 1)
    put(tmp_path / existing, b"{}")
    before = snapshot(tmp_path)
    with pytest.raises(JobError, match=message):
        distmfcc.submit(Job(input=audio, output=tmp_path / "out"))
    assert snapshot(tmp_path) == before


def test_settings_that_do_not_fit_memory_write_nothing(audio, output):
    write_corpus(audio, 1)
    with pytest.raises(JobError, match=r"cluster\.batch_mib: .*host memory"):
        run_job(audio, output, cluster={"batch_mib": 2048, "threads": 256})
    assert not output.parent.exists()


class Gate:
    """Holds back the done records of all tasks but the first."""

    def __init__(self, monkeypatch):
        self.reached, self.opened = threading.Event(), threading.Event()
        write = DoneRecord.write

        def held(record, path):
            if path.stem.endswith("-2"):  # begun only once an earlier task has ended
                self.reached.set()
            if not path.stem.endswith("-0"):
                assert self.opened.wait(60)
            write(record, path)

        monkeypatch.setattr(DoneRecord, "write", held)


def test_a_cancelled_job_is_unfinished_and_goes_on_later(audio, output, small_tasks, monkeypatch):
    corpus, gate = write_corpus(audio, 40), Gate(monkeypatch)
    job = Job(input=audio, output=output, cluster={"device": "cpu"})
    run = distmfcc.submit(job)
    assert gate.reached.wait(60)
    with pytest.raises(TimeoutError):
        run.result(timeout=0.3)
    assert 0 < run.progress.clips < run.progress.total_clips == 40
    with pytest.raises(JobError, match="another job is writing"):
        distmfcc.submit(job)
    run.cancel()
    assert not run.wait(0.3), "it must not end while a task may still write"
    gate.opened.set()
    with pytest.raises(RunCancelled):
        run.result()
    with pytest.raises(StoreError, match="not finished"):
        distmfcc.open(output)

    report, store = run_job(audio, output)
    assert 0 < report.hours_computed < report.hours
    assert_holds(store, corpus)
    assert sorted(os.listdir(output)) == ["features", "index-1", "zarr.json"]


def test_work_that_is_no_longer_on_disk_is_done_again(audio, output, small_tasks, monkeypatch):
    corpus = write_corpus(audio, 40)
    with monkeypatch.context() as patch:
        patch.setattr("distmfcc.running.tally.Tally.stored", lambda *_: 1 / 0)
        with pytest.raises(RunError, match="ZeroDivisionError"):
            run_job(audio, output)
    [first], [second] = output.glob("work/*-0.npz"), output.glob("work/*-1.npz")
    redone = len(DoneRecord.read(first).start) + len(DoneRecord.read(second).start)
    shard = DoneRecord.read(first).start[0] // layout.Grid.for_dims(12).shard_rows
    layout.shard_path(output, shard).unlink()
    second.write_bytes(b"")
    report, store = run_job(audio, output)
    assert report.decoded_on.total() == redone
    assert_holds(store, corpus)


def test_an_input_that_goes_away_stops_the_run_and_fails_no_clip(tmp_path, audio, output):
    corpus = write_corpus(audio, 5)
    job = Job(input=audio, output=output, cluster={"device": "cpu"})
    with pytest.raises(RunError, match="Check that the input is in place"):
        distmfcc.submit(job, say=lambda _: audio.rename(tmp_path / "away")).result()
    (tmp_path / "away").rename(audio)
    assert_holds(run_job(audio, output)[1], corpus)


def test_a_full_disk_stops_the_run_and_is_no_clips_fault(audio, output, monkeypatch):
    def full(self, count):
        raise OSError(errno.ENOSPC, "No space left on device")

    corpus = write_corpus(audio, 5)
    with monkeypatch.context() as patch:
        patch.setattr("distmfcc.store.writer.Leases.take", full)
        with pytest.raises(RunError, match=r"Cannot write to .*No space left"):
            run_job(audio, output)
    with pytest.raises(StoreError, match="not finished"):
        distmfcc.open(output)
    assert_holds(run_job(audio, output)[1], corpus)


def test_the_next_task_is_read_while_the_last_is_computed(audio, output, small_tasks, monkeypatch):
    """Each task is one clip, so two batches can meet in the engine only across tasks."""
    for name in "ab":
        put(audio / f"{name}.wav", encode(speech(999)))
    meeting, new_engine = threading.Barrier(2), worker.new_engine

    def meeting_engine(*arguments):
        engine = new_engine(*arguments)
        compute = engine.compute
        engine.compute = lambda *batch: (meeting.wait(20), compute(*batch))[1]
        return engine

    monkeypatch.setattr(worker, "new_engine", meeting_engine)
    report, _ = run_job(audio, output, cluster={"threads": 2})
    assert report.tasks_by_worker.total() == 2


@pytest.mark.parametrize(
    ("stage", "slow"),
    [
        ("start-up", "distmfcc.running.worker.new_engine"),
        ("read", "distmfcc.sources.fetch.LocalFile"),
        ("decode", "distmfcc.audio.recording.Recording.excerpt"),
        ("features", "distmfcc.engines.cpu.CpuEngine.compute"),
        ("write", "distmfcc.store.writer.FeatureArray.write"),
        ("finish", "distmfcc.running.tally.Tally.stored"),
    ],
)
@pytest.mark.usefixtures("decoding_here")
def test_the_profile_names_the_stage_that_was_held_up(audio, output, monkeypatch, stage, slow):
    """The clocks jump by an hour inside the stage."""
    write_corpus(audio, 1)
    original, hours = pkgutil.resolve_name(slow), []
    monkeypatch.setattr(slow, lambda *given: (hours.append(1), original(*given))[1])
    clocks = SimpleNamespace(
        time=lambda: time.time() + 3600 * len(hours),
        perf_counter=lambda: time.perf_counter() + 3600 * len(hours),
        monotonic=time.monotonic,
    )
    for module in (
        "distmfcc.basics.stages",
        "distmfcc.planning.order",
        "distmfcc.running.coordinator",
    ):
        monkeypatch.setattr(f"{module}.time", clocks)
    report, _ = run_job(audio, output)
    assert f"Bottleneck: {stage} (" in str(report.profile)
    assert sum(report.profile.seconds.values()) == pytest.approx(report.seconds)
