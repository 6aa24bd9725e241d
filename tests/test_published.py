"""The published experiments at toy sizes, with their kernels and schedules on the host."""

from contextlib import contextmanager

import numpy as np
import pytest

import distmfcc
from benchmarks.published import with_copies
from benchmarks.published.__main__ import EXPERIMENTS, report
from benchmarks.published.on_device import our_fft
from benchmarks.published.rig import Rig
from benchmarks.published.staged import Staged
from distmfcc.engines.gpu.rows import rows_source
from tests.host.device import HostDevice, HostStream
from tests.test_kernels import compile_with_nvrtc


class CurrentStream(HostStream):
    """CuPy launches on the active stream, whichever was meant."""

    current = None

    @contextmanager
    def active(self):
        before, CurrentStream.current = CurrentStream.current, self
        yield
        CurrentStream.current = before

    def launch(self, *arguments):
        assert self is CurrentStream.current
        super().launch(*arguments)


class HostCard(HostDevice):
    """A stream's work is done only when something waits for it, so a missing wait leaves NaNs."""

    name = "the host"

    def new_stream(self):
        return CurrentStream()

    def poison(self, memory):
        memory[:] = 0xFF

    def follow(self, stream, earlier):
        def event():
            pass

        def wait_for_event():
            while event in earlier.queue:
                earlier.queue.pop(0)()

        earlier.queue.append(event)
        stream.queue.append(wait_for_event)

    def graph(self, stream, queue):
        return queue

    def seconds(self, stream, queue, repeats):
        return 1.0

    def cufft(self, out, source, points, count, is_real):
        transform, dtype = (np.fft.rfft, np.float32) if is_real else (np.fft.fft, np.complex64)
        rows, target = source.view(dtype).reshape(count, points), out.view(np.complex64)
        return lambda: transform(rows, out=target.reshape(count, -1))

    def cublas(self, out, left, right, rows):
        a, product = (each.view(np.float32).reshape(rows, -1) for each in (left, out))
        return lambda: np.matmul(a, right.view(np.float32).reshape(a.shape[1], -1), out=product)


@pytest.fixture
def rig(host_device, monkeypatch):
    extract = distmfcc.extract
    monkeypatch.setattr(
        distmfcc,
        "extract",
        lambda clip, sample_rate, device: extract(clip, sample_rate, device="cpu"),
    )
    monkeypatch.setattr(with_copies, "median_seconds", lambda *_: 1.0)
    clips = {"clip_samples": 1000, "clips": 2, "clip_counts": (2,), "streams": 2}
    recordings = {"seconds": 0.56, "recording_seconds": (0.56,)}
    return Rig(HostCard(host_device.build_folder), (512,), 16 * 512, **clips, **recordings)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_variant_matches_the_reference(rig, name, capsys):
    assert report(rig, [name]), capsys.readouterr().err
    assert f"| {EXPERIMENTS[name].published} | " in capsys.readouterr().out


def test_nvrtc_compiles_the_variants(rig, monkeypatch):
    sources = []
    monkeypatch.setattr(rig.card, "compile", lambda source, names: sources.append(source) or names)
    Staged(rig.card, rig.recipe)
    our_fft(rig, 512)
    assert len(sources) == 4
    for source in set(sources) - {rows_source(rig.recipe)}:
        assert "warning" not in compile_with_nvrtc(source, "sm_90")


def test_a_wrong_variant_gets_no_time_and_stops_no_other(rig, monkeypatch, capsys):
    monkeypatch.setattr(HostCard, "cublas", lambda *_: lambda: None)
    assert not report(rig, ["mel"])
    printed = capsys.readouterr()
    assert "cuBLAS in float32 | failed |" in printed.out
    assert "| CSR | 1,000,000 (1.00x) |" in printed.out
    assert "some output was not written" in printed.err
