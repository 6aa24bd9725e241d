"""Choosing a device, with made-up drivers."""

import sys

import pytest

from distmfcc import JobError
from distmfcc.engines.gpu import detect
from distmfcc.engines.gpu.detect import Driver, Gpu, choose_device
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
