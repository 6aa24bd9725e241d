"""Signals to real processes: a job that is stopped leaves nothing behind."""

import os
import signal
import tempfile
import threading
from pathlib import Path

import pytest

import distmfcc
from distmfcc import Job, RunCancelled
from distmfcc.running import crew
from distmfcc.store.records import DoneRecord
from tests.processes import GatedJob, eventually
from tests.support import assert_holds, run_job, write_corpus


@pytest.fixture
def job():
    """In a folder whose path is short enough for the fork server's socket."""
    with tempfile.TemporaryDirectory() as folder:
        job = GatedJob(Path(folder).resolve(), workers=1)
        yield job
        job.close()


def semaphores_of(job):
    """The inodes of those that the host has open."""
    maps = Path(f"/proc/{job.processes('cluster.host')[0].pid}/maps").read_text()
    return {int(line.split()[4]) for line in maps.splitlines() if "/dev/shm/sem." in line}


def assert_nothing_is_left(job, semaphores=()):
    assert job.processes() == []
    assert os.listdir(job.temporary) == []
    assert not {entry.inode() for entry in os.scandir("/dev/shm")} & set(semaphores)


def test_ctrl_c_twice_after_one_worker_has_died_and_the_next_has_frozen(job):
    client = job.start()
    eventually(job.workers)[0].kill()  # as it starts, which must not make the job refused
    job.wait_until_at_gate()
    semaphores = semaphores_of(job)
    job.workers()[0].suspend()
    os.killpg(client.pid, signal.SIGINT)
    threading.Timer(0.3, os.killpg, (client.pid, signal.SIGINT)).start()
    assert client.wait(30) == 130
    assert_nothing_is_left(job, semaphores)
    *earlier, last = client.communicate()[1].splitlines()
    assert all(line.startswith(("Device: ", "The worker ")) for line in earlier)
    assert last == "Interrupted. Run the same command again to go on from here."


def test_sigterm_while_the_cluster_starts(job):
    client = job.start()
    assert eventually(lambda: job.processes("forkserver"))
    client.terminate()
    assert client.wait(30) == 130
    assert_nothing_is_left(job)
    assert client.communicate()[1].startswith("Interrupted.")


def test_ctrl_c_during_a_listing_that_has_started_the_cluster(job):
    endless_listing = (
        "import time; from distmfcc import cli; from distmfcc.planning import order\n"
        "from distmfcc.sources import collector\n"
        "order.SMALL_JOB_BYTES = 1\n"
        "collector.ClipCollector.finish = lambda *_: time.sleep(600)\n"
        "cli.main()"
    )
    client = job.start("-c", endless_listing)
    assert eventually(lambda: job.processes("forkserver"))
    os.killpg(client.pid, signal.SIGINT)
    assert client.wait(30) == 130
    assert_nothing_is_left(job)
    assert not (job.folder / "out").exists()


@pytest.mark.parametrize("victim", ["client", "host"])
def test_after_kill_9_all_end_and_the_same_job_goes_on(job, victim):
    client = job.start()
    job.wait_until_at_gate()
    semaphores = semaphores_of(job)
    job.workers()[0].suspend()
    (client if victim == "client" else job.processes("cluster.host")[0]).kill()
    assert eventually(lambda: not job.processes())
    assert_nothing_is_left(job, semaphores)
    said = client.communicate()[1].splitlines()[1:]
    if victim == "host":
        assert client.returncode == 3
        assert "The process that ran the cluster died (status -9)" in said.pop()
    assert said == []
    job.open_gate()
    assert_holds(run_job(**job.options | {"cluster": {}})[1], job.corpus)


def test_a_stuck_task_in_this_process_does_not_block_stopping(tmp_path, monkeypatch):
    write_corpus(tmp_path / "audio", 1)
    stuck, freed = threading.Event(), threading.Event()
    monkeypatch.setattr(DoneRecord, "write", lambda *_: (stuck.set(), freed.wait()))
    monkeypatch.setattr(crew, "STOPPING_SECONDS", 0.1)
    run = distmfcc.submit(Job(input=tmp_path / "audio", output=tmp_path / "out"))
    try:
        assert stuck.wait(60)
        run.cancel()
        with pytest.raises(RunCancelled):
            run.result(30)
    finally:
        freed.set()
