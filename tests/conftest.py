import os
import shutil
from pathlib import Path

import pytest

from distmfcc.engines.gpu.detect import choose_device
from tests.host.device import HostDevice
from tests.support import ROOT


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and choose_device("auto")[0] != "gpu":
        pytest.skip("needs an NVIDIA GPU and CuPy")


@pytest.fixture(scope="session")
def host_device(tmp_path_factory):
    if not shutil.which("g++") and not os.environ.get("CI"):
        pytest.skip("running kernels on the host needs g++")
    return HostDevice(tmp_path_factory.mktemp("kernels"))


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def recordings():
    """Public recordings that are not part of the project."""
    folder = Path(os.environ.get("DISTMFCC_TEST_AUDIO", ROOT.parent / "shared/audio"))
    if not folder.is_dir():
        pytest.skip("set DISTMFCC_TEST_AUDIO to a folder with librispeech/ and flac-testbench/")
    return folder
