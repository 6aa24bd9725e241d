"""Workers that come, go and differ. They live in this process, and speak TCP on loopback."""

import os
import pickle
import shutil
import threading
import time
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from distributed import Client, LocalCluster
from distributed.diagnostics.plugin import SchedulerPlugin

from distmfcc import JobError, RunError
from distmfcc.cluster import backlog, calls, on_worker
from distmfcc.cluster.backlog import Backlog
from distmfcc.cluster.members import Member, Seat
from distmfcc.cluster.registry import Presence
from distmfcc.errors import WorkerBroken
from distmfcc.remote import Url
from distmfcc.running import shared_storage as view
from distmfcc.running.shared_storage import View
from distmfcc.sources.entries import Access
from tests.crews import Rehearsal, Script, numbered_task
from tests.processes import LOOPBACK
from tests.support import assert_holds, local_files, put, run_job, write_corpus


@pytest.fixture
def client():
    options = {"processes": False, "protocol": "tcp", "threads_per_worker": 1}
    with (
        LocalCluster(n_workers=2, **options, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def follow(monkeypatch):
    return lambda *script: monkeypatch.setattr(on_worker, "new_worker", Script(*script)._new_worker)


def nap(*_):
    time.sleep(0.05)


def test_workers_retire_until_none_is_left_and_others_join(client, tmp_path, follow):
    follow(nap)
    run, first = Rehearsal(client, tmp_path), set(client.nthreads())
    run.wait_for(lambda: run.workers() == first)
    client.cluster.scale(0)
    run.wait_for(lambda: run.has_said("Waiting for a worker"))
    client.cluster.scale(2)
    run.wait_for(lambda: len(run.workers() - first) == 2)
    run.finish()
    assert os.listdir(tmp_path) == []


def test_a_slow_and_odd_newcomer_holds_nobody_up(client, tmp_path, follow, monkeypatch):
    follow(nap)
    run, first = Rehearsal(client, tmp_path), set(client.nthreads())
    run.wait_for(lambda: run.workers() == first)
    probing, may_answer = threading.Event(), threading.Event()

    def differ(view):
        probing.set()
        may_answer.wait(60)
        return "is odd"

    monkeypatch.setattr(View, "difference", differ)
    client.cluster.scale(3)
    assert probing.wait(60)
    so_far = len(run.done)
    run.wait_for(lambda: len(run.done) > so_far + 8)
    may_answer.set()
    [odd] = set(client.nthreads()) - first
    run.wait_for(lambda: run.has_said(f"The worker {odd} on {os.uname().nodename} is odd"))
    assert {done.worker for done in run.finish()} == first


@pytest.mark.parametrize(
    ("error", "words"), [(RunError, "says: no mount"), (WorkerBroken, "has no nanny")]
)
def test_one_failing_worker_is_left_out_and_all_stop_the_run(
    client, tmp_path, follow, error, words
):
    failing = {0}

    def act(number, worker):
        if worker.name in failing:
            raise error("no mount")

    follow(act)
    run = Rehearsal(client, tmp_path, 10)
    assert {done.worker for done in run.finish()} == {client.cluster.workers[1].address}
    assert run.has_said(words)
    failing.add(1)
    with pytest.raises(RunError, match=f"No worker is left. The worker .*{words}"):
        Rehearsal(client, tmp_path, 10).finish()


@pytest.mark.parametrize("reaches_workers", [True, False])
def test_the_scheduler_holds_a_few_small_tasks(
    client, tmp_path, follow, monkeypatch, reaches_workers
):
    paths = [f"/corpus/of/tiny/files/speaker/{number:06d}.wav" for number in range(60_000)]
    files, held, relayed = local_files(paths, np.ones(len(paths), np.int64)), [], []

    class Watch(SchedulerPlugin):
        def update_graph(self, scheduler, **_):
            held.append([len(pickle.dumps(task.run_spec)) for task in scheduler.tasks.values()])

    async def relay(**message):
        relayed.append(message["msg"]["op"])
        return await scheduler.proxy(**message)

    async def unreachable(*_):
        raise OSError

    scheduler = client.cluster.scheduler
    scheduler.add_plugin(Watch())
    scheduler.handlers["proxy"] = relay
    if not reaches_workers:
        monkeypatch.setattr(calls.Calls, "try_direct", unreachable)
    follow(nap)
    run = Rehearsal(client, tmp_path, 20, task=lambda at: replace(numbered_task(at), files=files))
    assert len(run.finish()) == len(held) == 20
    assert max(map(max, held)) < 1000
    assert max(map(len, held)) <= 2 * 2 * 2, "those in flight, and as many being forgotten"
    assert (relayed.count("distmfcc_deliver") < 20) == reaches_workers


def members(*seats):
    for number, seat in enumerate(seats):
        seat.ids.append(str(number))
    return [
        Member(Presence(str(number), f"tcp://{number}", "ip", None, 0, True), seat, "host")
        for number, seat in enumerate(seats)
    ]


def test_a_task_may_be_unlucky_with_many_machines_but_not_with_all():
    tasks = Backlog(map(numbered_task, [7]), depth=2)

    def lose_a_machine():
        [attempt] = tasks.hand_out(members(Seat()))
        tasks.take_back(attempt.member, is_lost=True)

    for _ in range(10):
        lose_a_machine()
    with pytest.raises(RunError, match=r"10 workers were lost.* /audio/7\.wav"):
        lose_a_machine()


def test_a_very_late_task_is_copied_once_and_the_first_answer_counts(monkeypatch):
    tasks, crew = Backlog(map(numbered_task, range(2)), depth=1), members(Seat(), Seat(), Seat())
    quick, late = tasks.hand_out(crew)
    assert tasks.finish(quick)
    tasks.write_off_stragglers(crew)
    assert not list(tasks.hand_out(crew))
    monkeypatch.setattr(backlog, "_OVERDUE_SECONDS", 0)
    monkeypatch.setattr(backlog, "_OVERDUE_FACTOR", 0)
    tasks.write_off_stragglers(crew)
    [copy] = tasks.hand_out(crew)
    tasks.write_off_stragglers(crew)
    assert not list(tasks.hand_out(crew))
    assert (copy.chore, copy.member is late.member) == (late.chore, False)
    assert (tasks.finish(late), tasks.finish(copy), bool(tasks)) == (True, False, False)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda root: None, None),
        (lambda root: shutil.rmtree(root / "in"), "does not see"),
        (lambda root: put(root / "in/99", b"longer"), "in/99 (6 bytes, not 4)"),
        (lambda root: put(root / "in/0", b"AAAA"), "the same size, but other content"),
        (lambda root: shutil.rmtree(root / "stores"), "stores, where the output goes"),
        (lambda root: (shutil.rmtree(root / "stores"), (root / "stores").mkdir()), "of its own"),
    ],
)
def test_a_view_tells_other_storage_at_the_same_paths(tmp_path, monkeypatch, change, words):
    monkeypatch.setattr(view, "_MARK_SECONDS", 0.01)
    paths = [str(put(tmp_path / f"in/{number}", b"aaaa")) for number in range(100)]
    (tmp_path / "stores").mkdir()
    taken = View.take(local_files(paths, np.full(100, 4)), tmp_path / "stores/new/out")
    change(tmp_path)
    assert words in taken.difference() if words else taken.difference() is None
    taken.remove_mark()
    with suppress(FileNotFoundError):
        assert os.listdir(tmp_path / "stores") == []


def test_a_view_tells_another_object_store():
    servers = pytest.importorskip("tests.servers")
    with servers.only_object_store() as server:
        bucket = server.new_bucket()
        bucket.put("a.wav", b"aaaa")
        bucket.put("out/zarr.json")
        files = local_files([f"{bucket.url}/a.wav"], np.array([4]))
        files.access[:] = Access.REMOTE
        taken = View.take(files, Url(f"{bucket.url}/out"))
        assert taken.difference() is None
        bucket.client.delete_object(Bucket=bucket.name, Key="out/zarr.json")
        assert "has another bucket at s3://" in taken.difference()
        server.fault = lambda *_: servers.error(403, "AccessDenied")
        assert f"does not see {bucket.url}/a.wav" in taken.difference()
        assert "cannot reach s3://" in replace(taken, inputs={}).difference()


def test_the_mark_of_a_killed_run_does_not_take_the_folder(tmp_path):
    corpus = write_corpus(tmp_path / "audio", 1)
    (tmp_path / "out").mkdir()
    mark = View.take(numbered_task(0).files, tmp_path / "out").mark
    assert_holds(run_job(tmp_path / "audio", tmp_path / "out")[1], corpus)
    assert not mark.exists()


def test_an_odd_worker_at_the_start_refuses_the_job_and_leaves_nothing(
    client, tmp_path, monkeypatch
):
    monkeypatch.setattr(View, "difference", lambda view: "is odd")
    with pytest.raises(JobError, match=r"The worker tcp://127\.0\.0\.1:\d+ on .* is odd"):
        Rehearsal(client, tmp_path, 1).finish()
    assert os.listdir(tmp_path) == []
