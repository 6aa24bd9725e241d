"""Files whose reads crash, hang or fail, in processes that have host/bad_reads.cpp preloaded."""

import shutil
import subprocess

import pytest

from distmfcc.processes.forks import DECODERS
from tests.support import ROOT, put

ALWAYS = 10**9


@pytest.fixture(scope="module")
def bad_reads(tmp_path_factory):
    """The decoders of a module's jobs have the library, and so do the programs that it starts."""
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    library = tmp_path_factory.mktemp("preloaded") / "bad_reads.so"
    source = ROOT / "tests/host/bad_reads.cpp"
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-U_FORTIFY_SOURCE", source, "-o", library], check=True
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LD_PRELOAD", str(library))
        DECODERS.stop()
        yield
        DECODERS.stop()


def spoil(path, kind, number=0, offset=0, times=ALWAYS):
    put(path.with_name(f"{path.name}.fault"), f"{kind} {int(number)} {offset} {times}".encode())


def times_met(path):
    met = path.with_name(f"{path.name}.met")
    return met.stat().st_size if met.exists() else 0
