"""Seeded random options, on every engine, against the oracle."""

import os

import numpy as np
import pytest

from distmfcc import JobError
from distmfcc.dsp.geometry import FFT_SIZES
from tests import oracle
from tests.bench import Bench, recipe_of

CASES = int(os.environ.get("DISTMFCC_RANDOM_CASES", 40))
CASES_ON_THE_HOST = CASES // 5  # each needs compiling under ASan


def random_options(random):
    def one_of(*choices):
        return choices[random.integers(len(choices))]

    rate = one_of(8000, 16_000, 22_050, 44_100)
    fft_size = one_of(*(size for size in FFT_SIZES if size <= one_of(256, 1024, 1024, 8192)), 64)
    length = int(random.integers(fft_size // 2, one_of(fft_size, fft_size, 2 * fft_size) + 1))
    bands, first, cmvn = (
        int(random.integers(4, 90)),
        one_of(0, 0, 1),
        one_of("none", "mean", "mean-variance"),
    )
    kind = one_of("mfcc", "mfcc", "log-mel", "log-spectrogram")
    return rate, {
        "kind": kind,
        "sample_scale": one_of(1, 32768),
        "frame.length_ms": None,
        "frame.length_samples": length,
        "frame.hop_ms": None,
        "frame.hop_samples": int(random.integers(one_of(1, length // 4), length + 1)),
        "frame.framing": one_of("cover", "snip", "kaldi-mid", "lhotse-mid", "center", "whisper"),
        "frame.padding": one_of("zero", "reflect", "symmetric"),
        "frame.remove_dc": one_of(False, True),
        "frame.preemphasis": one_of(0, 0.5, 0.9),
        "frame.preemphasis_scope": one_of("signal", "frame"),
        "frame.window": one_of(
            "hamming",
            "hamming-periodic",
            "hann",
            "hann-symmetric",
            "povey",
            "blackman",
            "rectangular",
        ),
        "spectrum.fft_size": fft_size,
        "spectrum.truncate_frames": True,
        "spectrum.kind": one_of("power", "magnitude"),
        "spectrum.divide_by_fft_size": one_of(False, True),
        "mel.bands": bands,
        "mel.low_hz": one_of(0, 20, 64),
        "mel.high_hz": one_of(None, -400, 3800),
        "mel.scale": one_of("htk", "slaney"),
        "mel.triangles": one_of("bins", "hz", "mel"),
        "mel.unit_area": one_of(False, True),
        "mel.vtln_warp": one_of(1, 1, 0.9, 1.15),
        "log.floor": one_of(1e-10, 2.0**-23),
        "log.floor_rule": one_of("clamp", "zeros"),
        "log.kind": one_of("ln", "log10", "10log10", "20log10"),
        # Among thousands of single bins, one is always so empty that it holds only rounding.
        "log.top_db": one_of(20, 60, 70 if kind == "log-spectrogram" else None),
        "log.scale": one_of(1, 0.25),
        "log.offset": one_of(0, 1),
        "cepstra.first": first,
        "cepstra.count": int(random.integers(1, bands - first + 1)),
        "cepstra.norm": one_of("ortho", "plain"),
        "cepstra.lifter": one_of(0, 22),
        "energy": one_of("none", "none", "raw", "spectrum"),
        "cmvn": cmvn,
        "cmvn_scope": one_of("utterance", "sliding"),
        "cmvn_window.frames": one_of(9, 50, 600),
        "cmvn_window.center": one_of(False, True),
        "cmvn_window.min_frames": one_of(8, 100),
        "deltas.order": one_of(0, 1, 2, 3),
        "deltas.rule": one_of("repeat", "kaldi", "savgol"),
        "deltas.reach_frames": one_of(None, 1, 3),
    }


def possible_options(random):
    while True:
        rate, options = random_options(random)
        try:
            return rate, options, recipe_of(options, rate)
        except (JobError, ValueError):
            continue


@pytest.mark.parametrize("seed", range(CASES))
def test_random_options_match_the_oracle(engine_place, seed):
    if not isinstance(engine_place, str) and seed >= CASES_ON_THE_HOST:
        pytest.skip("the host runs the first few cases")
    random = np.random.default_rng(seed)
    rate, options, recipe = possible_options(random)
    length, hop = recipe.framing.length, recipe.framing.hop
    many = 300 if recipe.fft_size <= 512 else 20
    lengths = [many * hop + length + int(random.integers(hop)), 8 * hop + length, 0]
    # The variance of two or three frames can be as small as rounding.
    lengths += [int(random.integers(length // 2, 2 * length))] * (not recipe.scales_variance)
    clips = [random.normal(200, 3000, n) * np.linspace(0.2, 1, n) for n in lengths]
    clips = [
        clip.astype(np.int16) if i % 2 else np.float32(clip / 32768) for i, clip in enumerate(clips)
    ]
    for clip, actual in zip(
        clips, Bench.on(engine_place, options, rate).features(*clips), strict=True
    ):
        expected = oracle.features(clip, rate, options)
        size = np.abs(expected).max(initial=1)
        oracle.assert_close(actual, expected, (2e-3 * size, 1e-4))
