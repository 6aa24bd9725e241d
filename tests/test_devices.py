"""Choosing a device, with made-up drivers."""

import sys

import pytest

from distmfcc import Job, JobError
from distmfcc.engines.gpu import detect
from distmfcc.engines.gpu.detect import Driver, Gpu, choose_device
from distmfcc.planning import order
from distmfcc.planning.tasks import costs
from distmfcc.running.hosted import HostProcess
from tests.support import run_job, write_corpus

HOPPER, VOLTA = Gpu("H100", 80 << 30, (9, 0)), Gpu("V100", 16 << 30, (7, 0))


@pytest.fixture
def machine(monkeypatch):
    def pretend(driver, *installed):
        monkeypatch.setattr(detect, "find_driver", lambda: driver)
        monkeypatch.setattr(detect, "find_spec", lambda name: name if name in installed else None)
        monkeypatch.setattr(detect, "installed_version", dict.fromkeys(installed, "1").get)

    return pretend


@pytest.mark.parametrize(
    ("driver", "installed", "way_out"),
    [
        (Driver((13, 0), (HOPPER,)), [], "pip install 'distmfcc[cuda13]'"),
        (Driver((12, 4), (HOPPER,)), [], "pip install 'distmfcc[cuda12]'"),
        (Driver((13, 0), (VOLTA,)), [], "pip install 'distmfcc[cuda12]'"),
        (Driver((13, 0), (HOPPER,)), ["cupy"], "without dask-cuda"),
        (Driver((12, 4), (HOPPER,)), ["cupy", "cupy-cuda13x"], "pip uninstall cupy-cuda13x"),
        (Driver((11, 8), (VOLTA,)), ["cupy"], "Upgrade it"),
        (Driver((13, 0), error=803), ["cupy"], "CUDA error 803"),
    ],
)
def test_a_gpu_that_cannot_be_used(machine, driver, installed, way_out):
    machine(driver, *installed)
    device, reason = choose_device("auto", for_cluster=True)
    assert device == "cpu"
    assert way_out in reason
    with pytest.raises(JobError) as refusal:
        choose_device("gpu", for_cluster=True)
    assert way_out in str(refusal.value)


def test_auto_takes_a_usable_gpu_and_is_quiet_without_one(machine):
    machine(Driver((13, 0), (HOPPER,)), "cupy", "dask_cuda")
    assert choose_device("auto", for_cluster=True) == ("gpu", None)
    assert choose_device("cpu") == ("cpu", None)
    machine(Driver())
    assert choose_device("auto") == ("cpu", None)


def test_a_job_says_how_to_use_the_gpu_that_it_sees(machine, tmp_path, capsys):
    machine(Driver((13, 0), (HOPPER,)))
    write_corpus(tmp_path / "audio", 1)
    report, _ = run_job(tmp_path / "audio", tmp_path / "out", cluster={"device": "auto"})
    assert report.device == "cpu"
    install = f"{sys.executable} -m pip install"
    assert f"H100 cannot be used without CuPy. To use it: {install}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("has_gpu", "limit", "in_process"), [(True, 2, True), (True, 100, False), (False, 2, False)]
)
def test_one_gpu_takes_a_larger_job_without_a_cluster(
    machine, monkeypatch, tmp_path, has_gpu, limit, in_process
):
    machine(Driver((13, 0), (HOPPER,) * has_gpu), "cupy", "dask_cuda")
    write_corpus(tmp_path / "audio", 4)
    job = Job(input=tmp_path / "audio", output=tmp_path / "out")
    cost = costs(order.accept(job, False, lambda device: None).files).sum()
    monkeypatch.setattr(order, "SMALL_JOB_BYTES", cost // limit)
    monkeypatch.setattr(order, "_LIKELY_FILE_BYTES", {"cpu": 0, "gpu": 0})
    accepted = order.accept(job, False, lambda device: None)
    assert (accepted.device, accepted.in_process) == ("gpu" if has_gpu else "cpu", in_process)


def test_a_cluster_that_was_started_for_a_gpu_that_is_not_there_is_replaced(
    machine, monkeypatch, tmp_path
):
    machine(Driver((13, 0)), "cupy", "dask_cuda")
    monkeypatch.setattr(detect, "_library", object)
    monkeypatch.setattr(order, "SMALL_JOB_BYTES", 1)
    devices, start = [], HostProcess.__init__
    monkeypatch.setattr(HostProcess, "__init__", lambda *at: (devices.append(at[2]), start(*at))[1])
    write_corpus(tmp_path / "audio", 2)
    with pytest.raises(JobError, match="No NVIDIA GPU is visible"):
        run_job(tmp_path / "audio", tmp_path / "out", cluster={"device": "gpu"})
    report, store = run_job(tmp_path / "audio", tmp_path / "out", cluster={"device": "auto"})
    assert (devices, report.device, len(store)) == (["gpu", "gpu", "cpu"], "cpu", 2)
