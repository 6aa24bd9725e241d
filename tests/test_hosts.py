"""Whole jobs on other hosts, with TLS, and on workers of `dask cuda worker`.

A host is a network namespace, with a name and mounts of its own.
"""

import os
import subprocess
import sys
import textwrap
import uuid
from contextlib import ExitStack, contextmanager, suppress

import dask
import psutil
import pytest
from distributed import Client, LocalCluster

import distmfcc
from distmfcc import Job, JobError
from distmfcc.cluster.connect import connect
from distmfcc.job import ClusterOptions
from distmfcc.planning import tasks
from tests.processes import LOOPBACK, eventually
from tests.support import (
    assert_holds,
    assert_same_stores,
    put,
    python_environment,
    run_job,
    run_python,
    write_corpus,
)

CUDA_WORKER = [sys.executable, "-m", "dask_cuda.cli"]
DASK = [sys.executable, "-m", "dask"]


def on(host):
    return ["--host", host, "--no-dashboard", "--dashboard-address", f"{host}:0"]


@contextmanager
def running(command, folder, **variables):
    """What it prints is shown if the test fails."""
    environment = python_environment(TMPDIR=str(folder), **variables)
    with psutil.Popen(list(map(str, command)), cwd=folder, env=environment) as process:
        try:
            yield process
        finally:
            family = [process, *process.children(recursive=True)] if process.poll() is None else []
            for each in family:
                with suppress(psutil.Error):
                    each.kill()


def with_each_task(folder, body):
    """A worker's option to run `body` for each task, which calls `run()` for the real work."""
    lines = "".join(f"        {line}\n" for line in textwrap.dedent(body).strip().splitlines())
    source = (
        "import os, time\n"
        "def dask_setup(_):\n"
        "    from distmfcc.running.worker import Worker\n"
        "    real = Worker.run\n"
        "    def instead(*given):\n"
        "        run = lambda: real(*given)\n"
        f"{lines}"
        "    Worker.run = instead\n"
    )
    return ["--preload", put(folder / f"hook_{uuid.uuid4().hex}.py", source.encode())]


class Network:
    """Host 0 is a switch too. Nothing is added to the machine's own network."""

    def __init__(self, stack, hosts):
        self._names = [f"distmfcc-{os.getpid()}-{number}" for number in range(hosts)]
        for number, name in enumerate(self._names):
            subprocess.run(["ip", "netns", "add", name], check=True, capture_output=True)
            stack.callback(subprocess.run, ["ip", "netns", "delete", name])
            if number:
                self.ip(0, f"link add port{number} type veth peer name eth0 netns {name}")
                self.ip(0, f"link set port{number} master eth0 up")
            else:
                self.ip(0, "link add eth0 type bridge")
            self.ip(number, f"address add {self.address(number)}/24 dev eth0")
            self.ip(number, "link set eth0 up")
            self.ip(number, "link set lo up")

    def ip(self, host, words):
        command = ["ip", "-netns", self._names[host], *words.split()]
        subprocess.run(command, check=True, capture_output=True)

    def address(self, host):
        return f"10.0.0.{host + 1}"

    def inside(self, host, first="true"):
        shell = ["sh", "-c", f'hostname node{host} && {first} && exec "$@"', "-"]
        return ["ip", "netns", "exec", self._names[host], "unshare", "--uts", *shell]


@pytest.fixture
def network():
    with ExitStack() as stack:
        try:
            network = Network(stack, 5)
            subprocess.run([*network.inside(1), "true"], check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"needs iproute2, and the right to make network namespaces: {error}")
        yield network


def test_three_hosts_with_one_cut_off_and_a_fourth_with_a_disk_of_its_own(tmp_path, network):
    write_corpus(tmp_path / "audio", 60)
    (tmp_path / "stores").mkdir()
    scheduler = f"tcp://{network.address(0)}:8786"
    cut_off = """
        open("reached", "w").close()
        while not os.path.exists("cut"): time.sleep(0.05)
        effort = run()
        open("wrote", "w").close()
        return effort
    """
    patient = """
        while not os.path.exists("go"): time.sleep(0.05)
        return run()
    """
    client = (
        "import distmfcc, distributed, sys\n"
        "from distmfcc.planning import tasks as plan; from distmfcc.cluster import members\n"
        "plan._MIN_TASK_BYTES, members.SILENT_SECONDS = 1, 3\n"
        f"client = distributed.Client('{scheduler}', timeout=120)\n"
        "client.wait_for_workers(3)\n"
        "job = distmfcc.Job(input='audio', output='stores/out', cluster={'device': 'cpu'})\n"
        "log = open('said', 'w', buffering=1)\n"
        "report = distmfcc.submit(job, client, say=lambda text: print(text, file=log)).result()\n"
        "print(*sorted(report.tasks_by_worker), file=log)\n"
    )
    with ExitStack() as stack:

        def start(host, command, first="true"):
            return stack.enter_context(running([*network.inside(host, first), *command], tmp_path))

        def start_worker(host, *options, first="true"):
            options += ("--no-nanny", "--nthreads", 1, "--worker-port", 9000)
            start(host, [*DASK, "worker", scheduler, *on(network.address(host)), *options], first)

        def said():
            return (tmp_path / "said").read_text()

        start(0, [*DASK, "scheduler", *on(network.address(0))])
        for host, body in enumerate([patient, patient, cut_off], 1):
            start_worker(host, *with_each_task(tmp_path, body))
        job = start(0, [sys.executable, "-c", client])
        assert eventually((tmp_path / "reached").exists, 120)
        start_worker(4, first=f"mount -t tmpfs none {tmp_path}/stores && mkdir stores/out")
        assert eventually(lambda: "Leaving out" in said(), 120)
        network.ip(0, "link set port3 down")
        put(tmp_path / "cut", b"")
        put(tmp_path / "go", b"")
        assert job.wait(120) == 0
        assert eventually((tmp_path / "wrote").exists)

    assert f"10.0.0.5:9000 on node4 has a {tmp_path}/stores/out of its own" in said()
    assert "10.0.0.4:9000 on node3 is silent" in said()
    assert said().endswith("\ntcp://10.0.0.2:9000 tcp://10.0.0.3:9000\n")
    expected = run_job(tmp_path / "audio", tmp_path / "undisturbed")[1]
    assert_same_stores(distmfcc.open(tmp_path / "stores/out"), expected)


@pytest.fixture
def tls(tmp_path):
    """Dask's settings, in which one certificate serves as the authority and for all roles."""
    self_signed = pytest.importorskip("tests.servers").self_signed
    self_signed(tmp_path / "all.pem")
    names = ["ca-file", "client.cert", "scheduler.cert", "worker.cert"]
    settings = {f"distributed.comm.tls.{name}": str(tmp_path / "all.pem") for name in names}
    return settings | {"distributed.comm.require-encryption": True}


def export(monkeypatch, settings):
    for name, value in settings.items():
        variable = f"dask_{name}".upper().replace(".", "__").replace("-", "_")
        monkeypatch.setenv(variable, str(value))


def test_tls_from_dasks_settings_on_a_local_and_a_joined_cluster(tmp_path, tls, monkeypatch):
    corpus, audio = write_corpus(tmp_path / "audio", 4), tmp_path / "audio"
    export(monkeypatch, tls)
    report, store = run_job(audio, tmp_path / "local", cluster={"workers": 1})
    assert min(report.tasks_by_worker).startswith("tls://127.0.0.1")
    assert_holds(store, corpus)
    with (
        dask.config.set(tls),
        LocalCluster(n_workers=1, processes=False, **LOOPBACK) as cluster,
    ):
        assert cluster.scheduler_address.startswith("tls://")
        joining = {"scheduler": cluster.scheduler_address}
        assert_holds(run_job(audio, tmp_path / "joined", cluster=joining)[1], corpus)


@pytest.mark.parametrize(
    ("scheduler", "changes", "message"),
    [
        (
            "tls://127.0.0.1:{}",
            {"ca-file": None},
            "uses TLS, but .*tls.ca-file is not set.*CA_FILE",
        ),
        (None, {"worker.cert": None}, "require-encryption asks for TLS, .*worker.cert is not set"),
        (None, {"client.key": "/no/key"}, "client.key is /no/key, which cannot be read"),
        ("tls://127.0.0.1:{}", {"ca-file": "other.pem"}, "cannot join .*certificate"),
        ("tcp://127.0.0.1:{}", {}, "cannot join .*as tls://HOST:PORT"),
    ],
)
def test_tls_without_the_right_certificates(
    tmp_path, tls, monkeypatch, scheduler, changes, message
):
    monkeypatch.chdir(tmp_path)
    pytest.importorskip("tests.servers").self_signed(tmp_path / "other.pem")
    changes = {f"distributed.comm.tls.{name}": value for name, value in changes.items()}
    with dask.config.set(tls), LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        options = ClusterOptions(scheduler=scheduler and scheduler.format(cluster.scheduler.port))
        with (
            dask.config.set(changes),
            pytest.raises(JobError, match=message),
            connect(options, None if scheduler else "cpu"),
        ):
            pass


ILLEGAL_ADDRESS = """
    import contextlib, cupy
    source = 'extern "C" __global__ void stray(unsigned long long at) { *(volatile int*)at = 1; }'
    with contextlib.suppress(FileExistsError):
        os.mkdir("struck")
        cupy.RawKernel(source, "stray")((1,), (1,), (cupy.uint64(8),))
        with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError):
            cupy.cuda.runtime.deviceSynchronize()
    return run()
"""


def run_on_cuda_workers(tmp_path, monkeypatch, bodies):
    """Each is a `dask cuda worker` on the first GPU. Returns what was said."""
    write_corpus(tmp_path / "audio", 200)
    expected = run_job(tmp_path / "audio", tmp_path / "undisturbed", cluster={"device": "gpu"})[1]
    monkeypatch.setattr(tasks, "_MIN_TASK_BYTES", 1)
    first_gpu, said = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0], []
    with ExitStack() as stack:
        cluster = stack.enter_context(LocalCluster(n_workers=0, **LOOPBACK))
        client = stack.enter_context(Client(cluster, set_as_default=False))
        for body in bodies:
            command = [*CUDA_WORKER, cluster.scheduler_address, *on("127.0.0.1")]
            command += with_each_task(tmp_path, body)
            stack.enter_context(running(command, tmp_path, CUDA_VISIBLE_DEVICES=first_gpu))
        client.wait_for_workers(len(bodies), timeout=180)
        job = Job(input=tmp_path / "audio", output=tmp_path / "out", cluster={"device": "gpu"})
        run = distmfcc.submit(job, client, say=said.append)
        stack.callback(run.cancel)
        run.result(180)
    assert_same_stores(distmfcc.open(job.output), expected)
    return "\n".join(said)


@pytest.mark.gpu
def test_two_cuda_workers_share_a_gpu_and_one_is_killed(tmp_path, monkeypatch):
    survivor = """
        while not os.path.exists("killed"): time.sleep(0.01)
        return run()
    """
    victim = """
        effort = run()
        if vars(given[0]).setdefault("first", given[1]) is not given[1]:
            open("killed", "w").close()
            os.kill(os.getppid(), 9)
            os.kill(os.getpid(), 9)
        return effort
    """
    said = run_on_cuda_workers(tmp_path, monkeypatch, [survivor, victim])
    assert "2 workers" in said
    assert "was lost" in said


@pytest.mark.gpu
def test_a_sticky_cuda_error_restarts_the_worker(tmp_path, monkeypatch):
    said = run_on_cuda_workers(tmp_path, monkeypatch, [ILLEGAL_ADDRESS])
    assert said.count("broke, and is being restarted") == 1


@pytest.mark.gpu
def test_a_sticky_cuda_error_in_the_users_process_moves_the_job_to_a_cluster(tmp_path):
    corpus, hook = write_corpus(tmp_path / "audio", 20), with_each_task(tmp_path, ILLEGAL_ADDRESS)
    code = f"exec(open('{hook[1]}').read()); dask_setup(None); import distmfcc.cli as c; c.main()"
    arguments = ["submit", "--input", "audio", "--output", "out", "--device", "gpu"]
    done = run_python("-c", code, *arguments, cwd=tmp_path)
    assert (done.returncode, "Going on in a local cluster" in done.stderr) == (0, True), done.stderr
    assert_holds(distmfcc.open(tmp_path / "out"), corpus, "gpu")
