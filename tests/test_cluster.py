"""Jobs on Dask clusters, all on loopback."""

import os
import socket
import sys
from contextlib import ExitStack, suppress
from importlib.util import find_spec

import psutil
import pytest
from distributed import Client, LocalCluster

import distmfcc
from distmfcc import Job, JobError
from distmfcc.cluster import on_worker
from distmfcc.cluster.connect import connect
from distmfcc.errors import WorkerBroken
from distmfcc.job import ClusterOptions
from distmfcc.planning import order, tasks
from distmfcc.planning.resources import Share
from distmfcc.processes.children import usable_cores
from distmfcc.running import crew
from distmfcc.running.hosted import HostProcess
from distmfcc.running.worker import Worker
from distmfcc.sources.collector import ClipCollector
from tests.processes import LOOPBACK, eventually
from tests.support import assert_holds, put, python_environment, run_job, run_python, write_corpus


@pytest.fixture(autouse=True)
def restored_environment():
    """Starting a cluster changes it."""
    before = dict(os.environ)
    yield
    os.environ.clear()
    os.environ.update(before)


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "audio", 48)


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def resume(process):
    with suppress(psutil.NoSuchProcess):
        process.resume()


def listening_addresses():
    """Decoders come and go, and a job that went on meanwhile could be over."""
    family, sockets = psutil.Process().children(recursive=True), []
    with ExitStack() as suspended:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
                suspended.callback(resume, process)
        for process in (psutil.Process(), *family):
            with suppress(psutil.NoSuchProcess):
                sockets += process.net_connections("inet")
    return [found.laddr for found in sockets if found.status == psutil.CONN_LISTEN]


def test_a_local_cluster_gives_the_same_bits_and_stays_on_loopback(tmp_path, corpus, device):
    workers, said, listening = 2 if device == "cpu" else 1, [], []

    def on_ready(text):
        said.append(text)
        listening.extend(listening_addresses())

    settings = {"device": device, "workers": workers}
    job = Job(input=tmp_path / "audio", output=tmp_path / "out", cluster=settings)
    children = set(psutil.Process().children(recursive=True))
    report = distmfcc.submit(job, say=on_ready).result(180)
    assert_holds(distmfcc.open(job.output), corpus, device)
    assert len(report.tasks_by_worker) == workers
    assert ("local Dask-CUDA cluster" if device == "gpu" else "local Dask cluster") in said[0]
    assert len(listening) > 2 * workers
    assert {address.ip for address in listening} == {"127.0.0.1"}
    assert set(psutil.Process().children(recursive=True)) <= children


def test_each_worker_of_a_cuda_cluster_has_its_own_device_and_takes_shards(tmp_path, corpus):
    """dask-cuda has a switch that lets it start without a driver. The CPU engine does the work."""
    pytest.importorskip("dask_cuda")
    os.environ.update(DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC="1", CUDA_VISIBLE_DEVICES="0,1")
    with connect(ClusterOptions(dashboard=0), "gpu") as client:
        assert type(client.cluster).__name__ == "LocalCUDACluster"
        devices = client.run(lambda: os.environ["CUDA_VISIBLE_DEVICES"].split(",")[0])
        memory = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
        assert {address.ip for address in listening_addresses()} == {"127.0.0.1"}
        report, store = run_job(tmp_path / "audio", tmp_path / "out", client)
    assert sorted(devices.values()) == ["0", "1"]
    assert sum(memory.values()) <= psutil.virtual_memory().total
    assert set(report.tasks_by_worker) == set(devices)
    assert_holds(store, corpus)


def test_workers_from_the_fork_server_get_their_own_devices(tmp_path):
    pytest.importorskip("dask_cuda")
    code = (
        "from distmfcc.cluster import nursery\n"
        "nursery.start('gpu')\n"
        "import os, sys\n"
        "from distmfcc.cluster.connect import ClusterOptions, connect\n"
        "def ask():\n"
        "    return os.environ['CUDA_VISIBLE_DEVICES'], 'distmfcc.routes.gpu' in sys.modules\n"
        "with connect(ClusterOptions(), 'gpu') as client:\n"
        "    print(sorted(client.run(ask).values()))"
    )
    made_up = {"DASK_CUDA_TEST_DISABLE_DEVICE_SPECIFIC": "1", "CUDA_VISIBLE_DEVICES": "0,1"}
    done = run_python("-c", code, cwd=tmp_path, env=python_environment(**made_up))
    has_cupy = find_spec("cupy") is not None  # without it, the preloading stops early
    assert done.stdout == f"{[('0,1', has_cupy), ('1,0', has_cupy)]}\n", done.stderr


def test_joining_by_client_or_by_address(tmp_path, corpus, client, device, capsys):
    ways = [(client, {}), (None, {"scheduler": client.scheduler.address})]
    for number, (given, settings) in enumerate(ways):
        output, settings = tmp_path / f"out{number}", settings | {"device": device}
        report, store = run_job(tmp_path / "audio", output, given, cluster=settings)
        assert set(report.tasks_by_worker) == set(client.nthreads())
        assert_holds(store, corpus, device)
        threads = Share(len(usable_cores()) // 2, 1 << 40).threads(ClusterOptions(), device)
        assert f"2 workers with {threads} thread" in capsys.readouterr().err

    assert set(client.run(lambda: len(on_worker._posts)).values()) == {0}


def test_a_worker_that_has_lost_its_set_up_is_set_up_again(tmp_path, corpus, client):
    """As after a restart at the same address."""
    said = []

    def forget_once_ready(text):
        if not said:
            client.run(lambda: on_worker._posts.clear())
        said.append(text)

    job = Job(input=tmp_path / "audio", output=tmp_path / "out", cluster={"device": "cpu"})
    distmfcc.submit(job, client, say=forget_once_ready).result(180)
    assert "was lost" in said[1]
    assert_holds(distmfcc.open(job.output), corpus)


def test_cancelling_a_run_on_its_own_cluster(tmp_path, corpus):
    job = Job(input=tmp_path / "audio", output=tmp_path / "out", cluster={"workers": 1})
    children = set(psutil.Process().children(recursive=True))
    run = distmfcc.submit(job)
    run.cancel()
    with pytest.raises(distmfcc.RunCancelled):
        run.result(180)
    assert set(psutil.Process().children(recursive=True)) <= children


def test_the_tasks_of_a_killed_worker_go_to_the_others(tmp_path, corpus, client, monkeypatch):
    def die_in_the_first_task():
        from distmfcc.store.records import DoneRecord

        DoneRecord.write = lambda record, path: os._exit(1)

    monkeypatch.setattr(tasks, "_MIN_TASK_BYTES", 1)
    victim = min(client.nthreads())
    client.run(die_in_the_first_task, workers=[victim])
    report, store = run_job(tmp_path / "audio", tmp_path / "out", client)
    assert victim not in report.tasks_by_worker
    assert_holds(store, corpus)
    assert len(list(store.path.glob("features/c/*/0"))) == report.tasks_by_worker.total()
    client.wait_for_workers(2, timeout=60)


def test_a_job_that_breaks_this_process_goes_on_in_a_cluster(tmp_path, corpus, monkeypatch):
    def break_after_the_first(self, task):
        if task.number:
            raise WorkerBroken("an illegal address")
        return run(self, task)

    run, said = Worker.run, []
    monkeypatch.setattr(tasks, "_MIN_TASK_BYTES", 1)
    monkeypatch.setattr(Worker, "run", break_after_the_first)
    monkeypatch.setitem(crew.TASKS_IN_FLIGHT, "cpu", 1)
    settings = {"device": "cpu", "threads": len(usable_cores())}  # so that it starts one worker
    job = Job(input=tmp_path / "audio", output=tmp_path / "out", cluster=settings)
    distmfcc.submit(job, say=said.append).result(180)
    assert [text.split()[0] for text in said] == ["Device:", "Going", "Device:", "Resuming:"]
    assert_holds(distmfcc.open(job.output), corpus)


def test_gpu_never_falls_back_on_a_joined_cluster(tmp_path, corpus):
    with (
        LocalCluster(n_workers=1, env={"CUDA_VISIBLE_DEVICES": ""}, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
        pytest.raises(JobError, match=r"The worker tcp://127\.0\.0\.1.* has no GPU"),
    ):
        run_job(tmp_path / "audio", tmp_path / "out", client, cluster={"device": "gpu"})
    assert not (tmp_path / "out").exists()


def test_a_scheduler_that_is_not_there(tmp_path, corpus):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(JobError, match=f"cluster.scheduler: cannot join {address}"):
            run_job(tmp_path / "audio", tmp_path / "out", cluster={"scheduler": address})
    assert not (tmp_path / "out").exists()


SCRIPTS = {
    "in process": "distmfcc.submit(job())",
    "own cluster": "distmfcc.submit(job(workers=2))",
    "given client": (
        "from distributed import Client\n"
        f"distmfcc.submit(job(), Client(processes=False, protocol='tcp', **{LOOPBACK}))"
    ),
    "event loop, as in a notebook": (
        "import asyncio\n"
        "async def cell(): distmfcc.submit(job(workers=1)).result()\n"
        "asyncio.run(cell())"
    ),
}


@pytest.mark.parametrize("ending", SCRIPTS.values(), ids=SCRIPTS)
def test_a_script_needs_no_main_guard_and_no_result(tmp_path, corpus, ending):
    if "Client" in ending and (3, 12) <= sys.version_info < (3, 12, 3):
        pytest.skip("this Python starts no thread once a script has ended, so its cluster stalls")
    (tmp_path / "script.py").write_text(
        "import distmfcc\n"
        "print('started')\n"
        "def job(**cluster):\n"
        "    cluster['device'] = 'cpu'\n"
        "    return distmfcc.Job(input='audio', output='out', cluster=cluster)\n"
        f"{ending}\n"
    )
    done = run_python("script.py", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "started\n"), done.stderr
    assert "Traceback" not in done.stderr
    assert_holds(distmfcc.open(tmp_path / "out"), corpus)


@pytest.fixture
def hosts(monkeypatch):
    """The hosts that were started, each with whether the listing had ended by then."""
    started, listed = [], []
    finish, start = ClipCollector.finish, HostProcess.__init__
    monkeypatch.setattr(order, "SMALL_JOB_BYTES", 1)
    monkeypatch.setattr(ClipCollector, "finish", lambda *at: (listed.append(1), finish(*at))[1])
    monkeypatch.setattr(
        HostProcess, "__init__", lambda *given: (started.append(bool(listed)), start(*given))[1]
    )
    return started


def test_a_large_job_starts_its_cluster_during_the_listing(tmp_path, corpus, hosts):
    assert_holds(run_job(tmp_path / "audio", tmp_path / "out")[1], corpus)
    assert run_job(tmp_path / "audio", tmp_path / "out")[0].device is None
    assert hosts == [False]


def test_a_cluster_that_was_started_for_a_refused_job_goes_away(tmp_path, corpus, hosts, capfd):
    put(tmp_path / "taken/thesis.tex", b"")
    with pytest.raises(JobError, match="not a distmfcc store"):
        run_job(tmp_path / "audio", tmp_path / "taken")
    assert hosts == []

    put(tmp_path / "audio/twin/0001.wav", b"")
    children = set(psutil.Process().children(recursive=True))
    with pytest.raises(JobError, match="would both have the id"):
        run_job(tmp_path / "audio", tmp_path / "out", ids="stem")
    assert hosts == [False]
    assert eventually(lambda: set(psutil.Process().children(recursive=True)) <= children)
    assert capfd.readouterr().err == ""


def test_a_temporary_folder_too_long_for_a_socket(tmp_path, corpus):
    os.environ["TMPDIR"] = str(put(tmp_path / ("long" * 30) / "x", b"").parent)
    assert_holds(run_job(tmp_path / "audio", tmp_path / "out", cluster={"workers": 1})[1], corpus)
