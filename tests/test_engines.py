"""The same cases on the CPU engine, on the kernels run on the host, and on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from distmfcc.audio.batch import Batch, Encoding
from distmfcc.dsp.recipe import FFT_SIZES, build_recipe
from distmfcc.engines.base import Capacity
from distmfcc.engines.factory import new_engine
from distmfcc.engines.gpu.streams import GpuEngine
from distmfcc.options import FeatureOptions
from tests import oracle
from tests.support import RATE, as_float, assert_same_bits, speech

USUAL_RATES = [8_000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000]

VARIANTS = {
    "log-mel": {
        "kind": "log-mel",
        "sample_scale": 1,
        "frame.length_ms": 25,
        "frame.hop_ms": 10,
        "frame.framing": "snip",
        "frame.window": "povey",
        "spectrum.divide_by_fft_size": False,
        "mel.bands": 80,
        "mel.low_hz": 20,
        "mel.high_hz": 7600,
        "mel.triangles": "mel",
        "log.floor": 2.0**-23,
        "log.floor_rule": "clamp",
        "log.kind": "ln",
        "cmvn": "none",
    },
    "magnitude": {
        "frame.length_ms": 25,
        "frame.hop_ms": 12.5,
        "frame.preemphasis": 0,
        "frame.window": "hann",
        "spectrum.kind": "magnitude",
        "mel.scale": "slaney",
        "mel.triangles": "hz",
        "mel.unit_area": True,
        "log.kind": "log10",
        "cepstra.first": 0,
        "cepstra.count": 13,
        "cepstra.norm": "plain",
        "cepstra.lifter": 22,
    },
    "empty filters, no overlap": {
        "kind": "log-mel",
        "frame.hop_ms": 32,
        "frame.window": "rectangular",
        "mel.bands": 256,
        "log.kind": "10log10",
        "log.floor": 1.0,
        "log.floor_rule": "clamp",
    },
    "the largest DCT": {"mel.bands": 256, "cepstra.count": 255, "spectrum.fft_size": 4096},
    "odd hop, one frame a tile": {"spectrum.fft_size": 8192, "frame.hop_ms": 15.9375},
    **{
        f"{size} points": {
            "frame.length_ms": size / 16,
            "frame.hop_ms": size / 32,
            "mel.bands": 13,
        }
        for size in (FFT_SIZES[0], FFT_SIZES[1], *FFT_SIZES[-2:])
    },
}


def recipe_of(changes, rate=RATE):
    nested = {}
    for name, value in changes.items():
        section, _, key = name.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[key] = value
    return build_recipe(FeatureOptions(**nested), rate)


class Bench:
    def __init__(self, engine, recipe):
        self.engine, self.recipe = engine, recipe

    def features(self, *clips):
        """One batch. Its buffer is dirty, as a reused one is."""
        batch = self.engine.new_batch()
        batch.free_space(1 << 30)[:] = 0xFF
        counts = [self.recipe.framing.count(len(clip)) for clip in clips]
        for clip, rows in zip(clips, counts, strict=True):
            assert batch.has_room(clip.nbytes, rows)
            batch.free_space(clip.nbytes)[:] = clip.view(np.uint8)
            batch.add(clip.nbytes, len(clip), Encoding.of(clip), rows)
        return np.split(self.engine.compute(batch), np.cumsum(counts)[:-1])


@pytest.fixture(params=["cpu", "host", pytest.param("gpu", marks=pytest.mark.gpu)])
def new_bench(request):
    def build(changes=None, rate=RATE, batch_bytes=2 << 20, streams=1):
        recipe = recipe_of(changes or {}, rate)
        if request.param != "host":
            return Bench(new_engine(request.param, recipe, batch_bytes, streams), recipe)
        device = request.getfixturevalue("host_device")
        return Bench(GpuEngine(device, recipe, Capacity.of(batch_bytes, recipe), streams), recipe)

    return build


def assert_match_oracle(bench, clips, rate=RATE, changes=None):
    for clip, actual in zip(clips, bench.features(*clips), strict=True):
        oracle.assert_close(actual, oracle.features(clip, rate, changes))


@pytest.mark.parametrize("rate", USUAL_RATES)
def test_mfcc_12_matches_the_oracle(new_bench, rate):
    noise = np.random.default_rng(rate).uniform(-1, 1, rate).astype(np.float32)
    assert_match_oracle(new_bench(rate=rate), [speech(rate + 1), speech(77), noise], rate)


@pytest.mark.parametrize("changes", VARIANTS.values(), ids=VARIANTS)
def test_other_options_match_the_oracle(new_bench, changes):
    clips = [speech(20_001), speech(50), as_float(speech(18_000, start=30_000))]
    assert_match_oracle(new_bench(changes), clips, changes=changes)


def test_lengths_around_every_frame_and_tile_edge(new_bench):
    edges = [512, 768, 512 + 15 * 256, 512 + 31 * 256, 512 + 247 * 256]
    lengths = [0, 1, 2, 3, 256, *(edge + step for edge in edges for step in (-2, -1, 0, 1, 2))]
    changes = {"cmvn": "none"}  # or a single frame would be all zeros
    assert_match_oracle(new_bench(changes), [speech(n, 9000) for n in lengths], changes=changes)


def test_a_clip_that_the_cpu_engine_takes_in_two_steps(new_bench):
    assert_match_oracle(new_bench(), [speech(35 * RATE)])


def test_four_seconds_have_249_frames_of_12(new_bench):
    assert new_bench().features(speech(4 * RATE))[0].shape == (249, 12)


def test_digital_silence_gets_no_noise_from_its_neighbours(new_bench):
    gap = speech(20_000)
    gap[6000:14_000] = 0
    assert_match_oracle(new_bench(), [np.zeros(5000, np.int16), gap])


def test_the_loudest_accepted_samples_stay_finite(new_bench):
    loudest = np.where(np.arange(30_000) % 2, 2.0**31, -(2.0**31)).astype(np.float32)
    changes = VARIANTS["8192 points"]
    assert np.isfinite(new_bench(changes).features(loudest)[0]).all()


def test_a_clip_has_the_same_bits_in_any_batch_and_encoding(new_bench):
    bench, clip = new_bench(), speech(21_003)
    [alone] = bench.features(clip)
    _, second, _, as_floats = bench.features(
        speech(4097), clip, as_float(speech(3)), as_float(clip)
    )
    assert_same_bits(second, alone)
    assert_same_bits(as_floats, alone)


def test_batches_in_flight_do_not_disturb_each_other(new_bench):
    bench = new_bench(streams=3)
    clips = [speech(3000 + 700 * i, 1000 * i) for i in range(24)]
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(bench.features, clips))
    for [actual], expected in zip(together, bench.features(*clips), strict=True):
        assert_same_bits(actual, expected)


def test_a_clip_larger_than_a_batch(new_bench):
    clip = speech(50_000)
    [expected] = new_bench().features(clip)
    small = new_bench(batch_bytes=10_000)
    assert_same_bits(small.engine.compute(Batch.of_samples(clip, len(expected))), expected)


def test_real_speech_matches_the_oracle(new_bench, recordings):
    files = sorted(recordings.glob("librispeech/*.flac"))
    assert files
    clips = [soundfile.read(file, dtype="int16")[0] for file in files]
    assert_match_oracle(new_bench(batch_bytes=8 << 20), clips)
