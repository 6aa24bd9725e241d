"""The Docker files and the Slurm scripts, as far as they can be checked without either."""

import ctypes
import json
import os
import re
import shlex
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tomllib
from contextlib import ExitStack, contextmanager, suppress

import pytest
import typer
import yaml

import distmfcc
from distmfcc.cli import app
from tests.processes import eventually
from tests.support import ROOT, assert_holds, put, python_environment, run_python, write_corpus

DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()
SERVICES = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())["services"]
SCRIPTS = sorted(ROOT.glob("jobs/slurm/*.sbatch"))


def command_of(service):
    return SERVICES[service]["entrypoint"] + SERVICES[service].get("command", [])


def commands_in(text):
    lines = re.findall(r"\b(?:dask scheduler|dask cuda worker|distmfcc submit) .*", text)
    return [shlex.split(line) for line in lines]


def options_of(command):
    if command[0] == "distmfcc":
        program = typer.main.get_command(app).commands["submit"]
    elif command[1] == "scheduler":
        program = pytest.importorskip("distributed.cli.dask_scheduler").main
    else:
        program = pytest.importorskip("dask_cuda.cli").worker
    return {name for each in program.params for name in each.opts + each.secondary_opts}


@contextmanager
def running(*command, **options):
    process = subprocess.Popen(list(map(str, command)), start_new_session=True, **options)
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def test_nothing_runs_as_root():
    assert re.findall(r"^USER (.*)", DOCKERFILE, re.MULTILINE) == ["1000:1000"]
    for service in SERVICES.values():
        assert re.sub(r"\$\{\w+:-(\d+)\}", r"\1", service["user"]) == "1000:1000"
        assert not service.get("privileged")


def test_only_the_dashboard_is_published_and_only_on_loopback():
    [port] = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert re.fullmatch(r"127\.0\.0\.1:.*:8787", port)
    assert not any("network_mode" in service for service in SERVICES.values())


def test_the_image_gets_what_the_wheel_is_built_from_and_no_more():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    project, wheel = settings["project"], settings["tool"]["hatch"]["build"]["targets"]["wheel"]
    needed = {
        "pyproject.toml",
        project["readme"],
        *project["license-files"],
        *wheel["only-include"],
    }
    copies = re.findall(r"^COPY (.*) \S+$", DOCKERFILE, re.MULTILINE)
    rules = (ROOT / ".dockerignore").read_text().splitlines()
    assert set(" ".join(copies).split()) == needed
    assert {rule[1:] for rule in rules[rules.index("*") :] if rule[0] == "!"} == needed
    assert "cuda" + re.search(r"ARG CUDA=(\d+)", DOCKERFILE)[1] in project["optional-dependencies"]


def test_data_has_the_same_paths_on_the_host_and_in_each_container():
    assert SERVICES["worker"]["volumes"] == SERVICES["submit"]["volumes"]
    source, store, _ = SERVICES["worker"]["volumes"]
    assert (source["source"], store["source"]) == (source["target"], store["target"])
    assert (source.get("read_only"), store.get("read_only")) == (True, None)


def test_the_commands_have_the_options_that_they_are_given():
    """Dask takes an unknown one for a preload script's."""
    files = [*SCRIPTS, ROOT / "docs/clusters.md"]
    found = [commands_in(re.sub(r"\\\n|`[^`\n]+`", "", file.read_text())) for file in files]
    assert all(found)
    for command in [*map(command_of, SERVICES), *(each for some in found for each in some)]:
        assert {word for word in command if word.startswith("--")} <= options_of(command), command
        if command[0] == "dask":  # or its HTTP server listens on every interface
            assert command[command.index("--dashboard-address") + 1].partition(":")[0]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_slurm_scripts_are_valid_and_may_be_requeued(script):
    subprocess.run(["bash", "-n", script], check=True)
    head = re.match(r"(#.*\n)+", script.read_text())[0]  # Slurm reads no further than a command
    assert head.count("#SBATCH") == script.read_text().count("#SBATCH")
    assert "--requeue" in head


@pytest.mark.parametrize("time_is_up", [False, True])
def test_the_one_node_script_asks_to_be_requeued_only_at_its_time_limit(tmp_path, time_is_up):
    work = "kill -USR1 $PPID; exec sleep 120" if time_is_up else "exit 3"
    for name, rest in {"distmfcc": work, "scontrol": ""}.items():
        text = f'#!/bin/sh\necho {name} "$@" >> {tmp_path}/calls\n{rest}\n'
        put(tmp_path / name, text.encode()).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    with running("bash", ROOT / "jobs/slurm/one-node.sbatch", "a.yaml", env=environment) as script:
        assert script.wait(60) == 3 or time_is_up
    calls = (tmp_path / "calls").read_text().splitlines()
    assert calls == ["distmfcc submit a.yaml"] + ["scontrol requeue 7"] * time_is_up


def test_the_settings_for_several_nodes_let_in_only_those_who_have_their_key(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    import dask
    from distributed import Client, LocalCluster, Security

    def security(name):
        subprocess.run([ROOT / "jobs/dask-settings.sh", tmp_path / name], check=True)
        with dask.config.set(dask.config.merge(dask.config.config, settings_in(name))):
            return Security()

    def settings_in(name):
        return yaml.safe_load((tmp_path / name / "dask.yaml").read_text())

    ours, theirs = security("our keys"), security("their keys")
    theirs.tls_ca_file = ours.tls_ca_file
    assert ours.require_encryption
    assert (tmp_path / "our keys/key.pem").stat().st_mode & 0o077 == 0
    http = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=0, host="127.0.0.1", security=ours, **http) as cluster:
        with Client(cluster.scheduler_address, security=ours, set_as_default=False) as client:
            assert client.scheduler_info()["address"].startswith("tls://127.0.0.1:")
        with pytest.raises(OSError, match=r"connect|TLS"):
            Client(cluster.scheduler_address, security=theirs, timeout=1, set_as_default=False)


def test_closing_a_tls_connection_leaves_no_error_for_the_next(tmp_path):
    from tornado.iostream import SSLIOStream

    import distmfcc.cluster.tls  # noqa: F401

    openssl = ctypes.CDLL(getattr(ssl._ssl, "__file__", None))
    if not hasattr(openssl, "ERR_peek_error"):
        pytest.skip("this Python hides its OpenSSL")
    openssl.BIO_new_file(bytes(tmp_path / "missing"), b"r")
    assert openssl.ERR_peek_error()
    stream = SSLIOStream.__new__(SSLIOStream)
    stream.socket = socket.socket()
    stream.close_fd()
    assert not openssl.ERR_peek_error()


def run_compose_commands(folder, *options, **environment):
    """With loopback and free ports in place of the containers' network. Returns the summary."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = {"8786": a.getsockname()[1], "8787": b.getsockname()[1]}

    def here(words):
        text = re.sub(r"scheduler:(\d+)", lambda m: f"127.0.0.1:{ports[m[1]]}", json.dumps(words))
        return json.loads(text)

    with ExitStack() as stack:
        for name, more in [("scheduler", []), ("worker", ["--host", "127.0.0.1"])]:
            env = python_environment(**SERVICES[name].get("environment", {}), **environment)
            command = [sys.executable, "-m", *here(command_of(name)), *more]
            process = stack.enter_context(running(*command, env=env, cwd=folder))
            check = here(SERVICES[name]["healthcheck"]["test"])[2:]
            assert eventually(
                lambda p=process, c=check: p.poll() or not run_python(*c).returncode, 120
            )
            assert process.poll() is None
        done = run_python("-m", *here(command_of("submit")), *options, cwd=folder)
    assert done.returncode == 0, done.stderr
    assert f"on the cluster at tcp://127.0.0.1:{ports['8786']}" in done.stderr
    return done.stdout


@pytest.mark.gpu
def test_the_commands_of_the_compose_file_run_a_job(tmp_path):
    corpus = write_corpus(tmp_path / "audio", 24)
    summary = run_compose_commands(tmp_path, "--input", "audio", "--output", "out")
    assert "Decoded: 24 on the GPU" in summary
    assert_holds(distmfcc.open(tmp_path / "out"), corpus, "gpu")
