"""How the CPU engine divides its work, which must change no bit."""

import threading
import time

import numpy as np
import pytest

from distmfcc import Extractor, JobError, extract
from distmfcc.dsp.geometry import FFT_SIZES
from distmfcc.engines import cpu, cpu_kernels, cpu_threads
from tests.bench import Bench, assert_match_oracle
from tests.support import RATE, as_float, assert_same_bits, run_python, speech

FENCE = 4096
SLIDING = {"cmvn": "mean-variance", "cmvn_scope": "sliding", "cmvn_window": {"frames": 300}}
FEATURES = {
    "mfcc-12": "mfcc-12",
    "kaldi-mfcc, dithered": {"preset": "kaldi-mfcc", "dither_lsb": 1},
    "lhotse-fbank": "lhotse-fbank",
    "whisper": "whisper",
    "clamp and DCT": "torchaudio-mfcc",
    "clamp, CMVN and deltas": {
        "preset": "torchaudio-mfcc",
        "cmvn": "mean-variance",
        "deltas": {"order": 2},
    },
    "sliding CMVN and deltas": {**SLIDING, "deltas": {"order": 2, "rule": "savgol"}},
    "frames cut to the FFT": {"preset": "psf-mfcc", "frame": {"length_ms": 50, "hop_ms": 40}},
}


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("features", FEATURES.values(), ids=FEATURES)
def test_steps_and_threads_give_the_bits_of_each_clip_alone(features, threads, monkeypatch):
    lengths = [3000, 0, 1, 170, 999, 40_000, 250_000, 0, 4800, 4801, 30_000]
    clips = [speech(length, 999 * at) for at, length in enumerate(lengths)]
    clips[::2] = map(as_float, clips[::2])
    monkeypatch.setattr(cpu, "_STEP_SAMPLES", 1 << 21)
    alone = [Extractor(features, RATE, "cpu")(clip, RATE) for clip in clips]

    monkeypatch.setattr(cpu, "default_threads", lambda: threads)
    monkeypatch.setattr(cpu, "_STEP_SAMPLES", 70_000)
    monkeypatch.setattr(cpu, "_FINISHED_VALUES", 1)
    together = Extractor(features, RATE, "cpu")(clips, RATE)
    for actual, expected in zip(together, alone, strict=True):
        assert_same_bits(actual, expected)


def test_threads_resample_a_long_clip_to_the_same_bits(monkeypatch):
    clip, results = speech(300_000), []
    for threads in (1, 3):
        monkeypatch.setattr(cpu, "default_threads", lambda threads=threads: threads)
        results.append(extract(clip, 11_025, "kaldi-fbank", "cpu", resample_to=RATE))
    assert_same_bits(*results)


@pytest.mark.parametrize("lengths", [[600_000], [30_000] * 20])
def test_any_thread_refuses_a_bad_sample(lengths, monkeypatch):
    monkeypatch.setattr(cpu, "default_threads", lambda: 3)
    clips = [as_float(speech(length)) for length in lengths]
    clips[-1][-1] = np.inf
    place = f"in clip {len(lengths) - 1}, sample {lengths[-1] - 1:,} is inf"
    with pytest.raises(JobError, match=place):
        extract(clips, RATE, "kaldi-fbank", "cpu")


def test_work_is_shared_among_no_more_threads_than_allowed():
    def thread_of(_):
        time.sleep(0.005)
        return threading.get_ident()

    assert len(set(cpu_threads.shared_map(thread_of, range(15), 2))) == 2


def test_threads_keep_to_the_callers_limits(monkeypatch):
    monkeypatch.setattr(cpu_threads, "usable_cores", lambda: {0, 1, 2, 3})
    monkeypatch.delitem(cpu_threads.sys.modules, "torch", raising=False)
    for setting, expected in [("", 4), ("9", 4), ("3", 3), ("0", 1)]:
        monkeypatch.setenv("OMP_NUM_THREADS", setting)
        assert cpu_threads.default_threads() == expected

    class Torch:
        get_num_threads = staticmethod(lambda: 2)

    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setitem(cpu_threads.sys.modules, "torch", Torch)
    assert cpu_threads.default_threads() == 2


def test_threads_work_after_a_fork_and_while_python_exits():
    program = """
import atexit, os, numpy as np, distmfcc
from distmfcc.engines import cpu
cpu.default_threads = lambda: 2
clip = np.random.default_rng(0).uniform(-1, 1, 600_000)
expected = distmfcc.extract(clip, 16_000, device="cpu")
def compare():
    print(np.array_equal(distmfcc.extract(clip, 16_000, device="cpu"), expected), flush=True)
if not os.fork():
    compare()
    os._exit(0)
os.wait()
atexit.register(compare)
"""
    assert run_python("-c", program).stdout.split() == ["True", "True"]


@pytest.mark.parametrize("size", FFT_SIZES[::7] + FFT_SIZES[-1:])
def test_the_loops_keep_within_their_arrays_and_read_nothing_stale(size, monkeypatch):
    """They check no bounds, so each array is given NaNs on both sides."""
    fences = []

    def fenced(array):
        if getattr(array, "dtype", None) != np.float32:
            return array
        whole = np.full(array.size + 2 * FENCE, np.nan, np.float32)
        whole[FENCE:-FENCE] = array.ravel()
        fences.extend([whole[:FENCE], whole[-FENCE:]])
        return whole[FENCE:-FENCE].reshape(array.shape)

    def with_fences(loop, scratch):
        def call(out, *given):
            copies = [fenced(each) for each in (out, *given)]
            for unwritten in (copies[0], *copies[-scratch:]):
                unwritten[:] = np.nan
            loop(*copies)
            out[:] = copies[0]

        return call

    monkeypatch.setattr(cpu_kernels, "energies", with_fences(cpu_kernels.energies, 2))
    monkeypatch.setattr(cpu_kernels, "weigh_columns", with_fences(cpu_kernels.weigh_columns, 1))
    frame = {"length_samples": size - size % 3, "hop_samples": size // 2 - 3}
    changes = {"spectrum.fft_size": size, "mel.bands": 13, "energy": "spectrum", "cepstra.first": 0}
    changes |= {f"frame.{key}": value for key, value in frame.items()}
    changes |= {"frame.length_ms": None, "frame.hop_ms": None}
    clip = np.random.default_rng(size).normal(0, 0.1, 9 * size).astype(np.float32)
    assert_match_oracle(Bench.on("cpu", changes), [clip, clip[: size + 1]], changes=changes)
    assert fences
    assert np.isnan(fences).all()


def test_the_logarithm_is_within_two_steps_of_float32_everywhere():
    every = np.arange(0, 0x7F800000, 4093, dtype=np.uint32)[: 65_000 * 8].view(np.float32)
    values = np.append(every, np.float32([0, 1, np.inf, np.nan, 0.9999999, 1.0000001, 2, 3e38]))
    cpu_kernels.logarithms(actual := values[None].copy(), 0.0, False, 1.0, 0.0)
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(actual[0], np.log(values, dtype=np.float64), 2 * 2.0**-23, 0)
