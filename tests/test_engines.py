"""The same cases on the CPU engine, on the kernels run on the host, and on a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import soundfile

from distmfcc.dsp.dither import gaussian_noise, seed_of
from distmfcc.dsp.geometry import FFT_SIZES
from distmfcc.engines.base import Want
from distmfcc.engines.gpu.replay import Replays
from distmfcc.presets import PRESETS
from tests import oracle
from tests.bench import Bench, assert_match_oracle
from tests.support import RATE, as_float, assert_same_bits, options_of, speech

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
        for size in (64, 128, 4096, 8192)
    },
}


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
    assert_same_bits(small.features(clip)[0], expected)


@pytest.mark.parametrize("preset", PRESETS)
def test_presets_match_the_oracle(new_bench, preset):
    noise = np.random.default_rng(0).uniform(-1, 1, 9000).astype(np.float32)
    lengths = [0, 1, 2, 79, 80, 139, 199, 200, 201, 399, 400, 1025, 2799, 2800, 2801, 9001]
    clips = [*map(speech, lengths), noise, np.zeros(3000, np.int16)]
    options = options_of(preset)
    assert_match_oracle(new_bench(options), clips, RATE, options, oracle.TOLERANCES[preset])


@pytest.mark.parametrize(
    ("preset", "rate"),
    [("kaldi-mfcc", 22_050), ("lhotse-fbank", 44_100), ("psf-mfcc", 48_000), ("psf-mfcc", 192_000)],
)
def test_presets_at_rates_with_odd_or_overlong_frames(new_bench, preset, rate):
    clips = [np.random.default_rng(0).integers(-9999, 9999, rate // 3, np.int16), speech(700)]
    options = options_of(preset)
    assert_match_oracle(new_bench(options, rate), clips, rate, options, oracle.TOLERANCES[preset])


@pytest.mark.parametrize("padding", ["zero", "symmetric"])
def test_a_truncated_frame_that_misses_its_clip(new_bench, padding):
    options = options_of("psf-mfcc", {"frame.framing": "center", "frame.padding": padding})
    clips = [speech(length) for length in (1, 30, 400, 481)]
    assert_match_oracle(new_bench(options, 48_000), clips, 48_000, options)


def test_whisper_mirrors_only_what_reaches_30_seconds(new_bench):
    options, rate = options_of("whisper", {"required_rate_hz": None, "mel.bands": 20}), 1000
    clips = [speech(30 * rate + extra) for extra in (-201, -150, -1, 0, 1, 159, 160, 999)]
    assert_match_oracle(
        new_bench(options, rate), clips, rate, options, oracle.TOLERANCES["whisper"]
    )


@pytest.mark.parametrize("size", [90, 250, 480, 1250, 4374])
def test_fft_sizes_with_factors_3_and_5(new_bench, size):
    changes = log_spectrogram_of(size)
    assert_match_oracle(new_bench(changes), [speech(5 * size + 1)], changes=changes)


@pytest.mark.gpu
@pytest.mark.parametrize("size", FFT_SIZES)
def test_every_fft_size(size):
    changes = log_spectrogram_of(size)
    assert_match_oracle(Bench.on("gpu", changes), [speech(20 * size + 1)], changes=changes)


def log_spectrogram_of(size):
    """A few bins of speech are always nearly empty, so there is a clamp."""
    sizes = {
        "spectrum.fft_size": size,
        "frame.length_samples": size,
        "frame.hop_samples": size // 2,
    }
    return options_of("torchaudio-mfcc", {"kind": "log-spectrogram", "log.top_db": 70} | sizes)


@pytest.mark.parametrize("changes", [{}, {"cmvn_scope": "sliding"}])
def test_silence_stays_finite_when_its_variance_is_normalised(new_bench, changes):
    bench = new_bench({"cmvn": "mean-variance", "deltas.order": 2, "kind": "log-mel"} | changes)
    assert not bench.features(np.zeros(9000, np.int16))[0].any()


def test_dither_is_gaussian_and_follows_the_seed(new_bench):
    options = options_of("kaldi-fbank", {"dither_lsb": 3.0})
    bench, silence, seed = new_bench(options), np.zeros(9000, np.int16), seed_of(b"a")
    noise = gaussian_noise(seed, 1_000_000)
    assert (noise.mean(), noise.std(), np.mean(noise**4)) == pytest.approx((0, 1, 3), abs=0.02)
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.005
    first, other, again = bench.features(
        silence, silence, silence, seeds=[seed, seed_of(b"b"), seed]
    )
    expected = oracle.features(noise[:9000] * 3 / 32768, RATE, options)
    oracle.assert_close(first, expected, oracle.TOLERANCES["kaldi-fbank"])
    assert_same_bits(again, first)
    assert np.abs(other - first).mean() > 0.1


@pytest.mark.parametrize("place", ["host", pytest.param("gpu", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("preset", ["mfcc-12", "mfcc-39", "torchaudio-mfcc"])
def test_a_replayed_clip_has_the_bits_that_it_has_in_a_batch(request, place, preset):
    place = request.getfixturevalue("host_device") if place == "host" else place
    bench = Bench.on(place, options_of(preset))
    replays = Replays(bench.engine, bench.recipe)
    clips = [*map(speech, (9000, 8193, 0, 1, 65_537, 9001)), as_float(speech(8999, start=99))]
    for clip, expected in zip(clips, bench.features(*clips), strict=True):
        assert_same_bits(replays.compute(clip, lambda: None), expected)


def test_sums_are_those_of_the_rows(new_bench):
    bench = new_bench(options_of("mfcc-39"))
    rows, sums = bench.compute([speech(150_000), speech(9), speech(3000)], Want.ROWS_AND_SUMS)
    for clip, own in zip(np.split(rows.astype(float), [584, 584]), sums, strict=True):
        np.testing.assert_allclose(own, [len(clip), *clip.sum(0), *(clip**2).sum(0)], atol=1e-7)


@pytest.mark.parametrize("preset", PRESETS)
def test_real_speech_matches_the_oracle(device, recordings, preset):
    files = sorted(recordings.glob("librispeech/*.flac"))
    assert files
    clips, options = [soundfile.read(file, dtype="int16")[0] for file in files], options_of(preset)
    assert_match_oracle(Bench.on(device, options), clips, RATE, options, oracle.TOLERANCES[preset])


@pytest.mark.parametrize("scope", ["utterance", "sliding"])
def test_cmvn_does_not_magnify_the_last_bit_of_a_flat_column(new_bench, scope):
    changes = {"kind": "log-mel", "cmvn": "mean-variance", "cmvn_scope": scope, "mel.bands": 40}
    engine = new_bench(changes).engine
    raw = np.tile(np.linspace(-190, 190, 40, dtype=np.float32), (1000, 1))
    raw[7] = np.nextafter(raw[7], np.inf)
    rows, _ = engine.finish(raw.copy(), 0.0, engine.static_sums(raw.copy(), 0.0).sum(axis=0))
    assert np.abs(rows).max() < 0.2
