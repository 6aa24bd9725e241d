import functools
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from distmfcc.engines.gpu.detect import choose_device
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.planning import tasks
from distmfcc.routes import decoder_pool
from distmfcc.routes.decoder import Decoder
from distmfcc.routes.pulse import Pulse
from distmfcc.running import worker
from distmfcc.sources import fetch
from tests.bench import Bench
from tests.exporting import write_calls
from tests.host.device import HostDevice
from tests.support import ROOT, run_job

# A shell's background jobs ignore Ctrl-C, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and choose_device("auto")[0] != "gpu":
        pytest.skip("needs an NVIDIA GPU and CuPy")


@pytest.fixture(scope="session")
def host_device(tmp_path_factory):
    if not shutil.which("g++") and not os.environ.get("CI"):
        pytest.skip("running kernels on the host needs g++")
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "kernels"
    folder.mkdir(exist_ok=True)
    return HostDevice(folder)


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=["cpu", "host", pytest.param("gpu", marks=pytest.mark.gpu)])
def engine_place(request):
    """The CPU engine, the kernels on the host, or a real card."""
    return request.getfixturevalue("host_device") if request.param == "host" else request.param


@pytest.fixture
def new_bench(engine_place):
    return functools.partial(Bench.on, engine_place)


@pytest.fixture
def run_on(monkeypatch):
    """`run_job` in one of those places."""

    def run(place, input, output, cluster=(), **options):
        with monkeypatch.context() as patch:
            if isinstance(place, HostDevice):
                patch.setattr(worker, "new_engine", lambda _, *rest: GpuEngine(place, *rest))
            device = "gpu" if place == "gpu" else "cpu"
            return run_job(input, output, cluster=dict(cluster, device=device), **options)

    return run


class _DecoderHere:
    is_new, is_open = False, True

    def __init__(self, setting, pin):
        self.batch_bytes = setting.capacity.size
        buffer = np.empty(self.batch_bytes, np.uint8)
        self._decoder = Decoder(setting, buffer, Pulse(), fetch.read_range)

    def steps(self, lot, clock, check):
        return self._decoder.steps(lot, clock)

    def close(self, *_):
        pass

    hang_up = close


@pytest.fixture
def decoding_here(monkeypatch):
    """Jobs decode in this process, where patches and probes reach the decoder."""
    monkeypatch.setattr(decoder_pool, "DecoderProcess", _DecoderHere)


@pytest.fixture
def audio(tmp_path):
    return tmp_path / "audio"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "deep/out.zarr"


@pytest.fixture
def small_tasks(monkeypatch):
    monkeypatch.setattr(tasks, "_MIN_TASK_BYTES", 1)


@pytest.fixture
def recordings():
    """Public recordings that are not part of the project."""
    folder = Path(os.environ.get("DISTMFCC_TEST_AUDIO", ROOT.parent / "shared/audio"))
    if not folder.is_dir():
        pytest.skip("set DISTMFCC_TEST_AUDIO to a folder with librispeech/ and flac-testbench/")
    return folder


@pytest.fixture(scope="session")
def calls(tmp_path_factory):
    """A store of segments, channels and speeds. It is shared, so never to be changed."""
    folder = tmp_path_factory.mktemp("calls")
    options = {"features": "lhotse-fbank", "audio": {"channel": "each", "speeds": [1.0, 0.8]}}
    return run_job(write_calls(folder), folder / "calls.zarr", allow_failures=1, **options)[1]
