import os
import pty
import shutil
import signal
import subprocess
import sys
import textwrap
import zipfile
from contextlib import suppress

import pytest
import soundfile
from distributed import LocalCluster

import distmfcc
from distmfcc import Job
from distmfcc.commands import catalogue
from distmfcc.presets import PRESETS
from distmfcc.report import Progress
from tests.support import (
    EXAMPLE_AUDIO,
    ROOT,
    assert_holds,
    put,
    python_environment,
    run_cli,
    run_python,
    write_corpus,
)
from tests.test_cluster import LOOPBACK

FLAGS = ["submit", "--input", "audio", "--output", "out"]


def example_corpus():
    files = [file for file in sorted(EXAMPLE_AUDIO.rglob("*.*")) if file.suffix != ".txt"]
    return {str(f.relative_to(EXAMPLE_AUDIO)): soundfile.read(f, dtype="int16")[0] for f in files}


def test_the_example_job(tmp_path, device):
    shutil.copytree(ROOT / "jobs", tmp_path / "jobs")
    done = run_cli("submit", "jobs/corpus.yaml", "--device", device, "--profile", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert f"6 on the {device.upper()}" in done.stdout
    assert "Bottleneck: " in done.stdout
    assert f"Device: {device.upper()}" in done.stderr
    assert "100%: 0.005 of 0.005 hours" in done.stderr
    assert "\x1b" not in done.stderr + done.stdout
    for fact in ("6 clips", "0.005 hours", "x real time", "Passed over: 1 (1 .txt)", "Failures: 0"):
        assert fact in done.stdout
    assert f"Store: {tmp_path}/out/corpus.zarr" in done.stdout
    assert_holds(distmfcc.open(tmp_path / "out/corpus.zarr"), example_corpus(), device)


def test_status_1_when_too_many_clips_fail(tmp_path):
    write_corpus(tmp_path / "audio", 2)
    put(tmp_path / "audio/[red]\x1b[2J.wav", b"")
    done = run_cli(*FLAGS, "--preset", "mfcc-12", cwd=tmp_path)
    assert done.returncode == 1
    assert r"[red]\x1b[2J.wav: the file is empty" in done.stdout
    assert len(distmfcc.open(tmp_path / "out")) == 2
    put(tmp_path / "job.yaml", b"allow_failures: 1")
    assert run_cli(*FLAGS, "job.yaml", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["submit"], "Give a job file, or both"),
        (["submit", "gone.yaml"], "Cannot read the job file gone.yaml"),
        (["submit", "audio"], "--input"),
        ([*FLAGS, "audio/speaker0/0000.wav"], "put a glob in quotes"),
        (["submit", "--input", "gone", "--output", "out"], "there is no file or folder"),
        (["submit", "--input", "audio", "--output", "audio"], "not a distmfcc store"),
        ([*FLAGS, "--preset", "[bold]"], "no preset '[bold]'"),
        ([*FLAGS, "--device", "gpu"], "No NVIDIA GPU is visible"),
    ],
)
def test_status_2_when_refused(tmp_path, arguments, message):
    write_corpus(tmp_path / "audio", 1)
    done = run_cli(*arguments, cwd=tmp_path, env=python_environment(CUDA_VISIBLE_DEVICES=""))
    assert done.returncode == 2
    assert message in done.stderr
    assert "Traceback" not in done.stderr
    assert os.listdir(tmp_path) == ["audio"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run(tmp_path, number):
    write_corpus(tmp_path / "audio", 1)
    with LocalCluster(n_workers=0, **LOOPBACK) as cluster:
        put(
            tmp_path / "job.yaml", f"cluster: {{scheduler: '{cluster.scheduler_address}'}}".encode()
        )
        command = [sys.executable, "-m", "distmfcc", *FLAGS, "job.yaml"]
        with subprocess.Popen(
            command, cwd=tmp_path, env=python_environment(), stderr=subprocess.PIPE, text=True
        ) as process:
            assert "Waiting for a worker" in process.stderr.readline()
            process.send_signal(number)
            assert process.communicate(timeout=60)[1].startswith("Interrupted.")
    assert process.returncode == 130


@pytest.mark.parametrize("library", ["pydantic", "numpy"])
def test_ctrl_c_while_a_library_loads(tmp_path, library):
    code = "try: __import__('signal').raise_signal(2)\nexcept BaseException: raise ImportError"
    put(tmp_path / f"{library}.py", code.encode())
    done = run_cli(*FLAGS, cwd=tmp_path)
    assert (done.returncode, "Traceback" in done.stderr) == (130, False)


def test_a_job_outlives_whoever_reads_its_messages(tmp_path):
    corpus = write_corpus(tmp_path / "audio", 2)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-u", "-m", "distmfcc", *FLAGS, "--device", "cpu"]
    done = subprocess.run(
        command, cwd=tmp_path, env=python_environment(), stdout=writer, stderr=writer
    )
    os.close(writer)
    assert done.returncode == 0
    assert_holds(distmfcc.open(tmp_path / "out"), corpus)


def test_a_terminal_gets_a_bar(tmp_path):
    write_corpus(tmp_path / "audio", 2)
    screen, terminal = pty.openpty()
    command, shown = [sys.executable, "-m", "distmfcc", *FLAGS], b""
    environment = python_environment(TERM="xterm", PYTHONUTF8="1")
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stderr=terminal) as process:
        os.close(terminal)
        with suppress(OSError):  # how Linux reports that the other side has closed
            while data := os.read(screen, 4096):
                shown += data
    os.close(screen)
    assert process.returncode == 0
    assert "━" in shown.decode()


def test_progress_is_told_in_hours_with_rate_and_time_left():
    progress = Progress(
        1000, 250, 2, hours=120, fraction=0.25, times_real_time=4e4, seconds_left=93
    )
    assert str(progress) == "120.0 of about 480.0 hours, 40,000x real time, 0:01:33 left, 2 failed"


def test_doctor(device):
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    done = run_cli("doctor", env=python_environment(**hidden))
    assert done.returncode == 0, done.stdout + done.stderr
    assert "FLAC ok, WAV ok" in done.stdout
    assert ("Kernel:    ok" if device == "gpu" else "no GPU is visible") in done.stdout


def test_a_wheel_runs_the_job_and_finds_its_kernels(tmp_path):
    pytest.importorskip("hatchling")
    built = run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    assert built.returncode == 0, built.stderr
    [wheel] = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert sorted(os.listdir(site / "distmfcc/kernels")) == sorted(os.listdir(ROOT / "kernels"))
    code = (
        "import distmfcc.engines.gpu.source as source\n"
        "print(source._KERNELS, 'plan_tiles' in source.kernel_source('features.cu', {}))"
    )
    assert run_python("-c", code, cwd=site).stdout == f"{site}/distmfcc/kernels True\n"
    done = run_cli(
        "submit", "--input", EXAMPLE_AUDIO, "--output", "out", "--device", "cpu", cwd=site
    )
    assert done.returncode == 0, done.stderr
    assert_holds(distmfcc.open(site / "out"), example_corpus())


def test_presets_are_listed_and_print_as_a_job_that_means_the_same(tmp_path):
    listed = run_cli("presets").stdout
    for name, preset in PRESETS.items():
        assert f"\n{name} " in listed
        job_file = put(tmp_path / "job.yaml", catalogue.as_yaml(name).encode())
        assert Job.from_yaml(job_file, input="a", output="b").features == preset.options
    assert run_cli("presets", "Whisper_128").stdout.strip() == catalogue.as_yaml("whisper-128")
    refused = run_cli("presets", "wisper")
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "Did you mean whisper?" in refused.stderr


def test_our_own_programs_leave_out_optional_libraries_that_are_slow_to_load(tmp_path):
    put(tmp_path / "ml_dtypes.py", b"")
    script = """
        import importlib.util, sys
        from distmfcc.basics.importing import run_as_own_program
        assert importlib.util.find_spec("ml_dtypes")
        run_as_own_program()
        import distmfcc.sources.statx
        assert not importlib.util.find_spec("ml_dtypes") and "scipy.linalg" not in sys.modules
        import scipy.linalg
    """
    done = run_python("-c", textwrap.dedent(script), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
