"""Workers in real processes that die, freeze or break, and clients and schedulers that die."""

import os
import signal
import subprocess
import sys
import threading
import time
from multiprocessing import forkserver

import dask
import psutil
import pytest
from distributed import Client, LocalCluster

import distmfcc
from distmfcc import JobError, RunCancelled, RunError
from distmfcc.cluster import members, on_worker
from distmfcc.errors import WorkerBroken
from tests.crews import Rehearsal, Script
from tests.processes import LOOPBACK, GatedJob, eventually, is_alive
from tests.support import python_environment


@pytest.fixture(scope="module")
def cluster():
    """With a fork server, so that a restart takes no time."""
    environment = dict(os.environ)
    os.environ.update(python_environment())
    forkserver.set_forkserver_preload(["tests.crews"])
    forkserver.ensure_running()
    with (
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"}),
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
    ):
        yield cluster
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def client(cluster):
    with Client(cluster, set_as_default=False) as client:
        client.wait_for_workers(2, timeout=60)
        yield client
        client.wait_for_workers(2, timeout=60)
        if Script.name in cluster.scheduler.worker_plugins:
            client.unregister_worker_plugin(Script.name)


def is_first(folder, name):
    """Across processes."""
    try:
        (folder / name).mkdir()
    except FileExistsError:
        return False
    return True


def test_a_task_that_kills_each_worker_stops_the_run_and_is_named(client, tmp_path):
    def act(number, worker):
        time.sleep(0.05)
        if number == 5:
            os._exit(1)

    client.register_plugin(Script(act))
    with pytest.raises(RunError, match=r"workers were lost.* reading /audio/5\.wav\. The last was"):
        Rehearsal(client, tmp_path, 20).finish()


def test_tasks_that_only_kill_a_worker_in_company_are_done_alone(client, tmp_path):
    """As when two do not fit its memory."""

    def act(number, worker):
        vars(worker).setdefault("in_hand", []).append(number)
        time.sleep(0.2)
        if len(worker.in_hand) > 1:
            os._exit(1)
        worker.in_hand.remove(number)

    client.register_plugin(Script(act))
    run = Rehearsal(client, tmp_path, 4)
    assert len(run.finish()) == 4
    assert run.has_said("was lost; its tasks will be run again")


def test_a_worker_that_dies_in_its_set_up_does_not_refuse_the_job(client, tmp_path):
    def die_once():
        if is_first(tmp_path, "death"):
            os._exit(1)

    client.register_plugin(Script(lambda *_: None, die_once))
    assert len(Rehearsal(client, tmp_path, 4).finish()) == 4
    assert os.listdir(tmp_path) == ["death"]


def test_a_frozen_worker_is_passed_over_and_taken_back(client, tmp_path, monkeypatch):
    def act(number, worker):
        if number == 5 and is_first(tmp_path, "frozen"):
            (tmp_path / "pid").write_text(f"{os.getpid()} {worker.address}")
            os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(0.05)

    monkeypatch.setattr(members, "SILENT_SECONDS", 1.5)
    client.register_plugin(Script(act))
    run = Rehearsal(client, tmp_path)
    run.wait_for(lambda: 5 in [done.task.number for done in run.done])
    pid, address = (tmp_path / "pid").read_text().split()
    try:
        assert run.has_said(f"{address} on")
        assert run.has_said("is silent")
        assert len(Rehearsal(client, tmp_path, 2).finish()) == 2, "another job starts and ends"
        so_far = len(run.done)
    finally:
        os.kill(int(pid), signal.SIGCONT)
    run.wait_for(lambda: address in run.workers(so_far))
    run.finish()


def test_a_broken_worker_is_restarted_and_a_bad_card_left_out(client, tmp_path):
    def act(number, worker):
        if worker.name == 0:
            (tmp_path / str(os.getpid())).touch()
            raise WorkerBroken("an illegal address")
        time.sleep(0.05)

    client.register_plugin(Script(act))
    run = Rehearsal(client, tmp_path)
    run.wait_for(lambda: run.has_said("Leaving out"))
    assert len({done.worker for done in run.finish()}) == 1
    assert len(os.listdir(tmp_path)) == 3, "each was a new process"
    assert run.has_said("(Card) broke, and is being restarted: an illegal address")
    assert run.has_said("(Card) broke 3 times: an illegal address")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: setattr(distmfcc, "__version__", "0.0.1"), r"has distmfcc 0\.0\.1\. Install"),
        (lambda: sys.modules.update(distmfcc=None), "has no distmfcc"),
    ],
)
def test_a_worker_with_another_distmfcc_is_named(client, tmp_path, spoil, message):
    odd = min(client.nthreads())
    client.run(spoil, workers=[odd])
    try:
        with pytest.raises(JobError, match=f"The worker {odd} on {os.uname().nodename} {message}"):
            Rehearsal(client, tmp_path, 1).finish()
    finally:
        client.restart_workers([odd])
    assert os.listdir(tmp_path) == []


def test_a_task_stuck_in_c_does_not_block_cancelling(client, tmp_path):
    def hold_the_gil(number, worker):
        import ctypes

        (tmp_path / str(os.getpid())).touch()
        ctypes.PyDLL(None).sleep(600)

    client.register_plugin(Script(hold_the_gil))
    run = Rehearsal(client, tmp_path, 1)
    run.wait_for(lambda: any(map(str.isdigit, os.listdir(tmp_path))))
    stuck = psutil.Process(int(max(os.listdir(tmp_path))))
    run.line.cancelled.set()
    try:
        with pytest.raises(RunCancelled):
            run.finish()
    finally:
        before = set(client.nthreads())
        stuck.kill()
        assert eventually(lambda: set(client.nthreads()) - before)


def test_a_killed_client_leaves_no_task_or_buffer_on_a_joined_cluster(client, tmp_path):
    job = GatedJob(tmp_path, scheduler=client.scheduler.address)
    try:
        submitter = job.start()
        job.wait_until_at_gate()
        family = psutil.Process().children(recursive=True)
        commands = [p for p in family if is_alive(p) and p.name() == "bash"]
        assert commands
        submitter.kill()
        assert eventually(lambda: not any(client.run(lambda: len(on_worker._posts)).values()), 30)
        assert eventually(lambda: not any(map(is_alive, commands)) and not job.processes(), 30)
        assert not client.cluster.scheduler.tasks
        submitter.communicate()
    finally:
        job.open_gate()
        job.close()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_scheduler_that_dies_or_freezes(tmp_path, number, monkeypatch):
    command = [sys.executable, "-m", "distributed.cli.dask_scheduler", "--host", "127.0.0.1"]
    command += ["--port", "0", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    command += ["--scheduler-file", tmp_path / "file"]
    with subprocess.Popen(command, env=python_environment(), stderr=subprocess.DEVNULL) as server:
        try:
            assert eventually((tmp_path / "file").exists)
            client = Client(scheduler_file=tmp_path / "file", set_as_default=False)
            run = Rehearsal(client, tmp_path, 1)
            run.wait_for(lambda: run.has_said("Waiting for a worker"))
            monkeypatch.setattr("distmfcc.cluster.calls._SCHEDULER_SECONDS", 0.5)
            server.send_signal(number)
            with pytest.raises(RunError, match="The scheduler cannot be reached"):
                run.finish()
        finally:
            server.kill()
    threading.Thread(target=client.close, daemon=True).start()
